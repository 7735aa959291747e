//! Topic settings from flags and `.properties` files, under a topic's names or a broker's.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use java_properties::{LineContent, PropertiesIter};
use uringlog::{EngineConfig, TopicConfig};

use crate::cli::TopicArgs;
use crate::excerpt::{Excerpt, path_excerpt};
use crate::failure::{nearest, suggestion, wrong_call};
use crate::terminal::note;
use crate::units;

/// Where a setting is from, its name and its value.
type Given = (String, String, String);
/// A setting that has been checked: the topic's name for it, and its value with no unit.
type Plain = (&'static str, String);

const PARTITIONS: &str = "num.partitions";
const LARGEST_FILE: u64 = 1 << 20;
const MINUTE: i64 = 60_000;
const HOUR: i64 = 60 * MINUTE;

/// A broker's name, the topic's, and what one of its units is worth. As in Kafka, a topic's name
/// wins over these, and an earlier one over a later.
const SYNONYMS: [(&str, &str, i64); 22] = [
    ("log.retention.ms", "retention.ms", 1),
    ("log.retention.minutes", "retention.ms", MINUTE),
    ("log.retention.hours", "retention.ms", HOUR),
    ("log.retention.bytes", "retention.bytes", 1),
    ("log.segment.bytes", "segment.bytes", 1),
    ("log.roll.ms", "segment.ms", 1),
    ("log.roll.hours", "segment.ms", HOUR),
    ("log.roll.jitter.ms", "segment.jitter.ms", 1),
    ("log.roll.jitter.hours", "segment.jitter.ms", HOUR),
    ("log.index.size.max.bytes", "segment.index.bytes", 1),
    ("log.index.interval.bytes", "index.interval.bytes", 1),
    ("log.flush.interval.messages", "flush.messages", 1),
    ("log.flush.interval.ms", "flush.ms", 1),
    ("log.cleanup.policy", "cleanup.policy", 1),
    ("log.cleaner.delete.retention.ms", "delete.retention.ms", 1),
    ("log.cleaner.min.cleanable.ratio", "min.cleanable.dirty.ratio", 1),
    ("log.cleaner.min.compaction.lag.ms", "min.compaction.lag.ms", 1),
    ("log.cleaner.max.compaction.lag.ms", "max.compaction.lag.ms", 1),
    ("log.message.timestamp.type", "message.timestamp.type", 1),
    ("log.preallocate", "preallocate", 1),
    ("message.max.bytes", "max.message.bytes", 1),
    (PARTITIONS, PARTITIONS, 1),
];

/// How the names start of Kafka's settings that mean nothing to a topic here.
const NOT_OURS: &str = "\
    advertised. allow. authorizer. auto. background. broker. compression.gzip. compression.lz4. \
    compression.zstd. config. confluent. connection controlled. controller. default. delegation. \
    delete.records. delete.topic. early. fetch. file.delete. follower. group. inter. kafka. \
    leader. listener local. log.cleaner. log.dir log.flush. log.initial. log.local. log.message. \
    log.retention.check. log.segment.delete. max.connection max.incremental. \
    message.downconversion. message.format. message.timestamp.after. message.timestamp.before. \
    message.timestamp.difference. metadata. metric min.insync. node. num. offset. offsets. \
    password. port principal. process. producer. queued. quota. remote. replica. request. \
    reserved. sasl. security. share. socket. ssl. super. transaction unclean. zookeeper.";

/// A topic lists this setting only while it is not empty.
const ENDPOINT_SETTINGS: &str = "endpoint.settings";

fn topic_names() -> impl Iterator<Item = &'static str> {
    TopicConfig::default().settings().map(|(name, _)| name).chain([ENDPOINT_SETTINGS])
}

fn known_names() -> impl Iterator<Item = &'static str> {
    topic_names().chain(SYNONYMS.map(|(name, ..)| name))
}

/// The topic's name for it, the worth of its unit, and its rank, of which the lowest wins.
fn resolve(name: &str) -> Result<(&'static str, i64, usize)> {
    let ours = topic_names().find(|known| *known == name);
    let synonym = SYNONYMS.iter().zip(1..).find(|((known, ..), _)| *known == name);
    let found = ours.map(|name| (name, 1, 0)).or(synonym.map(|(it, rank)| (it.1, it.2, rank)));
    found.ok_or_else(|| match is_not_ours(name) {
        true => anyhow!("Kafka's setting {:?} means nothing to a topic here", Excerpt(name)),
        false if EngineConfig::setting_names().any(|known| known == name) => {
            anyhow!("{name:?} is the engine's setting, not a topic's; give it with --set")
        }
        false => anyhow!("unknown setting {:?}{}", Excerpt(name), suggestion(name, known_names())),
    })
}

fn is_not_ours(name: &str) -> bool {
    let is_slip = nearest(name, known_names())
        .is_some_and(|near| strsim::damerau_levenshtein(name, near) <= 2);
    !is_slip && NOT_OURS.split(' ').any(|start| name.starts_with(start))
}

