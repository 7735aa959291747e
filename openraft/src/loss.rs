//! Keeps a node that may have lost synced records from rejoining its groups.
//!
//! Such a node could vote twice in a term, or help to elect a leader that lacks a committed entry. The
//! engine reports the loss only at the open that finds it, so the loss is stored with each group's state.

use std::io;

use uringlog::{CleanupPolicy, Engine, Partition, Record, RecoveryEvent, Topic};

use crate::state::LOST;
use crate::topics::STATE_SUFFIX;

/// Fails if this open of the engine has lost records that the group with this `state` may have had.
pub(crate) async fn check(engine: &Engine, state: &Partition) -> io::Result<()> {
    let is_loss = |event: &&RecoveryEvent| {
        matches!(
            event,
            RecoveryEvent::JournalDamaged { .. } | RecoveryEvent::JournalEntriesDropped { .. }
        )
    };
    // Such a loss raises the epoch of every partition there was, and not of one created since.
    let is_affected = |state: &Partition| state.epoch() > 0;
    let Some(loss) = engine.report().recovery.iter().find(is_loss).filter(|_| is_affected(state))
    else {
        return Ok(());
    };
    // The caller may give up at this error, before it has opened the other groups.
    let cause = loss.to_string();
    for topic in engine.topics().into_iter().filter(|topic| is_state(engine, topic)) {
        if topic.partitions().iter().any(is_affected) {
            topic.append(Record::new(&cause).key(LOST)).await.map_err(io::Error::other)?;
        }
    }
    Err(refusal(state, &cause))
}

fn is_state(engine: &Engine, topic: &Topic) -> bool {
    topic.name().strip_suffix(STATE_SUFFIX).is_some_and(|log| engine.topic(log).is_ok())
        && topic.config().get_cleanup_policy() == CleanupPolicy::Compact
}

pub(crate) fn refusal(state: &Partition, cause: &str) -> io::Error {
    let reason = format!(
        "{}: the node may have lost votes or entries ({cause}); delete the group's two topics, \
         and join as a new node",
        state.path().display()
    );
    io::Error::new(io::ErrorKind::InvalidData, reason)
}
