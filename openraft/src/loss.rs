//! Keeps a node that may have lost synced records from rejoining its groups.
//!
//! Such a node could vote twice in a term, or help to elect a leader that lacks a committed entry. The
//! engine keeps the time of its journal's last loss, and a group stores what that was when it was made.

use std::io;

use uringlog::{Engine, Partition, Record};

pub(crate) const KEY: &[u8] = b"journal_loss";

fn last_loss(engine: &Engine) -> Option<String> {
    engine.report().last_journal_loss.map(|time| time.to_string())
}

/// A loss can empty a group's `state`, but it also raises the epoch of every partition there was.
pub(crate) async fn note_if_new(engine: &Engine, state: &Partition) -> io::Result<()> {
    let is_new = state.offsets().map_err(io::Error::other)?.end == 0 && state.epoch() == 0;
    let Some(time) = last_loss(engine).filter(|_| is_new) else { return Ok(()) };
    state.append(Record::new(&time).key(KEY)).await.map(drop).map_err(io::Error::other)
}

/// Fails if the journal has lost records since the loss that the group's `state` has `noted`.
pub(crate) fn check(engine: &Engine, state: &Partition, noted: Option<&[u8]>) -> io::Result<()> {
    if last_loss(engine).as_deref().map(str::as_bytes) == noted {
        return Ok(());
    }
    let reason = format!(
        "{}: the node may have lost votes or entries, since the engine's journal was found damaged \
         or missing; delete the group's two topics, and join as a new node",
        state.path().display()
    );
    Err(io::Error::new(io::ErrorKind::InvalidData, reason))
}
