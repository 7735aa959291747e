//! `backup`.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use uringlog::{BackupConfig, Error};

use crate::cli::StoreArgs;
use crate::progress;
use crate::signals::Interruption;
use crate::terminal::{counted, say};

/// A read-only engine has only the topics that there were when it was opened.
const MOST_OPENINGS: u32 = 10;

pub fn run(store: &StoreArgs, to: &Path, max_rate: Option<u64>) -> Result<()> {
    let (interruption, default) = (Interruption::watch()?, BackupConfig::default());
    let config = if max_rate.is_some() { default.bytes_per_second(max_rate) } else { default };
    let mut openings = 0;
    let report = loop {
        let engine = store.read()?;
        // A slip in --dir would otherwise pass for a backup.
        ensure!(!engine.topics().is_empty(), "the directory given by --dir has no topics");
        let meter = progress::meter("bytes", Some(0), true);
        let backup = engine.backup(to, config.clone(), |progress| {
            meter.set_length(progress.total_bytes);
            meter.set_position(progress.done_bytes);
        });
        openings += 1;
        let stopped = "interrupted; run it again to go on from here";
        match interruption.unless_interrupted(backup).context(stopped)? {
            Err(Error::Backup { needs_reopening: true, .. }) if openings < MOST_OPENINGS => {}
            outcome => break outcome?,
        }
    };
    say(format_args!(
        "backed up {} to {}: {}, of which {} was copied",
        counted(report.partitions, "partition"),
        to.display(),
        ByteSize(report.bytes),
        ByteSize(report.copied_bytes),
    ))
}
