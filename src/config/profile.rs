//! Engine settings by name, so that they can come from a file.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;

use super::EngineConfig;
use crate::error::{Error, Operation, Result};
use crate::partition::resources::Mapping;

type Setter = fn(EngineConfig, &str) -> Option<EngineConfig>;

const LARGEST_PROFILE: u64 = 1 << 20;
/// Unicode's line ends. One that was missed would hide the next setting in a comment.
const LINE_ENDS: [char; 7] = ['\n', '\r', '\u{b}', '\u{c}', '\u{85}', '\u{2028}', '\u{2029}'];

const SIZE: &str = "a number of bytes, or a size such as 256MiB";
const MILLISECONDS: &str = "a number of milliseconds, or a duration such as 30s";
const MICROSECONDS: &str = "a number of microseconds, or a duration such as 1ms";

/// Each name, the values that it takes, and how to apply a value.
const SETTINGS: [(&str, &str, Setter); 17] = [
    ("backend", "auto, uring or syscall", |config, value| Some(config.backend(word(value)?))),
    ("write.mode", "direct or buffered", |config, value| Some(config.write_mode(word(value)?))),
    ("shards", "a number", |config, value| Some(config.shards(value.parse().ok()?))),
    ("cpus", "numbers, separated by commas", |config, value| {
        let cpus: Option<Vec<_>> = value.split(',').map(|cpu| cpu.trim().parse().ok()).collect();
        Some(config.cpus(cpus?))
    }),
    ("pin", "true or false", |config, value| Some(config.pin(word(value)?))),
    ("spin.us", MICROSECONDS, |config, value| {
        Some(config.spin(duration(value, Duration::from_micros)?))
    }),
    ("memory.budget", SIZE, |config, value| Some(config.memory_budget(size(value)?))),
    ("journal.bytes", SIZE, |config, value| Some(config.journal_bytes(size(value)?))),
    ("merge.bytes", SIZE, |config, value| Some(config.merge_bytes(size(value)?))),
    ("mapping", "off, indexes or all", |config, value| match &*value.to_ascii_lowercase() {
        "off" => Some(config.mapping(Mapping::Off)),
        "indexes" => Some(config.mapping(Mapping::Indexes)),
        "all" => Some(config.mapping(Mapping::All)),
        _ => None,
    }),
    ("max.open.files", "a number", |config, value| {
        Some(config.max_open_files(value.parse().ok()?))
    }),
    ("quiet.after.ms", MILLISECONDS, |config, value| {
        Some(config.quiet_after(duration(value, Duration::from_millis)?))
    }),
    ("background.maintenance", "true or false", |config, value| {
        Some(config.background_maintenance(word(value)?))
    }),
    ("log.retention.check.interval.ms", MILLISECONDS, |config, value| {
        Some(config.retention_check_interval(duration(value, Duration::from_millis)?))
    }),
    ("log.cleaner.backoff.ms", MILLISECONDS, |config, value| {
        Some(config.cleaner_backoff(duration(value, Duration::from_millis)?))
    }),
    ("log.cleaner.dedupe.buffer.size", SIZE, |config, value| {
        Some(config.cleaner_buffer_bytes(size(value)?))
    }),
    ("log.cleaner.io.max.bytes.per.second", SIZE, |config, value| {
        Some(config.cleaner_bytes_per_second(size(value)?))
    }),
];

fn word<T: FromStr>(text: &str) -> Option<T> {
    text.to_ascii_lowercase().parse().ok()
}

fn size<T: TryFrom<u64>>(text: &str) -> Option<T> {
    // Without a unit, a fraction may be a thousand in disguise.
    let bytes = match text.ends_with(char::is_alphabetic) {
        // `ByteSize` saturates.
        true => text.parse().ok().map(|ByteSize(bytes)| bytes).filter(|&bytes| bytes < u64::MAX),
        false => text.parse().ok(),
    };
    bytes?.try_into().ok()
}

fn duration(text: &str, from_number: fn(u64) -> Duration) -> Option<Duration> {
    // `M` would be months, where minutes were probably meant.
    let with_unit = || humantime::parse_duration(text).ok().filter(|_| !text.contains('M'));
    let duration = text.parse().ok().map(from_number).or_else(with_unit);
    duration.filter(|&duration| duration <= from_number(u64::MAX))
}

impl EngineConfig {
    /// Changes a setting by its name: `backend`, `write.mode`, `shards`, `cpus`, `pin`, `spin.us`,
    /// `memory.budget`, `journal.bytes`, `merge.bytes`, `mapping`, `max.open.files`, `quiet.after.ms`,
    /// `background.maintenance`, or one of the `log.` names that the setters give. Sizes and
    /// durations may have units, as in `256MiB` and `30s`.
    ///
    /// # Errors
    /// [`Error::UnknownSetting`], or [`Error::InvalidSetting`] for a value of the wrong kind.
    pub fn set(self, name: &str, value: &str) -> Result<Self> {
        let setting = SETTINGS.iter().find(|(known, ..)| *known == name);
        let (name, expected, apply) =
            setting.ok_or_else(|| Error::UnknownSetting { name: name.into() })?;
        apply(self, value.trim()).ok_or_else(|| Error::invalid_setting(name, value, *expected))
    }

