//! How much later a reader in another process gets a record than one in the writer's, after a lull.
//!
//! ```sh
//! cargo bench --bench sidecar
//! ```

use std::io::{BufRead, BufReader};
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, SystemTime};
use std::{env, thread};

use uringlog::{Engine, EngineConfig, Record, Seek, TopicConfig, Wait};

const SAMPLES: usize = 15;
const LULL: Duration = Duration::from_secs(1);
const MOST_ADDED_MICROS: u64 = 1000;
/// Set in the child, to the data directory.
const FOLLOW: &str = "URINGLOG_BENCH_FOLLOW";

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

fn now_micros() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64
}

/// Gives `each` the time from the start of each append to its delivery.
fn follow(engine: &Engine, topic: &str, mut each: impl FnMut(u64)) -> Result<()> {
    let mut reader = engine.topic(topic)?.partition(0)?.reader(Seek::Earliest).wait()?;
    while reader.position() < SAMPLES as u64 {
        for record in reader.next_or_wait().wait()?.records() {
            each(now_micros() - u64::from_be_bytes(record.value().unwrap_or_default().try_into()?));
        }
    }
    Ok(())
}

fn main() -> Result<ExitCode> {
    if let Some(dir) = env::var_os(FOLLOW) {
        let engine = Engine::open_read_only(dir, EngineConfig::default().acknowledged_only(true))?;
        return follow(&engine, "outside", |it| println!("{it}")).map(|()| ExitCode::SUCCESS);
    }
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let engine = Engine::open(dir.path(), EngineConfig::default())?;
    let create = |name| engine.create_topic(name, TopicConfig::default()).wait();
    let topics = [create("inside")?, create("outside")?];
    let mut child =
        Command::new(env::current_exe()?).env(FOLLOW, dir.path()).stdout(Stdio::piped()).spawn()?;

    let mut inside = Vec::new();
    thread::scope(|scope| -> Result<()> {
        let reading = scope.spawn(|| follow(&engine, "inside", |micros| inside.push(micros)));
        for topic in topics.iter().cycle().take(2 * SAMPLES) {
            thread::sleep(LULL);
            topic.append(Record::new(&now_micros().to_be_bytes())).wait()?;
        }
        reading.join().map_err(|_| "the reader panicked")?
    })?;
    let lines = BufReader::new(child.stdout.take().ok_or("the child has no output")?).lines();
    let outside = lines.map(|line| Ok(line?.parse()?)).collect::<Result<Vec<u64>>>()?;
    if !child.wait()?.success() {
        return Err("the sidecar failed".into());
    }

    println!("| Reader | Median µs | min–max |\n|---|---:|---:|");
    let readers = [("In the writer's process", inside), ("In another", outside)];
    let [inside, outside] = readers.map(|(reader, mut micros)| {
        micros.sort_unstable();
        println!("| {reader} | {} | {}–{} |", micros[SAMPLES / 2], micros[0], micros[SAMPLES - 1]);
        micros[SAMPLES / 2]
    });
    Ok(if outside < inside + MOST_ADDED_MICROS { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
