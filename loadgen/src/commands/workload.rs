//! Turns the options of `write` into a plan for the producers, or refuses them.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use uringlog::{AckLevel, EngineConfig, TopicConfig};

use crate::cli::{Ack, Arrival, ArrivalArgs, Distribution, RunArgs, WriteArgs};
use crate::failure::refuse;
use crate::harness::{Deadline, Goal, Schedule, Spacing};
use crate::tasks::ProducePlan;
use crate::units::{counted, without_unit};

const DEFAULT_SIZE: u64 = 1 << 30;
const DEFAULT_DURATION: Duration = Duration::from_secs(10);
const DEFAULT_BURST: u64 = 32;
const DEFAULT_ATOMIC_IN_FLIGHT: u32 = 16;
/// Where each producer writes to every partition.
const MOST_DEFAULT_PRODUCERS: u32 = 4;
/// These refuse an absurd run before its memory is allocated. The engine has tighter limits on a call.
const LARGEST_CALL_BYTES: u64 = 1 << 30;
const MOST_RECORDS_PER_CALL: u32 = 1 << 24;
const MOST_PRODUCER_PARTITION_PAIRS: u64 = 1 << 22;
const MOST_ATOMIC_CALLERS: u64 = 100_000;
const MOST_BLOCKING_THREADS: u32 = 1024;

/// Whether each producer writes to every partition, and not just to its own.
pub fn writes_everywhere(args: &WriteArgs) -> bool {
    args.atomic.is_some() || args.distribution != Distribution::Uniform
}

pub fn records_per_call(args: &WriteArgs) -> u32 {
    args.atomic.unwrap_or(args.batch_records)
}

fn producers(args: &WriteArgs) -> u32 {
    let most = if writes_everywhere(args) { MOST_DEFAULT_PRODUCERS } else { u32::MAX };
    args.producers.unwrap_or(args.partitions.min(most))
}

fn in_flight(args: &WriteArgs) -> Option<u32> {
    let default =
        if args.blocking { Some(1) } else { args.atomic.map(|_| DEFAULT_ATOMIC_IN_FLIGHT) };
    args.in_flight.or(default)
}

/// An atomic append's future is not pipelined, so each that is in flight has a task.
fn callers(args: &WriteArgs) -> u64 {
    u64::from(producers(args)) * u64::from(args.atomic.and(in_flight(args)).unwrap_or(1))
}

pub fn check(args: &WriteArgs) -> Result<()> {
    let (per_call, partitions) = (records_per_call(args), args.partitions);
    if args.atomic.is_some_and(|count| count > partitions) {
        refuse!("--atomic {per_call} needs at least that many --partitions, not {partitions}");
    }
    if args.record_size.largest.saturating_mul(per_call.into()) > LARGEST_CALL_BYTES
        || per_call > MOST_RECORDS_PER_CALL
    {
        let option = if args.atomic.is_some() { "--atomic" } else { "--batch-records" };
        refuse!("--record-size and {option} make one call larger than any batch can be");
    }
    if args.atomic.is_some() && args.ack == Ack::Written {
        refuse!("an atomic append is always synced, so --atomic cannot go with --ack written");
    }
    if args.atomic.is_some() && callers(args) > MOST_ATOMIC_CALLERS {
        refuse!(
            "with --atomic, --producers times --in-flight may be at most {MOST_ATOMIC_CALLERS}"
        );
    }
    if args.blocking && in_flight(args) != Some(1) {
        refuse!("a --blocking thread has one call in flight; raise --producers, not --in-flight");
    }
    if args.blocking && producers(args) > MOST_BLOCKING_THREADS {
        refuse!(
            "--blocking starts a thread for each producer; give --producers {MOST_BLOCKING_THREADS} or fewer"
        );
    }
    let pairs = u64::from(producers(args)) * u64::from(partitions);
    if writes_everywhere(args) && pairs > MOST_PRODUCER_PARTITION_PAIRS {
        refuse!(
            "each producer writes to every partition here, so --producers times --partitions may be at \
             most {MOST_PRODUCER_PARTITION_PAIRS}"
        );
    }
    Ok(())
}

pub fn check_arrival(args: ArrivalArgs, is_paced: bool) -> Result<()> {
    if args.burst.is_some() && args.arrival != Some(Arrival::Burst) {
        refuse!("--burst goes with --arrival burst");
    }
    if !is_paced && args.arrival.is_some_and(|arrival| arrival != Arrival::Steady) {
        refuse!("--arrival spaces the calls of a --rate, so give one");
    }
    Ok(())
}

