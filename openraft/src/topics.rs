//! A Raft group's two topics: its log, and its state.

use std::io;

use uringlog::{CleanupPolicy, Engine, Error, Partition, Topic, TopicConfig};

use crate::loss;

const STATE_SUFFIX: &str = ".raft";
/// Every engine with a memory budget of 16 MiB takes this, so nodes whose budgets differ agree on it.
const LARGEST_BATCH: u64 = 4 << 20;

/// Opens or creates the log and the state, in that order.
pub(crate) async fn open(engine: &Engine, name: &str) -> io::Result<(Partition, Partition)> {
    let state_name = format!("{name}{STATE_SUFFIX}");
    // With one topic gone, the node would go back on a vote or on an acknowledged entry.
    match (find(engine, name)?, find(engine, &state_name)?) {
        (Some(log), None) if log.offsets().map_err(io::Error::other)?.end > 0 => {
            return Err(refusal(format!(
                "topic {name:?} has had records, but there is no {state_name:?} with its vote; \
                 restore that topic, or give the Raft log another name"
            )));
        }
        (None, Some(_)) => {
            return Err(refusal(format!(
                "topic {name:?} is missing, though {state_name:?} has its vote; \
                 restore the log, or delete both topics and join as a new node"
            )));
        }
        _ => {}
    }
    // A purge frees whole segments, so they are smaller than by default.
    let log = TopicConfig::default().segment_bytes(64 << 20).max_message_bytes(LARGEST_BATCH);
    // Opening reads all of the state's active segment.
    let state = TopicConfig::default().segment_bytes(1 << 20);
    let log = create(engine, name, log.retention(None)).await?;
    check_settings(log.topic(), false)?;
    let state = create(engine, &state_name, state.cleanup_policy(CleanupPolicy::Compact)).await?;
    check_settings(state.topic(), true)?;
    // An earlier store of this name may have left appends in flight.
    for partition in [&log, &state] {
        partition.flush().await.map_err(io::Error::other)?;
    }
    loss::note_if_new(engine, &state).await?;
    Ok((log, state))
}

fn find(engine: &Engine, name: &str) -> io::Result<Option<Partition>> {
    match engine.topic(name).and_then(|topic| topic.partition(0)) {
        Err(Error::UnknownTopic { .. }) => Ok(None),
        found => found.map(Some).map_err(io::Error::other),
    }
}

/// A topic that exists keeps its own settings.
async fn create(engine: &Engine, name: &str, config: TopicConfig) -> io::Result<Partition> {
    let topic = engine.topic_or_create(name, config).await;
    topic.and_then(|topic| topic.partition(0)).map_err(io::Error::other)
}

fn check_settings(topic: &Topic, may_compact: bool) -> io::Result<()> {
    let (config, name) = (topic.config(), topic.name());
    let policy = config.get_cleanup_policy();
    let has_limit = config.get_retention().is_some() || config.get_retention_bytes().is_some();
    let needs = if topic.partition_count() != 1 {
        "exactly one partition"
    } else if policy != CleanupPolicy::Delete && !may_compact {
        "cleanup.policy=delete, since compaction would leave holes"
    } else if policy != CleanupPolicy::Compact && has_limit {
        "retention.ms=-1 and retention.bytes=-1, since only Raft may delete its records"
    } else {
        return Ok(());
    };
    Err(refusal(format!("for Raft, topic {name:?} needs {needs}")))
}

fn refusal(reason: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, reason)
}

/// For a record that the store cannot have written.
pub(crate) fn bad_record(partition: &Partition, offset: u64, flaw: impl ToString) -> io::Error {
    let (path, flaw) = (partition.path().display(), flaw.to_string());
    io::Error::new(io::ErrorKind::InvalidData, format!("{path}, offset {offset}: {flaw}"))
}
