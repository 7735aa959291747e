//! Puts a partition together, and starts the task that looks after it until the engine closes.

use std::path::Path;
use std::sync::Arc;

use futures_channel::oneshot;

use super::events::RecoveryEvent;
use super::follow::Follower;
use super::log::Log;
use super::maintenance::Maintenance;
use super::queue::{CommandReceiver, CommandSender, commands};
use super::recover::{Access, Recovered, recover};
use super::resources::Resources;
use super::settings::LogSettings;
use super::store::{MarkFile, SegmentCache, SegmentStore};
use super::write::{Writer, serve_without_files};
use crate::error::{Error, Result};
use crate::format::identity::TopicId;
use crate::io::Disk;
use crate::units::Offset;

/// Which partition to open, and on which shard.
pub(crate) struct PartitionSpec {
    pub number: u32,
    pub dir: Arc<Path>,
    pub settings: LogSettings,
    /// Whether the partition has just been given its empty first segment, and so needs no recovery.
    pub is_new: bool,
    /// The id to give the partition if it is new, or is being adopted from Kafka.
    pub topic_id: TopicId,
    /// Set if the journal has records that could not be written to the segment.
    pub replay_failure: Option<Error>,
    /// Whether the journal may have lost some of the partition's records.
    pub needs_epoch: bool,
    /// The new epoch must also be above this one, which entries that were set aside have.
    pub epoch_of_dropped: u64,
    pub shard: Arc<Resources>,
    pub cache: Arc<SegmentCache>,
}

#[derive(Clone)]
pub(crate) struct OpenPartition {
    pub number: u32,
    pub log: Arc<Log>,
    pub maintenance: Arc<Maintenance>,
}

/// The task that answers the partition's commands.
enum Owner {
    Writer(Writer),
    Follower(Follower),
    /// The partition cannot be written or followed.
    Nobody,
}

/// Starts recovering the partition on its shard at once, and leaves its writer running there.
///
/// A partition that cannot be recovered opens all the same, and answers every call with the cause.
pub(crate) fn open(
    spec: PartitionSpec,
) -> impl Future<Output = Result<(OpenPartition, Vec<RecoveryEvent>)>> + Send {
    let (opened, receiver) = oneshot::channel();
    let shard = Arc::clone(&spec.shard.remote);
    shard.spawn(async move |disk| {
        let (mut events, (sender, mut commands)) = (Vec::new(), commands());
        let turn = spec.shard.starts.acquire(1).await;
        // Boxed, so that an idle partition's task stays small.
        let (partition, owner) = match spec.shard.options.is_read_only {
            true => Box::pin(start_following(&disk, spec, sender, &mut events)).await,
            false => Box::pin(start_writing(&disk, spec, sender, &mut events)).await,
        };
        drop(turn);
        let log = ShutOnDrop(Arc::clone(&partition.log));
        drop(opened.send(Ok((partition, events))));
        serve(&log.0, owner, &mut commands).await
    });
    async move { shard.receive(receiver).await }
}

async fn serve(log: &Log, owner: Owner, commands: &mut CommandReceiver) {
    match owner {
        Owner::Writer(writer) => writer.run(commands).await,
        Owner::Follower(follower) => follower.run(commands).await,
        Owner::Nobody => serve_without_files(log, commands).await,
    }
}

fn assemble(spec: PartitionSpec, found: &Recovered, commands: CommandSender) -> OpenPartition {
    let PartitionSpec { number, dir, settings, topic_id, needs_epoch, shard, cache, .. } = spec;
    let above = spec.epoch_of_dropped;
    let mut mark = found.mark;
    if found.needs_new_id {
        mark.identity.topic_id = Some(topic_id);
    }
    let mark = MarkFile::new(&dir, mark, found.mark_is_stored);
    if needs_epoch || found.has_torn_tail() {
        // Entries from a later epoch do not show where that copy of the log parted from this one.
        let start = if above > 0 { Offset::ZERO } else { found.end.offset };
        mark.change_identity(|identity| identity.epochs.begin_above(above, start));
    }
    let store = SegmentStore::new(dir, shard, cache, settings, mark, found.segments.clone());
    let log = Log::new(store, found.end.offset, commands);
    OpenPartition { number, maintenance: Maintenance::new(&log, found.expired.clone()), log }
}

fn shut(log: &Log, cause: Error, events: &mut Vec<RecoveryEvent>) -> Owner {
    events.push(RecoveryEvent::impaired(&log.store.dir, &cause));
    log.shut(cause);
    Owner::Nobody
}

async fn start_following(
    disk: &Disk,
    spec: PartitionSpec,
    commands: CommandSender,
    events: &mut Vec<RecoveryEvent>,
) -> (OpenPartition, Owner) {
    let partition = assemble(spec, &Recovered::nothing(), commands);
    let log = &partition.log;
    log.health().refuse_appends(Error::ReadOnly);
    let owner = match Follower::start(log, disk, events).await {
        Ok(follower) => Owner::Follower(follower),
        Err(deleted @ Error::UnknownTopic { .. }) => {
            events.clear();
            shut(log, deleted, &mut Vec::new())
        }
        Err(cause) => shut(log, cause, events),
    };
    (partition, owner)
}

async fn start_writing(
    disk: &Disk,
    spec: PartitionSpec,
    commands: CommandSender,
    events: &mut Vec<RecoveryEvent>,
) -> (OpenPartition, Owner) {
    let recovered = if let Some(cause) = spec.replay_failure.clone() {
        Err(cause)
    } else if spec.is_new {
        Ok(Recovered::new_partition(disk.host().wall_clock()))
    } else {
        let _load = spec.shard.loads.acquire(1).await;
        recover(disk, &spec.dir, Access::Open, events).await
    };
    let partition = assemble(spec, recovered.as_ref().unwrap_or(&Recovered::nothing()), commands);
    let log = &partition.log;
    let owner = match recovered {
        Err(cause) => shut(log, cause, events),
        Ok(recovered) => match (recovered.segments.last().cloned(), recovered.damage.clone()) {
            (Some(last), None) => {
                Owner::Writer(Writer::start(log, disk, last, recovered, events).await)
            }
            // The end of the log is lost, so what is left can be read but not appended to.
            (_, damage) => {
                let cause = damage.unwrap_or_else(|| log.store.missing(log.offsets()));
                events.push(RecoveryEvent::impaired(&log.store.dir, &cause));
                log.health().fence(cause);
                Owner::Nobody
            }
        },
    };
    (partition, owner)
}

/// However the task ends, by a close or by its shard's death, nobody is left waiting.
struct ShutOnDrop(Arc<Log>);

impl Drop for ShutOnDrop {
    fn drop(&mut self) {
        self.0.shut(self.0.store.resources.remote.why_gone());
    }
}
