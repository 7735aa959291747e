//! Engine settings by name, so that they can come from a file.

use std::str::FromStr;
use std::time::Duration;

use super::EngineConfig;
use crate::error::{Error, Result};
use crate::partition::resources::Mapping;

type Setter = fn(EngineConfig, &str) -> Option<EngineConfig>;

/// Each name, the values that it takes, and how to apply a value, given in lower case.
const SETTINGS: [(&str, &str, Setter); 16] = [
    ("backend", "auto, uring or syscall", |config, value| {
        Some(config.backend(value.parse().ok()?))
    }),
    ("write.mode", "direct or buffered", |config, value| {
        Some(config.write_mode(value.parse().ok()?))
    }),
    ("shards", "a number", |config, value| Some(config.shards(value.parse().ok()?))),
    ("cpus", "numbers, separated by commas", |config, value| {
        let cpus: Option<Vec<_>> = value.split(',').map(|cpu| cpu.trim().parse().ok()).collect();
        Some(config.cpus(cpus?))
    }),
    ("pin", "true or false", |config, value| Some(config.pin(value.parse().ok()?))),
    ("spin.us", "a number of microseconds", |config, value| {
        Some(config.spin(Duration::from_micros(value.parse().ok()?)))
    }),
    ("memory.budget", "a number of bytes", |config, value| {
        Some(config.memory_budget(value.parse().ok()?))
    }),
    ("merge.bytes", "a number of bytes", |config, value| {
        Some(config.merge_bytes(value.parse().ok()?))
    }),
    ("mapping", "off, indexes or all", |config, value| match value {
        "off" => Some(config.mapping(Mapping::Off)),
        "indexes" => Some(config.mapping(Mapping::Indexes)),
        "all" => Some(config.mapping(Mapping::All)),
        _ => None,
    }),
    ("max.open.files", "a number", |config, value| {
        Some(config.max_open_files(value.parse().ok()?))
    }),
    ("quiet.after.ms", "a number of milliseconds", |config, value| {
        Some(config.quiet_after(Duration::from_millis(value.parse().ok()?)))
    }),
    ("background.maintenance", "true or false", |config, value| {
        Some(config.background_maintenance(value.parse().ok()?))
    }),
    ("log.retention.check.interval.ms", "a number of milliseconds", |config, value| {
        Some(config.retention_check_interval(Duration::from_millis(value.parse().ok()?)))
    }),
    ("log.cleaner.backoff.ms", "a number of milliseconds", |config, value| {
        Some(config.cleaner_backoff(Duration::from_millis(value.parse().ok()?)))
    }),
    ("log.cleaner.dedupe.buffer.size", "a number of bytes", |config, value| {
        Some(config.cleaner_buffer_bytes(value.parse().ok()?))
    }),
    ("log.cleaner.io.max.bytes.per.second", "a number of bytes", |config, value| {
        Some(config.cleaner_bytes_per_second(value.parse().ok()?))
    }),
];

impl EngineConfig {
    /// Changes a setting by its name: `backend`, `write.mode`, `shards`, `cpus`, `pin`, `spin.us`,
    /// `memory.budget`, `merge.bytes`, `mapping`, `max.open.files`, `quiet.after.ms`,
    /// `background.maintenance`, or one of the `log.` names that the setters give.
    ///
    /// # Errors
    /// [`Error::UnknownSetting`], or [`Error::InvalidSetting`] for a value of the wrong kind.
    pub fn set(self, name: &str, value: &str) -> Result<Self> {
        let setting = SETTINGS.iter().find(|(known, ..)| *known == name);
        let (name, expected, apply) =
            setting.ok_or_else(|| Error::UnknownSetting { name: name.into() })?;
        apply(self, &value.trim().to_ascii_lowercase())
            .ok_or_else(|| Error::invalid_setting(name, value, *expected))
    }
}

/// Reads a *profile*: the defaults, changed by a `name=value` on each line as
/// [`set`](EngineConfig::set) would. Blank lines and those that start with `#` are skipped.
///
/// ```
/// let config: uringlog::EngineConfig = "# Two shards\nshards = 2".parse()?;
/// # Ok::<(), uringlog::Error>(())
/// ```
impl FromStr for EngineConfig {
    type Err = Error;

    fn from_str(profile: &str) -> Result<Self> {
        let lines = profile.trim_start_matches('\u{feff}').lines().map(str::trim);
        let mut settings = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
        settings.try_fold(Self::default(), |config, line| {
            let malformed = || Error::invalid_setting("profile", line, "name=value");
            let (name, value) = line.split_once('=').ok_or_else(malformed)?;
            config.set(name.trim(), value.trim())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Backend, WriteMode};

    #[test]
    fn every_name_does_what_its_setter_does_however_the_file_was_saved() {
        let profile = "\u{feff}# All of them\r\nbackend=syscall\r\n\r\n  write.mode = Buffered \r\nshards=3\n\
            cpus=4, 6\npin=FALSE\nspin.us=7\nmemory.budget=8\nmerge.bytes=9\nmapping=all\n\
            max.open.files=10\nquiet.after.ms=11\nlog.retention.check.interval.ms=12\n\
            log.cleaner.backoff.ms=13\nlog.cleaner.dedupe.buffer.size=14\n\
            log.cleaner.io.max.bytes.per.second=15\nbackground.maintenance=false";
        let expected = EngineConfig::default()
            .backend(Backend::Syscall)
            .write_mode(WriteMode::Buffered)
            .shards(3)
            .cpus([4, 6])
            .pin(false)
            .spin(Duration::from_micros(7))
            .memory_budget(8)
            .merge_bytes(9)
            .mapping(Mapping::All)
            .max_open_files(10)
            .quiet_after(Duration::from_millis(11))
            .retention_check_interval(Duration::from_millis(12))
            .cleaner_backoff(Duration::from_millis(13))
            .cleaner_buffer_bytes(14)
            .cleaner_bytes_per_second(15)
            .background_maintenance(false);
        assert_eq!(
            format!("{:?}", profile.parse::<EngineConfig>().unwrap()),
            format!("{expected:?}")
        );
    }

    #[test]
    fn a_bad_line_is_named_with_what_it_should_be() {
        for (profile, message) in [
            ("shard=2", r#"unknown setting "shard""#),
            (
                "spin.us=1ms",
                r#"invalid value "1ms" for spin.us: expected a number of microseconds"#,
            ),
            ("shards 2", r#"invalid value "shards 2" for profile: expected name=value"#),
        ] {
            assert_eq!(profile.parse::<EngineConfig>().unwrap_err().to_string(), message);
        }
    }
}