pub fn topic_config(args: &WriteArgs) -> Result<TopicConfig> {
    // Its timestamps are made up, and a later run reads what this one wrote.
    let mut config = TopicConfig::default().retention(None);
    for (name, value) in &args.config {
        if EngineConfig::setting_names().any(|engines| engines == name) {
            refuse!("{name} is the engine's setting, not a topic's; give it with --set");
        }
        config = config.set(name, &without_unit(name, value))?;
    }
    Ok(config.partitions(args.partitions))
}

pub fn goal(args: &WriteArgs) -> Goal {
    let (size, duration) = match (args.size, args.records, args.duration) {
        (None, None, None) => (Some(DEFAULT_SIZE), Some(DEFAULT_DURATION)),
        (size, _, duration) => (size, duration),
    };
    let by_size = size.map(|size| size.div_ceil(args.record_size.mean()));
    let records = by_size.into_iter().chain(args.records).min();
    let group = u64::from(args.atomic.unwrap_or(1));
    Goal { records: records.map(|records| records.div_ceil(group).saturating_mul(group)), duration }
}

pub fn schedule(calls_per_second: f64, args: ArrivalArgs, seed: u64) -> Schedule {
    let spacing = match args.arrival.unwrap_or(Arrival::Steady) {
        Arrival::Steady => Spacing::Even(1),
        Arrival::Burst => Spacing::Even(args.burst.unwrap_or(DEFAULT_BURST)),
        Arrival::Poisson => Spacing::Poisson { seed },
    };
    Schedule::new(calls_per_second, spacing)
}

/// Whether a partition's producers are on several threads, as when more clients than partitions are
/// asked for.
fn spreads_partitions(args: &WriteArgs, run: &RunArgs) -> bool {
    let threads = run.clients.unwrap_or(run.client_cpus.len() as u32);
    producers(args) > args.partitions && (args.blocking || threads > args.partitions)
}

pub fn plan(args: &WriteArgs, run: &RunArgs) -> ProducePlan {
    let (goal, per_call) = (goal(args), records_per_call(args));
    let races = writes_everywhere(args) || spreads_partitions(args, run);
    ProducePlan {
        producers: callers(args),
        races,
        takes_turns: !races && producers(args) > args.partitions,
        is_atomic: args.atomic.is_some(),
        distribution: args.distribution,
        seed: run.seed,
        largest_value: args.record_size.largest as usize,
        records_per_call: per_call as usize,
        in_flight: in_flight(args).map(|calls| calls as usize),
        ack_level: match args.ack {
            Ack::Synced => AckLevel::Synced,
            Ack::Written => AckLevel::Written,
        },
        timestamp_step_ms: args.timestamp_step.map(|step| step.as_millis() as i64),
        schedule: args
            .rate
            .map(|rate| schedule(rate / f64::from(per_call), args.spacing, run.seed)),
        records: goal.records,
        deadline: Deadline::new(run.warmup, goal.duration),
        has_no_readers: true,
    }
}

pub fn describe(args: &WriteArgs) -> String {
    let who =
        counted(producers(args).into(), if args.blocking { "blocking thread" } else { "producer" });
    let what = match args.atomic {
        Some(count) => format!("{} a call, atomically", counted(count.into(), "partition")),
        None => format!("{} a call", counted(args.batch_records.into(), "record")),
    };
    let place = match args.distribution {
        Distribution::Uniform => "",
        Distribution::Zipf => ", to hot partitions",
        Distribution::Recent => ", in runs to one partition",
    };
    let in_flight = match in_flight(args) {
        Some(calls) => format!("{calls} in flight each"),
        None if args.rate.is_some() => "pipelined".into(),
        None => "flat out into a full queue".into(),
    };
    let ack = if args.ack == Ack::Synced { "synced" } else { "written" };
    format!("{who}, {what}{place}, {in_flight}, acknowledged when {ack}")
}

pub fn settings(args: &WriteArgs, topic: &TopicConfig) -> Value {
    let (goal, config) = (goal(args), topic.settings().map(|(name, it)| (name.into(), it.into())));
    json!({
        "batch_records": args.batch_records,
        "atomic": args.atomic,
        "producers": producers(args),
        "blocking": args.blocking,
        "in_flight": in_flight(args),
        "ack": args.ack,
        "rate": args.rate,
        "arrival": args.spacing.arrival.unwrap_or(Arrival::Steady),
        "burst": (args.spacing.arrival == Some(Arrival::Burst)).then_some(args.spacing.burst.unwrap_or(DEFAULT_BURST)),
        "distribution": args.distribution,
        "keys": args.keys,
        "merge": args.merge,
        "timestamp_step_ms": args.timestamp_step.map(|step| step.as_millis() as u64),
        "records": goal.records,
        "duration_seconds": goal.duration.map(|duration| duration.as_secs_f64()),
        "config": config.collect::<serde_json::Map<_, _>>(),
    })
}
