//! Synced appends at a fixed rate, to logs that are being trimmed and compacted and to logs that
//! are not. Each is timed from when it was due.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use uringlog::{
    Ack, CleanupPolicy, Engine, EngineConfig, Record, Result, Stats, TopicConfig, Wait,
};

use crate::{paced, scratch_dir};

const ROUNDS: usize = 5;
/// A host's own stalls can hide much at the higher one.
const RATES: [u32; 2] = [500, 5_000];
const LENGTH: Duration = Duration::from_secs(10);
const VALUE: [u8; 1024] = [7; 1024];
/// In each of two topics. Compaction never runs out of work, and keeps about half of what it reads.
const BACKLOG: u64 = 64 << 10;
const KEYS: u64 = BACKLOG / 2;
const TARGET: f64 = 2.0;

fn sample(rate: u32, with_maintenance: bool) -> Result<(Histogram<u64>, Stats)> {
    let (dir, soon) = (scratch_dir(), Duration::from_millis(200));
    let engine = Engine::open(
        &dir,
        EngineConfig::default().retention_check_interval(soon).cleaner_backoff(soon),
    )?;
    let plain = TopicConfig::default().segment_bytes(1 << 20).retention(None);
    let (events, state) = (
        engine.create_topic("events", plain.clone()).wait()?,
        engine.create_topic("state", plain.clone()).wait()?,
    );
    let (mut producers, mut rng) =
        ([events.producer(), state.producer()], fastrand::Rng::with_seed(1));
    let mut send = |step: u64| {
        let key = rng.u64(..KEYS).to_be_bytes();
        producers[step as usize % 2].send(Record::new(&VALUE).key(&key)).wait()
    };
    (0..2 * BACKLOG).try_for_each(|step| send(step).map(drop))?;
    events.flush().wait().and(state.flush().wait())?;
    // For the last seals and marks.
    thread::sleep(Duration::from_secs(1));
    let maintained = [
        plain.clone().retention_bytes(Some(16 << 20)),
        plain.clone().cleanup_policy(CleanupPolicy::Compact).min_cleanable_dirty_ratio(0.0),
    ];
    for (topic, maintained) in [&events, &state].into_iter().zip(maintained) {
        topic.reconfigure(if with_maintenance { maintained } else { plain.clone() }).wait()?;
    }

    let (sent, acks) = mpsc::channel::<(Instant, Ack)>();
    let timer = thread::spawn(move || {
        let mut latencies = Histogram::new(3).expect("three digits are possible");
        for (due, ack) in acks {
            ack.wait()?;
            latencies += due.elapsed().as_micros() as u64;
        }
        Ok(latencies)
    });
    for (step, due) in paced(rate, LENGTH) {
        let _fails_if_an_append_did = sent.send((due, send(step)?));
    }
    drop(sent);
    let latencies: Result<_> = timer.join().expect("the timer panicked");
    let stats = engine.stats();
    engine.close().wait()?;
    Ok((latencies?, stats))
}

pub fn run() -> Result<bool> {
    RATES.into_iter().try_fold(true, |is_met, rate| Ok(compare(rate)? && is_met))
}

fn compare(rate: u32) -> Result<bool> {
    println!("\n{rate} appends a second\n");
    println!(
        "| Round | Maintenance | p50 µs | p90 µs | p99 µs | p99.9 µs | Segments deleted | Passes finished |"
    );
    println!("|---:|---|---:|---:|---:|---:|---:|---:|");
    let (mut p99s, mut has_worked) = ([Vec::new(), Vec::new()], true);
    for round in 1..=ROUNDS {
        for with_maintenance in [round % 2 == 0, round % 2 == 1] {
            let (latencies, Stats { segments_deleted, compactions, maintenance_failures, .. }) =
                sample(rate, with_maintenance)?;
            let [p50, p90, p99, p999] =
                [50.0, 90.0, 99.0, 99.9].map(|it| latencies.value_at_percentile(it));
            println!(
                "| {round} | {with_maintenance} | {p50} | {p90} | {p99} | {p999} | {segments_deleted} | {compactions} |"
            );
            p99s[usize::from(with_maintenance)].push(p99);
            has_worked &= (segments_deleted > 0 && compactions > 0) == with_maintenance
                && maintenance_failures == 0;
        }
    }
    let [without, with] = p99s.map(|mut p99s| *p99s.select_nth_unstable(ROUNDS / 2).1);
    let ratio = with as f64 / without as f64;
    println!(
        "\nMedian p99: {with} µs with maintenance and {without} µs without, {ratio:.2}× (target ≤ {TARGET}×)"
    );
    if !has_worked {
        println!(
            "The ratio means nothing: maintenance failed, or did not run just where it should have."
        );
    }
    Ok(has_worked && ratio <= TARGET)
}
