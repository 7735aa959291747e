//! Keeps a node that may have lost synced records from rejoining its groups.
//!
//! Such a node could vote twice in a term, or help to elect a leader that lacks a committed entry. The
//! engine reports damage only to the program that finds it, but it also raises every partition's epoch.
//! A harmless torn write raises an epoch too, so the state's topic has a partition that is never written.

use std::io;

use uringlog::Topic;

const UNWRITTEN_PARTITION: u32 = 1;

/// Fails if the engine has found damage at any time since the group with this `state` was made.
pub(crate) async fn check(state: &Topic) -> io::Result<()> {
    if state.partition_count() <= UNWRITTEN_PARTITION {
        let grown = state.config().partitions(UNWRITTEN_PARTITION + 1);
        state.reconfigure(grown).await.map_err(io::Error::other)?;
    }
    let unwritten = state.partition(UNWRITTEN_PARTITION).map_err(io::Error::other)?;
    // A partition that cannot be used may have lost its epoch.
    unwritten.offsets().map_err(io::Error::other)?;
    if unwritten.epoch() == 0 {
        return Ok(());
    }
    let reason = format!(
        "topic {:?}: the node may have lost votes or entries, since its journal or its consumers' \
         commits were found damaged; delete the group's two topics, and join as a new node",
        state.name()
    );
    Err(io::Error::new(io::ErrorKind::InvalidData, reason))
}
