//! `produce`. One thread reads, this one parses and sends, and a third waits for acknowledgements.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::sync::mpsc::{self, Receiver};
use std::{fmt, thread};

use anyhow::{Context, Result, anyhow, bail};
use futures_channel::oneshot;
use futures_lite::future::or;
use futures_util::{FutureExt, StreamExt};
use uringlog::{Engine, Topic, TopicConfig, Wait};

use super::batches::{Batcher, Pending, Sent, setting};
use crate::cli::{Encoding, Format, ProduceArgs, StoreArgs};
use crate::excerpt::path_excerpt;
use crate::failure::{Quiet, is_closed_pipe, suggestion};
use crate::input::{self, lines};
use crate::signals::Interruption;
use crate::terminal::{counted, note};
use crate::{progress, reserved, store, threads, units};

/// Of input, that may be waiting to become durable.
const BLOCKS_IN_FLIGHT: usize = 64;

struct Input {
    bytes: Box<dyn Read + Send>,
    len: Option<u64>,
    is_typed: bool,
}

fn open_input(args: &ProduceArgs) -> Result<Input> {
    let Some(path) = args.file.as_ref().filter(|path| path.as_os_str() != "-") else {
        return Ok(Input {
            bytes: Box::new(io::stdin()),
            len: None,
            is_typed: io::stdin().is_terminal(),
        });
    };
    let file = File::open(path).with_context(|| format!("cannot open {}", path_excerpt(path)))?;
    let metadata = file.metadata()?;
    if metadata.is_dir() {
        bail!("{} is a directory; the data directory goes after --dir", path.display());
    }
    Ok(Input {
        len: metadata.is_file().then_some(metadata.len()),
        bytes: Box::new(file),
        is_typed: false,
    })
}

fn topic_or_create(engine: &Engine, args: &ProduceArgs) -> Result<Topic> {
    if let Ok(topic) = engine.topic(&args.topic) {
        return Ok(topic);
    }
    reserved::check_new_name(&args.topic)?;
    let hint = suggestion(&args.topic, store::topic_names(engine));
    let partitions = args.partition.map_or(1, |highest| highest.saturating_add(1));
    let topic =
        engine.create_topic(&args.topic, TopicConfig::default().partitions(partitions)).wait()?;
    if !hint.is_empty() {
        note(format_args!("warning: created the topic {:?}{hint}", args.topic));
    }
    Ok(topic)
}

pub fn run(store: &StoreArgs, args: &ProduceArgs) -> Result<()> {
    // Asked before opening too, so that a refusal leaves no new directory behind.
    if !store.dir()?.exists() {
        reserved::check_new_name(&args.topic)?;
    }
    let (input, interruption) = (open_input(args)?, Interruption::watch()?);
    store.create(|engine| {
        let topic = topic_or_create(engine, args)?;
        let (sent, to_confirm) = mpsc::sync_channel(BLOCKS_IN_FLIGHT);
        let batcher = Batcher::new(&topic, args.partition, args.compression, sent)?;
        let (keep_going, given_up) = oneshot::channel();
        let mut feed =
            Feed { args, batcher, lines_read: 0, oldest: None, retention_ms: retention_ms(&topic) };
        let (fed, tally) = thread::scope(|scope| {
            let confirming = thread::Builder::new()
                .spawn_scoped(scope, || confirm(to_confirm, args.print_offsets, keep_going))
                .map_err(threads::cannot_start)?;
            let fed = feed.run(input, &interruption, given_up);
            drop(feed);
            anyhow::Ok((fed, confirming.join().expect("confirming does not panic")))
        })?;
        let stored = tally.to_string();
        match (tally.lost, fed, tally.unprinted) {
            (Some(error), ..) => Err(anyhow!("{error}; {stored}")),
            (None, Err(error), _) => Err(anyhow!("{error:#}; {stored}")),
            (None, Ok(true), None) => Ok(()),
            (None, Ok(false), None) => Err(anyhow!("interrupted; {stored}")),
            // Exit 0 would say that all the input is durable.
            (None, Ok(false), Some(error)) if is_closed_pipe(&error) => Err(Quiet.into()),
            (None, Ok(_), Some(error)) => Err(error.context(
                counted(tally.stored, "record") + " stored, but not all their offsets printed",
            )),
        }
    })
}

/// If the records' own timestamps count towards it.
fn retention_ms(topic: &Topic) -> Option<u64> {
    let applies = setting(topic, "cleanup.policy").contains("delete")
        && setting(topic, "message.timestamp.type") == "CreateTime";
    setting(topic, "retention.ms").parse().ok().filter(|_| applies)
}

struct Feed<'a> {
    args: &'a ProduceArgs,
    batcher: Batcher,
    lines_read: u64,
    /// Of the timestamps given in this block.
    oldest: Option<i64>,
    /// Until it has been warned of.
    retention_ms: Option<u64>,
}

