//! Recovers a partition, and starts the task that looks after it until the engine closes.

use std::path::Path;
use std::sync::Arc;

use futures_channel::{mpsc, oneshot};

use super::recovery::{Access, Recovered, recover};
use crate::error::{Error, Result};
use crate::io::Disk;
use crate::partition::read::follow;
use crate::partition::write::orders::{Orders, decline_orders};
use crate::partition::write::writer::Writer;
use crate::partition::{Log, LogSettings, RecoveryEvent, Resources};

/// Recovers the partition in `dir` on its shard, and leaves its writer running there.
///
/// A partition that cannot be recovered opens all the same, and answers every call with the cause.
/// One that `is_new` has just been given its empty first segment.
pub(crate) fn open(
    resources: &Arc<Resources>,
    dir: Arc<Path>,
    settings: LogSettings,
    is_new: bool,
) -> impl Future<Output = Result<(Arc<Log>, Vec<RecoveryEvent>)>> + Send {
    let (opened, receiver) = oneshot::channel();
    let shared = Arc::clone(resources);
    resources.remote.spawn(async move |disk| {
        let (mut events, (sender, mut orders)) = (Vec::new(), mpsc::unbounded());
        let new_log = |recovered: &_| {
            Log::new(Arc::clone(&dir), settings, Arc::clone(&shared), recovered, sender)
        };
        let (log, writer) = if shared.options.is_read_only {
            (Box::pin(start_following(&disk, new_log, &mut events)).await, None)
        } else {
            let recovered = if is_new {
                Ok(Recovered::new_partition(disk.host().wall_clock()))
            } else {
                let _load = shared.loads.acquire(1).await;
                Box::pin(recover(&disk, &dir, Access::Open, &mut events)).await
            };
            Box::pin(start_writing(disk, new_log, recovered, &mut events)).await
        };
        let _shut = ShutOnDrop(Arc::clone(&log));
        drop(opened.send(Ok((Arc::clone(&log), events))));
        serve(&log, writer, &mut orders).await
    });
    resources.remote.receive(receiver)
}

async fn serve(log: &Log, writer: Option<Writer>, orders: &mut Orders) {
    match writer {
        Some(writer) => writer.run(orders).await,
        None => decline_orders(log, orders).await,
    }
}

pub(in crate::partition) fn impaired(log: &Log, cause: &Error) -> RecoveryEvent {
    RecoveryEvent::PartitionImpaired { path: log.dir.to_path_buf(), cause: cause.clone() }
}

async fn start_following(
    disk: &Disk,
    new_log: impl FnOnce(&Recovered) -> Arc<Log>,
    events: &mut Vec<RecoveryEvent>,
) -> Arc<Log> {
    let log = new_log(&Recovered::nothing());
    log.intake.refuse(Error::ReadOnly);
    if let Err(cause) = follow::first_look(disk, &log, events).await {
        events.push(impaired(&log, &cause));
        log.shut(cause);
    }
    log
}

/// Acts on what recovery found. There is no writer if there is nowhere to append.
async fn start_writing(
    disk: Disk,
    new_log: impl FnOnce(&Recovered) -> Arc<Log>,
    recovered: Result<Recovered>,
    events: &mut Vec<RecoveryEvent>,
) -> (Arc<Log>, Option<Writer>) {
    let recovered = match recovered {
        Ok(recovered) => recovered,
        Err(cause) => {
            let log = new_log(&Recovered::nothing());
            events.push(impaired(&log, &cause));
            log.shut(cause);
            return (log, None);
        }
    };
    let log = new_log(&recovered);
    let (Some(head), None) = (recovered.segments.last().cloned(), &recovered.damage) else {
        let cause = recovered.damage.unwrap_or_else(|| log.missing(log.offsets()));
        events.push(impaired(&log, &cause));
        log.fence(cause);
        return (log, None);
    };
    let writer = Writer::start(&log, disk, head, recovered, events).await;
    (log, Some(writer))
}

/// However the task ends, by a close or by its shard's death, nobody is left waiting.
struct ShutOnDrop(Arc<Log>);

impl Drop for ShutOnDrop {
    fn drop(&mut self) {
        self.0.shut(self.0.resources.remote.why_gone());
    }
}