fn without_unit(name: &'static str, unit: i64, value: &str) -> Plain {
    let number = match value.parse::<i64>() {
        Ok(number) if number > 0 => Some(number.saturating_mul(unit) as u64),
        Err(_) if name.ends_with(".bytes") => units::parse_size(value),
        Err(_) if name.ends_with(".ms") => units::parse_millis(value),
        _ => None,
    };
    (name, number.map_or_else(|| value.to_owned(), |number| number.to_string()))
}

fn set(config: TopicConfig, (name, value): &Plain) -> uringlog::Result<TopicConfig> {
    match value.parse() {
        Ok(count) if *name == PARTITIONS => Ok(config.partitions(count)),
        _ => config.set(name, value),
    }
}

/// Checks the settings from one source, and orders them so that the one that wins comes last.
fn check(settings: Vec<Given>) -> Result<Vec<Plain>> {
    let (mut seen, mut ranked) = (BTreeMap::new(), Vec::new());
    for (place, name, value) in &settings {
        let (target, unit, rank) = resolve(name).with_context(|| place.clone())?;
        if target == PARTITIONS && value.parse::<u32>().is_err() {
            bail!("{place}: {:?} is not a number of partitions", Excerpt(value));
        }
        let plain = without_unit(target, unit, value);
        let effect = set(TopicConfig::default(), &plain).with_context(|| place.clone())?;
        if let Some((earlier, other)) = seen.insert(name, (place, effect.clone()))
            && other != effect
        {
            bail!("{place}: {name} has another value at {earlier}; keep one");
        }
        ranked.push((std::cmp::Reverse(rank), plain));
    }
    ranked.sort();
    Ok(ranked.into_iter().map(|(_, plain)| plain).collect())
}

fn read_file(path: &Path) -> Result<Vec<Given>> {
    let mut bytes = Vec::new();
    let read =
        File::open(path).and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes));
    if read.with_context(|| format!("cannot read {}", path_excerpt(path)))? as u64 > LARGEST_FILE {
        bail!("{} is too large to be a .properties file", path.display());
    }
    let (mut settings, mut ignored) = (Vec::new(), Vec::new());
    for line in PropertiesIter::new(&bytes[..]) {
        let line = line.with_context(|| path.display().to_string())?;
        let place = format!("{}, line {}", path.display(), line.line_number());
        match line.consume_content() {
            LineContent::KVPair(name, _) if is_not_ours(&name) => {
                ignored.push(Excerpt(&name).to_string())
            }
            LineContent::KVPair(name, value) => settings.push((place, name, value.trim().into())),
            LineContent::Comment(_) => {}
        }
    }
    if !ignored.is_empty() {
        note(format_args!("note: these mean nothing to a topic here: {}", ignored.join(", ")));
    }
    Ok(settings)
}

/// What a call asks to change. Reading it checks it, before anything is opened.
pub struct Changes {
    reset: Vec<Plain>,
    file: Vec<Plain>,
    flags: Vec<Plain>,
    partitions: Option<u32>,
}

impl Changes {
    pub fn read(args: &TopicArgs, to_default: &[String]) -> Result<Self> {
        let split = |flag: &String| {
            let place = format!("--config {}", Excerpt(flag));
            let (name, value) =
                flag.split_once('=').with_context(|| format!("{place}: expected KEY=VALUE"))?;
            Ok((place, name.trim().into(), value.trim().into()))
        };
        let reset = |name: &String| {
            let (name, ..) = resolve(name)?;
            ensure!(name != PARTITIONS, "partitions cannot be taken away");
            let default = TopicConfig::default().get(name).unwrap_or_default();
            Ok((format!("--delete-config {name}"), name.into(), default))
        };
        let file = args.config_file.as_deref().map(read_file).transpose()?.unwrap_or_default();
        let read = || {
            anyhow::Ok(Self {
                reset: check(to_default.iter().map(reset).collect::<Result<_>>()?)?,
                file: check(file)?,
                flags: check(args.config.iter().map(split).collect::<Result<_>>()?)?,
                partitions: args.partitions,
            })
        };
        read().map_err(|error| wrong_call(format!("{error:#}")))
    }

    /// A broker's count is for new topics, and adding partitions cannot be undone.
    pub fn for_existing_topic(mut self) -> Self {
        if self.file.extract_if(.., |(name, _)| *name == PARTITIONS).count() > 0 {
            note("note: num.partitions is for new topics; --partitions adds to this one");
        }
        self
    }

    pub fn apply_to(&self, config: TopicConfig) -> uringlog::Result<TopicConfig> {
        let config =
            [&self.reset, &self.file, &self.flags].into_iter().flatten().try_fold(config, set)?;
        Ok(self.partitions.map_or(config.clone(), |count| config.partitions(count)))
    }
}
