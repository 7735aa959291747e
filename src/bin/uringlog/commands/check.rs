//! `verify` and `repair`. Either can be killed at any point, so they watch for no signal.

use anyhow::{Result, bail};
use uringlog::{Finding, Inspection};

use crate::cli::StoreArgs;
use crate::progress;
use crate::terminal::{counted, note, say};

fn inspect(store: &StoreArgs, repairs: bool) -> Result<Inspection> {
    let (dir, config) = (store.existing_dir()?, store.config.clone());
    let _spinner = progress::spinner(format!("reading all of {}", dir.display()));
    let found = uringlog::verify(dir, config.clone())?;
    // Opening adds our files, which a directory with nothing wrong has no need of. A crash's
    // journal is not wrong, but is replayed so that Kafka or an older release can have the directory.
    let has_work = !found.findings.is_empty() || dir.join("uringlog.journal").exists();
    Ok(if repairs && has_work { uringlog::repair(dir, config)? } else { found })
}

fn summary(found: &Inspection) -> String {
    format!("{} in {}", counted(found.records, "intact record"), counted(found.segments, "segment"))
}

pub fn verify(store: &StoreArgs) -> Result<()> {
    let found = inspect(store, false)?;
    // A closed pipe must not hide damage from the exit code.
    let said = found.findings.iter().try_for_each(say);
    if !found.is_sound() {
        bail!(
            "{}, and {}; `uringlog repair` shows what can be done",
            summary(&found),
            counted(found.findings.len() as u64, "finding")
        );
    }
    if found.segments == 0 {
        note("warning: the directory has no topics");
    }
    said.and(say(format_args!("sound: {}", summary(&found))))
}

fn remedy(finding: &Finding) -> Option<&'static str> {
    match finding {
        Finding::Damage { .. } => {
            Some("give up those offsets, and keep any damaged bytes in a .cut file")
        }
        Finding::BadIndexes { .. } => Some("rebuild them"),
        Finding::BadMetadata { .. } => {
            Some("write a new mark or loss file, or move the settings aside")
        }
        Finding::UnfinishedWrite { .. } => Some("move it to a .cut file"),
        Finding::StaleCommit { .. } => Some("lower the commit, as the next open also does"),
        Finding::BadJournal { .. } => Some("replay the rest, and end each log at its first gap"),
        _ => None,
    }
}

pub fn repair(store: &StoreArgs, applies: bool) -> Result<()> {
    let found = inspect(store, applies)?;
    let mut lines = Vec::new();
    for finding in &found.findings {
        lines.push(finding.to_string());
        lines.push(match (remedy(finding), applies) {
            (Some(remedy), true) => format!("  done: {remedy}"),
            (Some(remedy), false) => format!("  would {remedy}"),
            (None, _) => "  repair cannot mend this".into(),
        });
    }
    lines.extend(found.kept.iter().map(|path| format!("kept {}", path.display())));
    lines.push(match (found.findings.is_empty(), applies) {
        (true, _) => format!("nothing to repair: {}", summary(&found)),
        (false, true) => summary(&found),
        (false, false) => {
            "nothing has been changed; restore from a copy if you can, or add --apply".into()
        }
    });
    let said = lines.iter().try_for_each(say);
    if applies && found.findings.iter().any(|finding| remedy(finding).is_none()) {
        bail!("some of it could not be mended");
    }
    said
}
