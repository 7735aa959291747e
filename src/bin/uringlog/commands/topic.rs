//! `topic`.

use anyhow::Result;
use serde_json::{Map, Value, json};
use uringlog::{Error, Partition, Topic, TopicConfig, Wait};

use crate::cli::{StoreArgs, TopicCommand};
use crate::failure::wrong_call;
use crate::settings::Changes;
use crate::terminal::{counted, say, say_json, say_table};
use crate::{reserved, store};

pub fn run(store: &StoreArgs, command: TopicCommand) -> Result<()> {
    match command {
        TopicCommand::Create(args) => {
            reserved::check_new_name(&args.topic)?;
            let config = Changes::read(&args, &[])?.apply_to(TopicConfig::default())?;
            let topic =
                store.create(|engine| Ok(engine.create_topic(&args.topic, config).wait()?))?;
            say(format_args!("created {}", outline(&topic)))
        }
        TopicCommand::Alter { args, delete_config } => {
            if args.config.is_empty()
                && args.config_file.is_none()
                && args.partitions.is_none()
                && delete_config.is_empty()
            {
                return Err(wrong_call(
                    "give --config, --config-file, --delete-config or --partitions",
                ));
            }
            let changes = Changes::read(&args, &delete_config)?.for_existing_topic();
            let topic = store.write_topic(&args.topic, |_, topic| {
                topic.alter(move |config| changes.apply_to(config)).wait()?;
                Ok(topic)
            })?;
            say(format_args!("altered {}", outline(&topic)))
        }
        TopicCommand::Delete { topic } => {
            store.write_topic(&topic, |engine, _| Ok(engine.delete_topic(&topic).wait()?))?;
            say(format_args!("deleted {topic}"))
        }
        TopicCommand::List { all, json } => list(store, all, json),
        TopicCommand::Describe { topic, json } => {
            let topic = store::topic(&store.read()?, &topic)?;
            check_not_deleted(&topic)?;
            if json { say_json(&as_json(&topic)) } else { describe(&topic) }
        }
    }
}

fn list(store: &StoreArgs, includes_reserved: bool, json: bool) -> Result<()> {
    let engine = store.read()?;
    let mut topics = engine.topics();
    if includes_reserved {
        topics.extend(engine.reserved_topics());
        topics.sort_by(|one, other| one.name().cmp(other.name()));
    } else {
        reserved::note_unlisted(&engine);
    }
    topics.retain(|topic| check_not_deleted(topic).is_ok());
    match json {
        true => say_json(&topics.iter().map(as_json).collect()),
        false => topics.iter().map(Topic::name).try_for_each(say),
    }
}

/// A writer may have deleted the topic while the directory was being opened.
fn check_not_deleted(topic: &Topic) -> Result<(), Error> {
    let mut errors = topic.partitions().into_iter().filter_map(|it| it.offsets().err());
    errors.find(|error| matches!(error, Error::UnknownTopic { .. })).map_or(Ok(()), Err)
}

fn outline(topic: &Topic) -> String {
    format!("{}, with {}", topic.name(), counted(topic.partition_count().into(), "partition"))
}

fn as_json(topic: &Topic) -> Value {
    let partition = |partition: Partition| match partition.offsets() {
        Ok(offsets) => {
            json!({
                "partition": partition.index(),
                "start_offset": offsets.start,
                "end_offset": offsets.end,
            })
        }
        Err(error) => json!({"partition": partition.index(), "error": error.to_string()}),
    };
    let config: Map<_, _> =
        topic.config().settings().map(|(name, value)| (name.into(), value.into())).collect();
    let partitions: Value = topic.partitions().into_iter().map(partition).collect();
    json!({
        "topic": topic.name(),
        "partition_count": topic.partition_count(),
        "partitions": partitions,
        "config": config,
    })
}

fn describe(topic: &Topic) -> Result<()> {
    say(outline(topic))?;
    say("")?;
    let row = |partition: Partition| match partition.offsets() {
        Ok(offsets) => {
            [partition.index().into(), offsets.start, offsets.end].map(|it| it.to_string())
        }
        Err(_) => [partition.index().to_string(), "unreadable".into(), String::new()],
    };
    say_table(
        [["PARTITION", "START", "END"].map(String::from)]
            .into_iter()
            .chain(topic.partitions().into_iter().map(row)),
    )?;
    say("")?;
    topic.config().settings().try_for_each(|(name, value)| say(format_args!("{name}={value}")))
}
