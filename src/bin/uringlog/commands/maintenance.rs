//! `truncate`, `maintain` and `export`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use uringlog::{Engine, Partition, Wait};

use crate::cli::{StoreArgs, TruncateArgs};
use crate::failure::Quiet;
use crate::signals::Interruption;
use crate::terminal::{note, say};
use crate::{progress, store};

fn name(partition: &Partition) -> String {
    format!("{}-{}", partition.topic().name(), partition.index())
}

fn outline(partition: &Partition) -> Result<String> {
    let offsets = partition.offsets()?;
    Ok(format!(
        "{} starts at offset {} and its next is {}",
        name(partition),
        offsets.start,
        offsets.end
    ))
}

pub fn truncate(store: &StoreArgs, args: &TruncateArgs) -> Result<()> {
    let outline = store.write_topic(&args.topic, |_, topic| {
        let partition = store::partition(&topic, args.partition)?;
        args.before.map(|offset| partition.truncate_before(offset).wait()).transpose()?;
        args.from.map(|offset| partition.truncate_from(offset).wait()).transpose()?;
        outline(&partition)
    })?;
    say(outline)
}

pub fn maintain(store: &StoreArgs, only: Option<&str>) -> Result<()> {
    let interruption = Interruption::watch()?;
    let topics = |engine: &Engine| match only {
        Some(name) => Ok(vec![store::topic(engine, name)?]),
        None => Some(engine.topics())
            .filter(|all| !all.is_empty())
            .context("the directory has no topics"),
    };
    let (lines, has_failed) = store.write(topics, |engine| {
        let (mut lines, mut has_failed) = (Vec::new(), false);
        for partition in topics(engine)?.iter().flat_map(|topic| topic.partitions()) {
            let spinner = progress::spinner(format!("maintaining {}", name(&partition)));
            let outcome =
                interruption.unless_interrupted(partition.maintain()).context("interrupted")?;
            drop(spinner);
            match outcome {
                Ok(()) => lines.push(outline(&partition)?),
                Err(error) => {
                    note(format_args!("error: {}: {error}", name(&partition)));
                    has_failed = true;
                }
            }
        }
        Ok((lines, has_failed))
    })?;
    let said = lines.iter().try_for_each(say);
    if has_failed { Err(Quiet.into()) } else { said }
}

pub fn export(store: &StoreArgs, topic: &str, mut numbers: Vec<u32>, to: PathBuf) -> Result<()> {
    let (interruption, engine) = (Interruption::watch()?, store.read()?);
    let topic = store::topic(&engine, topic)?;
    if numbers.is_empty() {
        numbers = topic.partitions().iter().map(Partition::index).collect();
    }
    let spinner = progress::spinner(format!("exporting {}", topic.name()));
    let copied =
        interruption.unless_interrupted(topic.export(&numbers, to)).context("interrupted")??;
    drop(spinner);
    let config = topic.config();
    let [policy, retention] =
        ["cleanup.policy", "retention.ms"].map(|name| config.get(name).unwrap_or_default());
    note(format_args!(
        "note: the broker applies its own settings once started; the exported topic had cleanup.policy={policy} and retention.ms={retention}"
    ));
    numbers.iter().zip(copied).try_for_each(|(number, offsets)| {
        say(format_args!(
            "exported {}-{number}, which starts at offset {} and whose next is {}",
            topic.name(),
            offsets.start,
            offsets.end
        ))
    })
}
