//! Copies logs into the empty partitions of a stopped Kafka broker.
//!
//! Only `.log` files are written. Finding no indexes, the broker checks every batch and rebuilds
//! its indexes, leader epochs and producer state. All partitions are copied under names that it
//! ignores before any is changed.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::error::{Error, Result};
use crate::format::extent::MAX_RELATIVE;
use crate::format::names::{
    self, EXPORTED_EXTENSION, KAFKA_META_FILE, KAFKA_TOPIC_ID_FILE, LOCK_FILE, MARK_FILE,
    SegmentFile,
};
use crate::format::{batch, rewrite};
use crate::io::{Disk, File, LockOutcome, Remote, if_found};
use crate::partition::log::Log;
use crate::partition::read::{BatchScan, refresh_end};
use crate::partition::store::{StoredBatch, repack};
use crate::units::{FilePosition, Offset};

const PIECE_LEN: usize = 1 << 20;

fn refusal(path: &Path, reason: &str) -> Error {
    Error::CannotExport { path: path.into(), reason: reason.into() }
}

/// Gives the offsets copied from each log. It breaks off if `runner` is stopped.
pub(crate) async fn export(
    disk: &Disk,
    runner: &Remote,
    logs: &[Arc<Log>],
    broker: &Path,
) -> Result<Vec<Range<Offset>>> {
    if if_found(disk.stat(&broker.join(KAFKA_META_FILE)).await)?.is_none() {
        return Err(refusal(
            broker,
            "it has no meta.properties; give one of the broker's log.dirs",
        ));
    }
    if if_found(disk.stat(&broker.join(LOCK_FILE)).await)?.is_none() {
        // The broker has to be able to open its lock file, whichever user we run as.
        let share =
            async |file: &File| disk.share_access(file, &broker.join(KAFKA_META_FILE)).await;
        disk.create_file(&broker.join(LOCK_FILE), share).await?;
    }
    let LockOutcome::Held(_lock) = disk.lock(&broker.join(LOCK_FILE)).await? else {
        return Err(refusal(broker, "it is in use; stop the broker first"));
    };
    let targets: Vec<PathBuf> =
        logs.iter().map(|log| broker.join(log.store.dir.file_name().unwrap_or_default())).collect();
    for (at, target) in targets.iter().enumerate() {
        if targets[..at].contains(target) {
            return Err(refusal(target, "it was given twice"));
        }
        check_vacant(disk, target).await?;
    }
    let mut copies = Vec::new();
    for (log, target) in logs.iter().zip(&targets) {
        match copy(disk, runner, log, target).await {
            Ok(copy) => copies.push(copy),
            Err(error) => {
                for target in &targets {
                    let _the_next_attempt_does_too = remove_copies(disk, target).await;
                }
                return Err(error);
            }
        }
    }
    for ((_, bases), target) in copies.iter().zip(&targets) {
        put_in_place(disk, target, bases).await?;
    }
    Ok(copies.into_iter().map(|(offsets, _)| offsets).collect())
}

async fn check_vacant(disk: &Disk, target: &Path) -> Result<()> {
    if if_found(disk.stat(&target.join(KAFKA_TOPIC_ID_FILE)).await)?.is_none() {
        return Err(refusal(
            target,
            "the broker has not made it; create the topic there first, with as many partitions",
        ));
    }
    for entry in disk.list(target).await? {
        if let Some((base_offset, "log" | "log.swap")) = names::parse_numbered(&entry.name)
            && (base_offset > Offset::ZERO || disk.stat(&target.join(&entry.name)).await?.len > 0)
        {
            return Err(refusal(
                target,
                "it holds records, or has held some; delete the topic there and create it again",
            ));
        }
    }
    Ok(())
}

async fn remove_copies(disk: &Disk, target: &Path) -> Result<()> {
    for entry in disk.list(target).await? {
        if matches!(names::parse_numbered(&entry.name), Some((_, EXPORTED_EXTENSION))) {
            disk.remove(&target.join(&entry.name)).await?;
        }
    }
    Ok(())
}

