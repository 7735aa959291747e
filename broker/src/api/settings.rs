//! A topic's settings as Kafka's clients know them.
//!
//! Kafka has settings that ask for nothing of a single node, and tells a setting that was given its
//! default from one that was never given. The engine has neither, so both are noted in the text of its
//! setting `endpoint.settings`, as `name=value` or a bare `name`, with semicolons between.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use uringlog::TopicConfig;

use crate::config::Settings;
use crate::error::quoted;
use crate::refusal::Refusal;

const NOTES: &str = "endpoint.settings";
/// It bounds the endpoint's memory, so only the host may change it.
const HOSTS_ALONE: &str = "max.uncompressed.bytes";
const MOST_DECOMPRESSED: &str = "max.decompressed.message.bytes";
const LONGEST_LIST: usize = 2048;

/// With Kafka's numbers.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Boolean = 1,
    Text = 2,
    Int = 3,
    Long = 5,
    Double = 6,
    List = 7,
}

enum Accepts {
    /// Any other value asks for the thing named, which is not here.
    DefaultAlone(&'static str),
    Numbers(RangeInclusive<i64>),
    Either,
    Replicas,
}

/// Those that the engine lacks: each one's name, kind and default, and the values that do no harm.
static REMEMBERED: [(&str, Kind, &str, Accepts); 17] = {
    use Accepts::*;
    use Kind::*;
    [
        ("compression.gzip.level", Int, "-1", DefaultAlone("a choice of compression levels")),
        ("compression.lz4.level", Int, "9", DefaultAlone("a choice of compression levels")),
        ("compression.zstd.level", Int, "3", DefaultAlone("a choice of compression levels")),
        ("errors.deadletterqueue.group.enable", Boolean, "false", DefaultAlone("share groups")),
        ("file.delete.delay.ms", Long, "60000", Numbers(0..=i64::MAX)),
        ("follower.replication.throttled.replicas", List, "", Replicas),
        ("leader.replication.throttled.replicas", List, "", Replicas),
        ("local.retention.bytes", Long, "-2", Numbers(-2..=i64::MAX)),
        ("local.retention.ms", Long, "-2", Numbers(-2..=i64::MAX)),
        (MOST_DECOMPRESSED, Int, "2147483639", Numbers(1..=2_147_483_639)),
        ("min.insync.replicas", Int, "1", DefaultAlone("more than one node")),
        ("remote.copy.lag.bytes", Long, "-1", Numbers(-1..=i64::MAX)),
        ("remote.copy.lag.ms", Long, "0", Numbers(-1..=i64::MAX)),
        ("remote.log.copy.disable", Boolean, "false", Either),
        ("remote.log.delete.on.disable", Boolean, "false", Either),
        ("remote.storage.enable", Boolean, "false", DefaultAlone("tiered storage")),
        ("unclean.leader.election.enable", Boolean, "false", Either),
    ]
};

/// A broker's names for the defaults of its topics, as far as tools ask for those.
const BROKER_NAMES: [(&str, &str); 12] = [
    ("compression.type", "compression.type"),
    ("log.cleaner.delete.retention.ms", "delete.retention.ms"),
    ("log.cleanup.policy", "cleanup.policy"),
    ("log.message.timestamp.after.max.ms", "message.timestamp.after.max.ms"),
    ("log.message.timestamp.before.max.ms", "message.timestamp.before.max.ms"),
    ("log.message.timestamp.type", "message.timestamp.type"),
    ("log.retention.bytes", "retention.bytes"),
    ("log.retention.ms", "retention.ms"),
    ("log.roll.ms", "segment.ms"),
    ("log.segment.bytes", "segment.bytes"),
    ("message.max.bytes", "max.message.bytes"),
    ("min.insync.replicas", "min.insync.replicas"),
];

#[derive(Clone)]
pub struct Setting {
    pub name: &'static str,
    pub value: String,
    pub kind: Kind,
    pub is_default: bool,
    pub is_read_only: bool,
}

pub fn invalid(reason: impl std::fmt::Display) -> Refusal {
    Refusal::new(ResponseError::InvalidConfig, reason)
}

fn kind_of_engines(name: &str) -> Kind {
    match name {
        "preallocate" => Kind::Boolean,
        "compression.type" | "message.timestamp.type" => Kind::Text,
        "cleanup.policy" | "retention.groups" => Kind::List,
        "min.cleanable.dirty.ratio" => Kind::Double,
        "segment.bytes"
        | "segment.index.bytes"
        | "index.interval.bytes"
        | "max.message.bytes"
        | HOSTS_ALONE => Kind::Int,
        _ => Kind::Long,
    }
}

fn notes(config: &TopicConfig) -> BTreeMap<String, Option<String>> {
    let text = config.get(NOTES).unwrap_or_default();
    let note = |note: &str| {
        note.split_once('=')
            .map_or((note.into(), None), |(name, it)| (name.into(), Some(it.into())))
    };
    text.split_terminator(';').map(note).collect()
}

/// With `None` for `note`, the setting counts as never given.
fn with_note(
    config: TopicConfig,
    name: &str,
    note: Option<Option<String>>,
) -> Result<TopicConfig, Refusal> {
    let mut notes = notes(&config);
    notes.remove(name);
    notes.extend(note.map(|value| (name.into(), value)));
    let text = |(name, value): (String, Option<String>)| {
        value.map_or(name.clone(), |it| format!("{name}={it}"))
    };
    Ok(config.set(NOTES, &Vec::from_iter(notes.into_iter().map(text)).join(";"))?)
}

pub fn of_topic(config: &TopicConfig) -> Vec<Setting> {
    let (notes, defaults) = (notes(config), TopicConfig::default());
    let engines =
        config.settings().filter(|(name, _)| *name != NOTES).map(|(name, value)| Setting {
            name,
            kind: kind_of_engines(name),
            is_default: !notes.contains_key(name) && defaults.get(name).as_ref() == Some(&value),
            is_read_only: name == HOSTS_ALONE,
            value,
        });
    let remembered = REMEMBERED.iter().map(|&(name, kind, default, _)| {
        let given = notes.get(name).cloned().flatten();
        Setting {
            name,
            kind,
            is_default: given.is_none(),
            is_read_only: false,
            value: given.unwrap_or(default.into()),
        }
    });
    engines.chain(remembered).collect()
}

pub fn of_broker(settings: &Settings) -> Vec<Setting> {
    let own = |it: &Settings| {
        [
            ("auto.create.topics.enable", Kind::Boolean, it.creates_topics.to_string()),
            ("broker.id", Kind::Int, super::NODE_ID.to_string()),
            ("connections.max.idle.ms", Kind::Long, it.idle_time.as_millis().to_string()),
            ("default.replication.factor", Kind::Int, "1".into()),
            ("delete.topic.enable", Kind::Boolean, "true".into()),
            ("group.min.session.timeout.ms", Kind::Int, it.shortest_session_ms.to_string()),
            ("max.connections", Kind::Int, it.connections.to_string()),
            ("node.id", Kind::Int, super::NODE_ID.to_string()),
            ("num.network.threads", Kind::Int, it.threads.to_string()),
            ("num.partitions", Kind::Int, it.new_topic_partitions.to_string()),
            ("socket.request.max.bytes", Kind::Int, it.request_bytes.to_string()),
        ]
    };
    let own = own(settings).into_iter().zip(own(&crate::BrokerConfig::default().settings));
    let own = own.map(|((name, kind, value), default)| Setting {
        name,
        kind,
        is_default: value == default.2,
        is_read_only: true,
        value,
    });
    let topics = of_topic(&TopicConfig::default());
    let of_topics = BROKER_NAMES.iter().filter_map(|&(name, topics_name)| {
        let setting = topics.iter().find(|setting| setting.name == topics_name)?;
        Some(Setting { name, is_read_only: true, ..setting.clone() })
    });
    own.chain(of_topics).collect()
}

fn is_replica_list(text: &str) -> bool {
    let is_pair = |pair: &str| {
        pair.split_once(':').is_some_and(|(a, b)| [a, b].iter().all(|it| it.parse::<u32>().is_ok()))
    };
    text.len() <= LONGEST_LIST && (text == "*" || text.split_terminator(',').all(is_pair))
}

pub fn set(config: TopicConfig, name: &str, value: Option<&str>) -> Result<TopicConfig, Refusal> {
    let value = value.ok_or_else(|| invalid(format_args!("{} needs a value", quoted(name))))?;
    let Some((name, _, default, accepts)) = REMEMBERED.iter().find(|it| it.0 == name) else {
        if name == NOTES || name == HOSTS_ALONE && config.get(name).as_deref() != Some(value) {
            return Err(invalid(format_args!("{name} can be changed only by the host")));
        }
        let config = config.set(name, value)?;
        let is_default = config.get(name) == TopicConfig::default().get(name);
        return with_note(config, name, is_default.then_some(None));
    };
    let text = Vec::from_iter(value.split(',').map(str::trim)).join(",").to_ascii_lowercase();
    let number = text.parse::<i64>().ok();
    let text = number.map_or(text, |number| number.to_string());
    let (is_valid, expected) = match accepts {
        Accepts::DefaultAlone(lacking) => {
            (text == *default, format!("{default}, since uringlog does not have {lacking}"))
        }
        Accepts::Numbers(range) => {
            // The engine's own limit is what applies, so a lower one would be a false promise.
            let least = if *name == MOST_DECOMPRESSED {
                config.get_max_uncompressed_bytes() as i64
            } else {
                *range.start()
            };
            (
                number.is_some_and(|it| (least..=*range.end()).contains(&it)),
                format!("from {least} to {}", range.end()),
            )
        }
        Accepts::Either => (text.parse::<bool>().is_ok(), "true or false".into()),
        Accepts::Replicas => (
            is_replica_list(&text),
            format!("* or up to {LONGEST_LIST} bytes of partition:broker pairs"),
        ),
    };
    if !is_valid {
        return Err(invalid(format_args!("{name} must be {expected}")));
    }
    with_note(config, name, Some(Some(text)))
}

/// Back to its default. As in Kafka, an unknown name is no error.
pub fn unset(config: TopicConfig, name: &str) -> Result<TopicConfig, Refusal> {
    let config = match TopicConfig::default().get(name) {
        Some(default) => set(config, name, Some(&default))?,
        None => config,
    };
    with_note(config, name, None)
}

/// All that clients can change goes back to its default.
pub fn unset_all(config: TopicConfig) -> Result<TopicConfig, Refusal> {
    let mut defaults = TopicConfig::default().settings().filter(|(name, _)| *name != HOSTS_ALONE);
    Ok(defaults
        .try_fold(config, |config, (name, value)| config.set(name, &value))?
        .set(NOTES, "")?)
}
