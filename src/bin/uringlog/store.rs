//! Opens the data directory, and finds things in it by name.

use std::fs;
use std::path::Path;

use anyhow::{Result, anyhow, bail};
use uringlog::{Engine, Partition, RecoveryEvent, Topic, Wait};

use crate::cli::StoreArgs;
use crate::excerpt::path_excerpt;
use crate::failure::{suggestion, wrong_call};
use crate::progress;
use crate::signals::Interruption;
use crate::terminal::note;

impl StoreArgs {
    pub fn dir(&self) -> Result<&Path> {
        self.dir
            .as_deref()
            .ok_or_else(|| wrong_call("give the data directory with --dir, or in URINGLOG_DIR"))
    }

    /// A partition's directory would otherwise pass for an empty data directory.
    fn check_not_partition(&self) -> Result<&Path> {
        let dir = self.dir()?;
        let is_segment = |name: &str| {
            name.len() == 24
                && name.strip_suffix(".log").is_some_and(|it| it.parse::<u64>().is_ok())
        };
        if fs::read_dir(dir)
            .into_iter()
            .flatten()
            .flatten()
            .any(|it| it.file_name().to_str().is_some_and(is_segment))
        {
            return Err(wrong_call(format!(
                "{} is a partition; give the directory above it",
                dir.display()
            )));
        }
        Ok(dir)
    }

    pub fn existing_dir(&self) -> Result<&Path> {
        let dir = self.check_not_partition()?;
        if dir.try_exists().is_ok_and(|exists| !exists) {
            bail!("there is no directory {}", path_excerpt(dir));
        }
        Ok(dir)
    }

    pub fn read(&self) -> Result<Engine> {
        self.open_quietly().inspect(report_recovery)
    }

    fn open_quietly(&self) -> Result<Engine> {
        let _spinner = progress::spinner("opening".into());
        Ok(Engine::open_read_only(self.existing_dir()?, self.config.clone())?)
    }

    /// Creates the directory if need be, runs `work`, and closes.
    pub fn create<T>(&self, work: impl FnOnce(&Engine) -> Result<T>) -> Result<T> {
        // Work that does not watch for it is brief, and is finished first.
        Interruption::watch()?;
        let spinner = progress::spinner("opening".into());
        let engine = Engine::open(self.check_not_partition()?, self.config.clone())?;
        drop(spinner);
        report_recovery(&engine);
        let (outcome, closed) = (work(&engine), engine.close().wait());
        outcome.and_then(|outcome| Ok(closed.map(|()| outcome)?))
    }

    /// Like `create`, once `check` has passed read-only. So a slip does not put our files in some
    /// other directory.
    pub fn write<Checked, T>(
        &self,
        check: impl FnOnce(&Engine) -> Result<Checked>,
        work: impl FnOnce(&Engine) -> Result<T>,
    ) -> Result<T> {
        check(&self.open_quietly()?)?;
        self.create(work)
    }

    pub fn write_topic<T>(
        &self,
        name: &str,
        work: impl FnOnce(&Engine, Topic) -> Result<T>,
    ) -> Result<T> {
        self.write(|engine| topic(engine, name), |engine| work(engine, topic(engine, name)?))
    }
}

fn report_recovery(engine: &Engine) {
    for event in &engine.report().recovery {
        if !matches!(event, RecoveryEvent::IndexesRebuilt { .. }) {
            note(format_args!("warning: {event}"));
        }
    }
}

pub fn topic_names(engine: &Engine) -> Vec<String> {
    engine.topics().iter().map(|topic| topic.name().to_owned()).collect()
}

pub fn topic(engine: &Engine, name: &str) -> Result<Topic> {
    engine.topic(name).map_err(|error| anyhow!("{error}{}", suggestion(name, topic_names(engine))))
}

pub fn partition(topic: &Topic, index: u32) -> Result<Partition> {
    topic.partition(index).map_err(|error| {
        let held: Vec<_> = topic.partitions().iter().map(Partition::index).collect();
        match held[..] {
            [0, .., last] if last as usize + 1 == held.len() => {
                anyhow!("{error}; it has 0 to {last}")
            }
            _ => anyhow!("{error}; this directory has only {held:?}"),
        }
    })
}

/// The one asked for, or else all.
pub fn partitions(topic: &Topic, only: Option<u32>) -> Result<Vec<Partition>> {
    only.map_or_else(|| Ok(topic.partitions()), |index| Ok(vec![partition(topic, index)?]))
}
