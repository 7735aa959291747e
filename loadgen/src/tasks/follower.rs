//! A follower: this program again, in another process, tailing the directory through a read-only engine.
//!
//! The two talk in lines of JSON. The parent sends a [`Setup`], then its clock, then where the writing
//! ended. The follower checks the records itself, and sends [`Message`]s.

use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail};
use futures_util::future::try_join_all;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uringlog::{Engine, EngineConfig, Wait};

use super::{Lane, Tailer, Writers};
use crate::data::{Checker, Deletions, End, Recipe, TOPIC};
use crate::failure;
use crate::harness::{Clock, Context, Metric, Recorder, Sample, Task};

const REPORT_PERIOD: Duration = Duration::from_millis(100);
/// Until the writer has noticed a follower, that follower trails by a second.
const WRITER_NOTICES_WITHIN: Duration = Duration::from_millis(150);

#[derive(Deserialize, Serialize)]
pub struct Setup {
    pub backend: String,
    pub recipe: Recipe,
    pub deletions: Deletions,
    pub first_offsets: Vec<u64>,
}

#[derive(Deserialize, Serialize)]
enum Message {
    Ready,
    Sample(Sample),
    Done,
    Failed(String),
}

fn send(mut pipe: impl Write, message: &impl Serialize) -> Result<()> {
    pipe.write_all((serde_json::to_string(message)? + "\n").as_bytes())?;
    Ok(pipe.flush()?)
}

fn receive<T: DeserializeOwned>(mut pipe: impl BufRead) -> Result<T> {
    let mut line = String::new();
    pipe.read_line(&mut line)?;
    serde_json::from_str(&line).map_err(|_| anyhow!("the other process ended early"))
}

/// The parent's handle.
pub struct Follower {
    input: ChildStdin,
    output: Output,
}

struct Output {
    child: Child,
    lines: BufReader<ChildStdout>,
}

impl Output {
    fn next(&mut self) -> Result<Message> {
        match receive(&mut self.lines).context("a follower")? {
            Message::Failed(error) => bail!("a follower: {error}"),
            message => Ok(message),
        }
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        let _has_usually_exited = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Follower {
    /// Returns once the follower waits for records. Call this before the producers start.
    pub fn start(dir: &Path, setup: &Setup) -> Result<Self> {
        let mut command = Command::new("/proc/self/exe");
        command.args(["follow", "--dir"]).arg(dir).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().context("cannot start a follower")?;
        let (input, lines) = child.stdin.take().zip(child.stdout.take()).context("no pipes")?;
        let mut output = Output { child, lines: BufReader::new(lines) };
        send(&input, setup)?;
        output.next()?;
        Ok(Self { input, output })
    }

    /// One task tells the follower what it needs to know, and the other records what it reports.
    pub fn into_tasks(self, lanes: Arc<[Arc<Lane>]>, mut writers: Writers) -> [Task<()>; 2] {
        let Self { input, mut output } = self;
        // If the follower has gone, the listener has the reason.
        let tell = Task::new(0, async move |context| {
            let _ = send(&input, &(context.clock, context.measure_from));
            writers.finished().await;
            let _ = send(&input, &Vec::from_iter(lanes.iter().map(|lane| lane.end())));
            Ok(())
        });
        let listen = Task::new(0, async move |context| {
            while let Message::Sample(sample) = output.next()? {
                context.recorder.update(Metric::Follower, |total| total.add(&sample));
            }
            Ok(())
        });
        [tell, listen.blocking(true)]
    }
}

/// The follower's whole life.
pub fn follow(dir: &Path) -> Result<()> {
    let outcome = tail_until_told(dir);
    let message =
        outcome.map_or_else(|error| Message::Failed(failure::describe(&error)), |()| Message::Done);
    // A parent that was killed needs no word.
    let _ = send(io::stdout(), &message);
    Ok(())
}

fn tail_until_told(dir: &Path) -> Result<()> {
    let Setup { backend, recipe, deletions, first_offsets } = receive(io::stdin().lock())?;
    let config = EngineConfig::default().acknowledged_only(true).shards(1).pin(false);
    let engine = Engine::open_read_only(dir, config.set("backend", &backend)?)?;
    let mut tailers = Vec::new();
    for (partition, from) in engine.topic(TOPIC)?.partitions().iter().zip(first_offsets) {
        tailers.push(Tailer::open(partition, from, Checker::new(recipe), deletions).wait()?);
    }
    thread::sleep(WRITER_NOTICES_WITHIN);
    send(io::stdout(), &Message::Ready)?;

    let (clock, measure_from): (Clock, u64) = receive(io::stdin().lock())?;
    let (ends, (writing, writers)) = (Arc::new(OnceLock::<Vec<End>>::new()), Writers::start());
    let told = Arc::clone(&ends);
    thread::Builder::new().spawn(move || {
        // If the parent has died, no ends come, and the tailers fail.
        told.get_or_init(|| receive(io::stdin().lock()).unwrap_or_default());
        drop(writing);
    })?;

    let recorder = Arc::<Recorder>::default();
    let context = Context::new(clock, measure_from, Arc::clone(&recorder));
    let (tailing, ended) = mpsc::channel::<()>();
    let reporter = thread::Builder::new().spawn(move || report(&recorder, &ended))?;
    let run = |(index, tailer): (usize, Tailer)| {
        let ends = &ends;
        let end = move || ends.wait().get(index).copied().unwrap_or_default();
        tailer.run(&context, Metric::Follower, writers.clone(), end)
    };
    let tailed = try_join_all(tailers.into_iter().enumerate().map(run)).wait();
    drop(tailing);
    let reported = reporter.join().map_err(|_| anyhow!("its reporting thread panicked"))?;
    tailed.and(reported)
}

fn report(recorder: &Recorder, ended: &mpsc::Receiver<()>) -> Result<()> {
    let mut spare = Sample::default();
    loop {
        let is_over =
            ended.recv_timeout(REPORT_PERIOD) == Err(mpsc::RecvTimeoutError::Disconnected);
        let mut sample = Sample::default();
        recorder.drain(Metric::Follower, &mut spare, &mut sample);
        send(io::stdout(), &Message::Sample(sample))?;
        if is_over {
            return Ok(());
        }
    }
}
