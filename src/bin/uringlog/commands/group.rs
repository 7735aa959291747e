//! `group`.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use serde_json::{Value, json};
use uringlog::{Commit, Engine, Group, Lag, Seek, Wait};

use crate::cli::{GroupCommand, ResetArgs, StoreArgs};
use crate::excerpt::Excerpt;
use crate::failure::suggestion;
use crate::store;
use crate::terminal::{say, say_json, say_table};

pub fn run(store: &StoreArgs, command: GroupCommand) -> Result<()> {
    match command {
        GroupCommand::List { json } => {
            let groups = store.read()?.groups().wait()?;
            match json {
                true => say_json(&groups.iter().map(as_json).collect::<Result<_>>()?),
                false => groups.iter().map(Group::name).try_for_each(say),
            }
        }
        GroupCommand::Describe { group, json } => {
            let group = find(&store.read()?, &group)?;
            if json { say_json(&as_json(&group)?) } else { describe(&group.lag().wait()?) }
        }
        GroupCommand::Reset(args) => {
            describe(&store.write(|engine| targets(engine, &args), |engine| reset(engine, &args))?)
        }
        GroupCommand::Delete { group, topic: Some(topic) } => {
            let check = |engine: &Engine| {
                let commits = find(engine, &group)?.committed().wait()?;
                let topics = Vec::from_iter(commits.into_iter().map(|commit| commit.topic));
                let hint = suggestion(&topic, &topics);
                anyhow::ensure!(
                    topics.contains(&topic),
                    "{group} has no offsets for {topic}{hint}"
                );
                Ok(())
            };
            store.write(check, |engine| {
                Ok(engine.group(&group)?.delete_offsets(&topic).wait()?)
            })?;
            say(format_args!("deleted the offsets of {group} for {topic}"))
        }
        GroupCommand::Delete { group, topic: None } => {
            store.write(
                |engine| find(engine, &group),
                |engine| Ok(engine.group(&group)?.delete().wait()?),
            )?;
            say(format_args!("deleted {group}"))
        }
    }
}

fn find(engine: &Engine, name: &str) -> Result<Group> {
    let groups = engine.groups().wait()?;
    match groups.iter().find(|group| group.name() == name) {
        Some(group) => Ok(group.clone()),
        None => {
            let hint = suggestion(name, groups.iter().map(Group::name));
            bail!("no group is named {:?}{hint}", Excerpt(name))
        }
    }
}

fn as_json(group: &Group) -> Result<Value> {
    let entry = |lag: &Lag| {
        json!({
            "topic": lag.topic,
            "partition": lag.partition,
            "offset": lag.offset,
            "end_offset": lag.end_offset,
            "lag": lag.behind(),
            "start_offset": lag.start_offset,
            "lost": lag.lost(),
        })
    };
    let offsets: Value = group.lag().wait()?.iter().map(entry).collect();
    Ok(json!({"group": group.name(), "offsets": offsets}))
}

/// `LOST` appears only if some records are, since scripts count on the other five columns.
fn describe(lags: &[Lag]) -> Result<()> {
    let row = |lag: &Lag| {
        let [partition, offset, end, lost, behind] =
            [lag.partition.into(), lag.offset, lag.end_offset, lag.lost(), lag.behind()]
                .map(|it| it.to_string());
        [lag.topic.clone(), partition, offset, end, lost, behind]
    };
    let headings = ["TOPIC", "PARTITION", "OFFSET", "END", "LOST", "LAG"].map(String::from);
    let rows = [headings].into_iter().chain(lags.iter().map(row));
    match lags.iter().any(|lag| lag.lost() > 0) {
        true => say_table(rows),
        false => say_table(rows.map(|[topic, partition, offset, end, _, behind]| {
            [topic, partition, offset, end, behind]
        })),
    }
}

fn targets(engine: &Engine, args: &ResetArgs) -> Result<Vec<Commit>> {
    let topics: BTreeSet<_> = match &args.topic {
        Some(topic) => [topic.clone()].into(),
        None => find(engine, &args.group)?.lag().wait()?.into_iter().map(|lag| lag.topic).collect(),
    };
    let edge = if args.to_latest { Seek::Latest } else { Seek::Earliest };
    let to = args.to_offset.map(Seek::Offset).or(args.to_time.map(Seek::Timestamp)).unwrap_or(edge);
    let mut targets = Vec::new();
    for topic in topics {
        for partition in store::partitions(&store::topic(engine, &topic)?, args.partition)? {
            let offset = partition.reader(to).wait()?.position();
            targets.push(Commit::new(&topic, partition.index(), offset));
        }
    }
    Ok(targets)
}

fn reset(engine: &Engine, args: &ResetArgs) -> Result<Vec<Lag>> {
    let group = engine.group(&args.group)?;
    group.commit(&targets(engine, args)?).wait()?;
    Ok(group.lag().wait()?)
}
