//! uringlog's settings by name, as profiles and `--set` give them.

use std::fs;

use anyhow::{Context, Result};
use uringlog::{EngineConfig, Error, TopicConfig};

use crate::in_repository;

/// A name and a value.
pub type Setting = (String, String);

/// Timestamps are made up, so retention would delete the data sets.
pub fn default_topic() -> TopicConfig {
    TopicConfig::default().retention(None)
}

/// Later settings override earlier ones.
pub fn configure(settings: &[Setting]) -> Result<(EngineConfig, TopicConfig)> {
    let defaults = (EngineConfig::default(), default_topic());
    settings.iter().try_fold(defaults, |(engine, topic), (name, value)| {
        apply(engine, topic, name, value).with_context(|| format!("cannot set {name}={value}"))
    })
}

fn apply(
    engine: EngineConfig,
    topic: TopicConfig,
    name: &str,
    value: &str,
) -> Result<(EngineConfig, TopicConfig)> {
    match engine.clone().set(name, value) {
        Err(Error::UnknownSetting { .. }) => Ok((engine, topic.set(name, value)?)),
        engine => Ok((engine?, topic)),
    }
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