/// The batch as the broker is to have it, with no record below `start_offset`.
fn for_broker(batch: &StoredBatch, start_offset: Offset) -> Vec<u8> {
    let (header, stored) = (&batch.header, batch.as_stored());
    let mut bytes = match batch::BatchHeader::parse(stored) {
        Ok(original) if header.base_offset < start_offset => {
            let kept: Vec<_> =
                header.records(&batch.bytes).map(|it| it.offset >= start_offset).collect();
            repack(&original, &rewrite::retain(header, &batch.bytes, &kept, None), u64::MAX)
        }
        _ => stored.to_vec(),
    };
    // This clears the leader epoch, which must not be ahead of the new partition's.
    batch::set_base_offset(&mut bytes, header.base_offset);
    bytes
}

/// Gives the offsets copied, and the base offset of each segment made.
async fn copy(
    disk: &Disk,
    runner: &Remote,
    log: &Arc<Log>,
    target: &Path,
) -> Result<(Range<Offset>, Vec<Offset>)> {
    remove_copies(disk, target).await?;
    refresh_end(log).await?;
    let (version, offsets) = (log.store.newest_snapshot().version, log.offsets());
    let segment_bytes = log.store.settings().segment_bytes;
    let (mut scan, mut bases) = (BatchScan::new(log, offsets.start), Vec::new());
    let mut read = async || {
        let batch = scan.next_of(offsets.end, |_| true).await;
        if log.store.version() != version {
            return Err(refusal(
                target,
                "records were removed while they were copied; stop their writer first",
            ));
        }
        if runner.is_stopping() { Err(Error::Closed) } else { batch }
    };
    let (mut next, mut reached) = (read().await?, None);
    while reached != Some(offsets.end) {
        // With no batch left, an empty segment keeps the log's end where it is.
        let base_offset = next.as_ref().map_or(offsets.end, |batch| batch.header.base_offset);
        let fill = async |file: &File| {
            disk.share_access(file, &target.join(KAFKA_TOPIC_ID_FILE)).await?;
            let (mut written, mut piece) = (FilePosition::ZERO, Vec::new());
            reached = Some(base_offset);
            while let Some(batch) = &next {
                let (bytes, len) =
                    (for_broker(batch, offsets.start), written.get() + piece.len() as u64);
                let fits = len + bytes.len() as u64 <= segment_bytes
                    && batch.header.last_offset - base_offset <= MAX_RELATIVE;
                if len > 0 && !fits {
                    break;
                }
                piece.extend(bytes);
                reached = Some(batch.header.next_offset().min(offsets.end));
                if piece.len() >= PIECE_LEN {
                    let position = written;
                    written += piece.len() as u64;
                    disk.write_bytes(file, position, std::mem::take(&mut piece)).await?;
                }
                next = read().await?;
            }
            disk.write_bytes(file, written, piece).await
        };
        disk.create_file(&names::exported_file(target, base_offset), fill).await?;
        bases.push(base_offset);
    }
    Ok((offsets, bases))
}

async fn put_in_place(disk: &Disk, target: &Path, bases: &[Offset]) -> Result<()> {
    for entry in disk.list(target).await? {
        let is_stale =
            names::parse_numbered(&entry.name).is_some_and(|(_, kind)| kind != EXPORTED_EXTENSION);
        if is_stale || [names::KAFKA_EPOCHS_FILE, MARK_FILE].contains(&&*entry.name) {
            disk.remove(&target.join(&entry.name)).await?;
        }
    }
    // The broker would trust an empty index that was left beside a segment.
    disk.sync_dir(target).await?;
    for &base_offset in bases {
        disk.rename(
            &names::exported_file(target, base_offset),
            &SegmentFile::Log.path(target, base_offset),
        )
        .await?;
    }
    disk.sync_dir(target).await
}
