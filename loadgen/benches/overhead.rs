//! How much of the engine's rate the generator leaves: 100 B records flat out, beside a plain loop over
//! the API that makes no records, checks nothing and times nothing.
//!
//! `cargo bench -p uringlog-loadgen -- [ROUNDS] [DIR]`

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use core_affinity::CoreId;
use rustix::time::{ClockId, clock_gettime};
use serde_json::Value;
use uringlog::{Engine, EngineConfig, Record, TopicConfig, Wait};

const RECORDS: u64 = 8_000_000;
/// The second says what the generator would leave if the disk were no limit.
const FIGURES: [&str; 2] =
    ["million records a second", "million for each second of the client's CPU"];

type Figures = [f64; FIGURES.len()];

fn plain_loop(parent: &str, partitions: u32) -> Result<Figures> {
    let dir = tempfile::tempdir_in(parent)?;
    let engine = Engine::open(dir.path(), EngineConfig::default())?;
    let topic =
        engine.create_topic("plain", TopicConfig::default().partitions(partitions)).wait()?;
    let mut producers = Vec::from_iter(topic.partitions().iter().map(|it| it.producer()));
    let value = Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(100));
    let send_all = async {
        let began = Instant::now();
        for index in 0..RECORDS / u64::from(partitions) {
            for producer in &mut producers {
                producer.send(Record::new(&value).key(&index.to_be_bytes())).await?;
            }
        }
        for producer in &mut producers {
            producer.flush().await?;
        }
        let cpu_time = Duration::try_from(clock_gettime(ClockId::ThreadCPUTime))?;
        anyhow::Ok([began.elapsed(), cpu_time].map(|time| time.as_secs_f64()))
    };
    // Pinned as the generator's client is.
    let is_free = |core: &CoreId| !engine.report().shard_cpus.contains(&Some(core.id));
    let core = core_affinity::get_core_ids().unwrap_or_default().into_iter().find(is_free);
    let client = || {
        core.map(core_affinity::set_for_current);
        send_all.wait()
    };
    let seconds =
        std::thread::scope(|scope| scope.spawn(client).join()).ok().context("a panic")??;
    engine.close().wait()?;
    Ok(seconds.map(|seconds| RECORDS as f64 / seconds / 1e6))
}

fn generator(parent: &str, partitions: u32) -> Result<Figures> {
    let dir = tempfile::tempdir_in(parent)?;
    let options = format!(
        "write --record-size 100 --records {RECORDS} --partitions {partitions} --clients 1"
    );
    let output = Command::new(env!("CARGO_BIN_EXE_uringlog-loadgen"))
        .args(options.split(' ').chain(["--no-baseline", "--json", "-", "--dir"]))
        .arg(dir.path())
        .output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let report: Value = serde_json::from_slice(&output.stdout)?;
    let rate =
        |time: &str| report[time].as_f64().map(|it| RECORDS as f64 / it / 1e6).context("no time");
    Ok([rate("seconds")?, rate("client_cpu_seconds")?])
}

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1).filter(|argument| argument != "--bench");
    let rounds: usize = arguments.next().map_or(Ok(7), |rounds| rounds.parse())?;
    let parent = arguments.next().unwrap_or("/var/tmp".into());
    for partitions in [1, 4] {
        let mut rates = [Vec::new(), Vec::new()];
        for round in 0..rounds.max(1) {
            for side in [round % 2, 1 - round % 2] {
                rates[side].push([plain_loop, generator][side](&parent, partitions)?);
                rustix::fs::sync();
            }
        }
        for (figure, name) in FIGURES.iter().enumerate() {
            let [(plain, plain_text), (ours, our_text)] = rates.each_ref().map(|rounds| {
                let mut rates = Vec::from_iter(rounds.iter().map(|round| round[figure]));
                rates.sort_by(f64::total_cmp);
                let (median, least, most) =
                    (rates[rates.len() / 2], rates[0], rates[rates.len() - 1]);
                (median, format!("{median:.2} ({least:.2} to {most:.2})"))
            });
            let ratio = ours / plain;
            println!(
                "--partitions {partitions}: {ratio:.2}x; plain {plain_text}, generator {our_text} {name}"
            );
        }
    }
    Ok(())
}