impl Feed<'_> {
    /// Says whether it got to the end of the input.
    fn run(
        &mut self,
        input: Input,
        interruption: &Interruption,
        mut given_up: oneshot::Receiver<()>,
    ) -> Result<bool> {
        // What one byte of a record can take: an escape in JSON, or its share of base64.
        let spread = match (self.args.format.format, self.args.format.encoding) {
            (Format::Json, _) => 6,
            (Format::Lines, Encoding::Base64) => 2,
            (Format::Lines, Encoding::Utf8) => 1,
        };
        let is_alone = !input.is_typed && (!self.args.print_offsets || progress::stdout_is_file());
        let meter = progress::meter("bytes", input.len, is_alone);
        let mut blocks =
            lines::read_blocks(input.bytes, spread * self.batcher.largest_record + 4096)?;
        loop {
            let next = or((&mut given_up).map(|_| None), blocks.next().map(Some));
            let Some(block) = interruption.unless_interrupted(next).flatten() else {
                return Ok(false);
            };
            let Some(block) = block else { return Ok(true) };
            let block = block.with_context(|| format!("line {}", self.lines_read + 1))?;
            if block == "\u{feff}".as_bytes() {
                continue;
            }
            let mut pending = Pending::default();
            let added = lines::split(&block).try_for_each(|line| self.add(&mut pending, line));
            self.batcher
                .send(&mut pending)
                .and(added.with_context(|| format!("line {}", self.lines_read)))?;
            if let Some(oldest) = self.oldest.take() {
                meter.suspend(|| self.warn_if_expired(oldest));
            }
            meter.inc(block.len() as u64);
        }
    }

    fn warn_if_expired(&mut self, oldest: i64) {
        if let Some(ms) =
            self.retention_ms.take_if(|ms| oldest < units::now().saturating_sub_unsigned(*ms))
        {
            let cure = format!("uringlog topic alter {} --config retention.ms=-1", self.args.topic);
            note(format_args!(
                "warning: some timestamps are older than retention.ms={ms}, so retention will delete those records; to keep them, run `{cure}`"
            ));
        }
    }

    fn add<'line>(&mut self, pending: &mut Pending<'line>, line: &'line [u8]) -> Result<()> {
        self.lines_read += 1;
        let Some(record) = input::parse(line, self.lines_read == 1, &self.args.format)? else {
            return Ok(());
        };
        self.oldest = self.oldest.into_iter().chain(record.timestamp.filter(|&it| it >= 0)).min();
        self.batcher.add(pending, record)
    }
}

#[derive(Default)]
struct Tally {
    stored: u64,
    /// How many of those come before the first that is not stored.
    unbroken: u64,
    is_broken: bool,
    lost: Option<uringlog::Error>,
    unprinted: Option<anyhow::Error>,
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.unbroken == 1 { "was" } else { "were" };
        write!(f, "{} {verb} stored before it", counted(self.unbroken, "record"))?;
        match self.stored - self.unbroken {
            0 => Ok(()),
            later => write!(f, ", and {later} of the later ones in other batches"),
        }
    }
}

/// Drops `keep_going` at the first failure, and still counts all that was sent.
fn confirm(sent: Receiver<Sent>, prints: bool, keep_going: oneshot::Sender<()>) -> Tally {
    let (mut tally, mut keep_going, mut text) = (Tally::default(), Some(keep_going), Vec::new());
    for Sent { acks, order } in sent {
        let mut places = Vec::new();
        for ack in acks {
            match ack.wait() {
                Ok(at) => {
                    tally.stored += u64::from(at.count);
                    places.extend(tally.lost.is_none().then_some((at.partition, at.offset)));
                }
                Err(error) => tally.lost = tally.lost.or(Some(error)),
            }
        }
        // The nth line printed is always about the nth record.
        let placed =
            order.iter().take_while(|&&batch| !tally.is_broken && batch < places.len()).count();
        tally.unbroken += placed as u64;
        tally.is_broken |= placed < order.len();
        if prints && keep_going.is_some() {
            let printed = print_offsets(&mut text, places, &order[..placed]);
            tally.unprinted = printed.err().map(Into::into);
        }
        keep_going.take_if(|_| tally.lost.is_some() || tally.unprinted.is_some());
    }
    tally
}

fn print_offsets(
    text: &mut Vec<u8>,
    mut places: Vec<(u32, u64)>,
    order: &[usize],
) -> io::Result<()> {
    text.clear();
    for &batch in order {
        let (partition, offset) = &mut places[batch];
        writeln!(text, "{partition} {offset}")?;
        *offset += 1;
    }
    io::stdout().write_all(text)
}