    /// The names that [`set`](Self::set) takes.
    pub fn setting_names() -> impl Iterator<Item = &'static str> {
        SETTINGS.iter().map(|(name, ..)| *name)
    }

    /// Changes the settings that the [profile](#impl-FromStr-for-EngineConfig) in this file names.
    /// The file is UTF-8, or UTF-16 with a byte-order mark. It blocks until the file is read.
    ///
    /// # Errors
    /// [`Error::Io`] if the file cannot be read, [`Error::InvalidSetting`] if it is not a profile,
    /// or as for [`set`](Self::set).
    pub fn load_profile(self, path: impl AsRef<Path>) -> Result<Self> {
        let (path, mut bytes) = (path.as_ref(), Vec::new());
        File::open(path)
            .and_then(|file| file.take(LARGEST_PROFILE + 1).read_to_end(&mut bytes))
            .map_err(|cause| Error::io(Operation::Read, path, cause))?;
        if bytes.len() as u64 > LARGEST_PROFILE {
            return Err(Error::invalid_setting("profile", path.display(), "a file of up to 1 MiB"));
        }
        self.apply_profile(&encoding_rs::UTF_8.decode(&bytes).0)
    }

    fn apply_profile(self, profile: &str) -> Result<Self> {
        // Files that were joined have a byte-order mark each.
        let mut lines =
            profile.split(LINE_ENDS).map(|line| line.trim_start_matches('\u{feff}').trim());
        lines.try_fold(self, |config, line| {
            let malformed = |expected| Error::invalid_setting("profile", line, expected);
            if line.contains('\0') {
                return Err(malformed("text with no NUL; save the file as UTF-8"));
            }
            if line.is_empty() || line.starts_with(['#', '!']) {
                return Ok(config);
            }
            let (name, value) = line.split_once('=').ok_or_else(|| malformed("name=value"))?;
            config.set(name.trim(), value.trim())
        })
    }
}

/// Reads a *profile*: the defaults, changed by a `name=value` on each line as
/// [`set`](EngineConfig::set) would. Blank lines and those that start with `#` or `!` are skipped.
/// Lines may end in LF, CRLF or CR. If a name is given twice, the later line wins.
///
/// ```
/// let config: uringlog::EngineConfig = "# Two shards\nshards = 2".parse()?;
/// # Ok::<(), uringlog::Error>(())
/// ```
impl FromStr for EngineConfig {
    type Err = Error;

    fn from_str(profile: &str) -> Result<Self> {
        Self::default().apply_profile(profile)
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

    fn parsed(profile: &str) -> String {
        format!("{:?}", profile.parse::<EngineConfig>().unwrap())
    }

    #[test]
    fn no_line_end_hides_a_setting_in_a_comment() {
        for end in ["\r", "\r\n", "\r\r\n", "\n\u{feff}", "\u{c}", "\u{85}", "\u{2028}"] {
            let profile = ["# First", "shards=3", "! Second", "pin=false", ""].join(end);
            assert_eq!(parsed(&profile), parsed("shards=3\npin=false"), "{end:?}");
        }
    }

    #[test]
    fn sizes_and_durations_take_units_unless_they_are_doubtful() {
        assert_eq!(
            parsed("memory.budget=256MiB\nmerge.bytes=1 kb\nspin.us=1ms\nquiet.after.ms=2m"),
            parsed(
                "memory.budget=268435456\nmerge.bytes=1000\nspin.us=1000\nquiet.after.ms=120000"
            )
        );
        for bad in [
            "memory.budget=1.048",
            "memory.budget=1,5GiB",
            "memory.budget=-1MiB",
            "memory.budget=99999999999PiB",
            "quiet.after.ms=30M",
            "quiet.after.ms=1.5",
        ] {
            let error = bad.parse::<EngineConfig>().unwrap_err();
            assert!(matches!(error, Error::InvalidSetting { .. }), "{bad}");
        }
    }

    #[test]
    fn a_file_gives_the_same_settings_in_any_encoding_or_says_why_not() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let load = |bytes: &[u8]| {
            std::fs::write(&file, bytes).unwrap();
            EngineConfig::default().pin(false).load_profile(&file)
        };
        let utf16 = |order: fn(u16) -> [u8; 2]| {
            Vec::from_iter("\u{feff}# µs\r\nshards=3".encode_utf16().flat_map(order))
        };
        let (little, big) = (utf16(u16::to_le_bytes), utf16(u16::to_be_bytes));
        for bytes in ["# µs\nshards=3".as_bytes(), b"# \xb5s\rshards=3", &little, &big] {
            assert_eq!(format!("{:?}", load(bytes).unwrap()), parsed("pin=false\nshards=3"));
        }
        for (bytes, cause) in [(&little[2..], "as UTF-8"), (&vec![b'#'; 2 << 20][..], "1 MiB")] {
            assert!(load(bytes).unwrap_err().to_string().contains(cause));
        }
    }

    #[test]
    fn a_bad_line_is_named_with_what_it_should_be() {
        for (profile, message) in [
            ("shard=2", r#"unknown setting "shard""#),
            (
                "spin.us=soon",
                r#"invalid value "soon" for spin.us: expected a number of microseconds, or a duration such as 1ms"#,
            ),
            ("shards 2", r#"invalid value "shards 2" for profile: expected name=value"#),
        ] {
            assert_eq!(profile.parse::<EngineConfig>().unwrap_err().to_string(), message);
        }
    }
}
