//! uringlog's settings by name, as profiles and `--set` give them.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use uringlog::{EngineConfig, Mapping, TopicConfig};

use crate::in_repository;

/// A name and a value.
pub type Setting = (String, String);

/// Later settings override earlier ones.
pub fn configure(settings: &[Setting]) -> Result<(EngineConfig, TopicConfig)> {
    settings.iter().try_fold(Default::default(), |(engine, topic), (name, value)| {
        apply(engine, topic, name, value).with_context(|| format!("cannot set {name}={value}"))
    })
}

fn apply(
    engine: EngineConfig,
    topic: TopicConfig,
    name: &str,
    value: &str,
) -> Result<(EngineConfig, TopicConfig)> {
    let engine = match name {
        "backend" => engine.backend(value.parse()?),
        "mapping" => engine.mapping(match value {
            "off" => Mapping::Off,
            "indexes" => Mapping::Indexes,
            "all" => Mapping::All,
            _ => bail!("expected off, indexes or all"),
        }),
        "max.open.files" => engine.max_open_files(value.parse()?),
        "memory.budget" => engine.memory_budget(value.parse()?),
        "merge.bytes" => engine.merge_bytes(value.parse()?),
        "pin" => engine.pin(value.parse()?),
        "shards" => engine.shards(value.parse()?),
        "spin.us" => engine.spin(Duration::from_micros(value.parse()?)),
        "write.mode" => engine.write_mode(value.parse()?),
        _ => return Ok((engine, topic.set(name, value)?)),
    };
    Ok((engine, topic))
}

pub fn parse_setting(text: &str) -> Result<Setting> {
    let (name, value) =
        text.split_once('=').with_context(|| format!("expected name=value, not `{text}`"))?;
    Ok((name.trim().into(), value.trim().into()))
}

/// The settings in `tuning/NAME.properties`.
pub fn profile(name: &str) -> Result<Vec<Setting>> {
    let path = in_repository(&format!("tuning/{name}.properties"));
    let failed = || format!("cannot load {}", path.display());
    let text = fs::read_to_string(&path).with_context(failed)?;
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    let settings = lines.filter(|line| !line.starts_with('#')).map(parse_setting);
    settings.collect::<Result<_>>().with_context(failed)
}

pub fn describe(settings: &[Setting]) -> String {
    let pairs: Vec<_> = settings.iter().map(|(name, value)| format!("{name}={value}")).collect();
    pairs.join(" ")
}
