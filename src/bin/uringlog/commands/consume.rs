//! `consume`.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_lite::future::or;
use futures_util::FutureExt;
use futures_util::future::select_all;
use indicatif::ProgressBar;
use uringlog::{Batch, Commit, Engine, Group, Isolation, Partition, Reader, Seek, Topic, Wait};

use crate::cli::{self, ConsumeArgs, StoreArgs};
use crate::output::Printer;
use crate::signals::{Interruption, output_closed};
use crate::terminal::note;
use crate::{progress, store};

const COMMIT_INTERVAL: Duration = Duration::from_secs(5);

struct Source {
    partition: Partition,
    reader: Reader,
    /// Where the log ended at the start.
    end: u64,
    /// The offset after the last record printed, and the last one committed.
    printed_to: u64,
    committed: Option<u64>,
}

struct Consumption {
    sources: Vec<Source>,
    group: Option<Group>,
    printer: Printer,
    records_left: u64,
    last_commit: Instant,
    meter: ProgressBar,
    interruption: Interruption,
}

pub fn run(store: &StoreArgs, args: &ConsumeArgs) -> Result<()> {
    let interruption = Interruption::watch()?;
    if args.group.is_some() {
        if args.follow {
            note("warning: --group takes the lock, so no writer can add records to follow");
        }
        return store
            .write_topic(&args.topic, |engine, topic| consume(engine, &topic, args, interruption));
    }
    let engine = store.read()?;
    consume(&engine, &store::topic(&engine, &args.topic)?, args, interruption)
}

fn open_source(partition: Partition, committed: Option<u64>, args: &ConsumeArgs) -> Result<Source> {
    let start = partition.offsets()?.start;
    let resumed =
        committed.map(|offset| if args.skip_deleted { offset.max(start) } else { offset });
    let asked = args
        .from_offset
        .map(Seek::Offset)
        .or(args.from_time.map(Seek::Timestamp))
        .or(args.last.map(Seek::Last))
        .or(args.from_end.then_some(Seek::Latest));
    let isolation = match args.isolation {
        cli::Isolation::Uncommitted => Isolation::Uncommitted,
        cli::Isolation::Committed => Isolation::Committed,
    };
    let reader =
        partition.reader(asked.or(resumed.map(Seek::Offset)).unwrap_or(Seek::Earliest)).wait()?;
    let reader = reader.skip_deleted(args.skip_deleted).isolation(isolation);
    Ok(Source {
        end: partition.offsets()?.end,
        printed_to: reader.position(),
        partition,
        reader,
        committed,
    })
}

fn consume(
    engine: &Engine,
    topic: &Topic,
    args: &ConsumeArgs,
    interruption: Interruption,
) -> Result<()> {
    let group = args.group.as_deref().map(|name| engine.group(name)).transpose()?;
    let commits = group.as_ref().map(|group| group.lag().wait()).transpose()?.unwrap_or_default();
    let sources = store::partitions(topic, args.partition)?.into_iter().map(|partition| {
        let commit =
            commits.iter().find(|it| it.topic == topic.name() && it.partition == partition.index());
        open_source(partition, commit.map(|it| it.offset), args)
    });
    let sources: Vec<_> = sources.collect::<Result<_>>()?;
    let records_left = args.count.unwrap_or(u64::MAX);
    let total =
        sources.iter().map(|it| it.end.saturating_sub(it.printed_to)).fold(0, u64::saturating_add);
    let meter = progress::meter(
        "records",
        (!args.follow).then_some(total.min(records_left)),
        progress::stdout_is_file(),
    );
    let (printer, last_commit) = (Printer::new(&args.format), Instant::now());
    let mut run =
        Consumption { sources, group, printer, records_left, last_commit, meter, interruption };
    let outcome = if args.follow { run.follow() } else { run.print_to_ends() };
    // What was read before any damage still counts.
    let committed = run.commit();
    outcome.and(committed)?;
    // Whoever waits for all the records must not take some of them for that.
    ensure!(args.follow || !run.interruption.has_come(), "interrupted");
    Ok(())
}

impl Consumption {
    fn is_done(&self) -> bool {
        self.records_left == 0 || self.interruption.has_come()
    }

    fn print(&mut self, at: usize, batch: &Batch) -> Result<()> {
        let (source, before) = (&mut self.sources[at], self.records_left);
        for record in batch.records().take(self.records_left.try_into().unwrap_or(usize::MAX)) {
            self.printer.print(&source.partition, &record)?;
            (source.printed_to, self.records_left) = (record.offset() + 1, self.records_left - 1);
        }
        self.meter.inc(before - self.records_left);
        if self.group.is_some() && self.last_commit.elapsed() >= COMMIT_INTERVAL {
            self.commit()?;
        }
        Ok(())
    }

    /// Says whether there was a batch.
    fn print_next(&mut self, at: usize) -> Result<bool> {
        let source = &mut self.sources[at];
        let Some(batch) = source.reader.next().wait()? else {
            // It may have passed over offsets that have no records.
            source.printed_to = source.reader.position();
            return Ok(false);
        };
        self.print(at, &batch).map(|()| true)
    }

    fn print_to_ends(&mut self) -> Result<()> {
        for at in 0..self.sources.len() {
            while !self.is_done()
                && self.sources[at].printed_to < self.sources[at].end
                && self.print_next(at)?
            {}
        }
        Ok(())
    }

    fn follow(&mut self) -> Result<()> {
        let mut closed = output_closed()?;
        self.print_to_ends()?;
        while !self.is_done() {
            self.commit()?;
            let waits =
                self.sources.iter_mut().map(|source| Box::pin(source.reader.next_or_wait()));
            let next = or(
                (&mut closed).map(|_| None),
                select_all(waits).map(|(batch, at, _)| Some((batch, at))),
            );
            let Some((batch, at)) = self.interruption.unless_interrupted(next).flatten() else {
                break;
            };
            self.print(at, &batch?)?;
            // Each gets a turn, up to where it ends now.
            for at in 0..self.sources.len() {
                if !self.is_done() && self.print_next(at)? {
                    self.sources[at].end = self.sources[at].partition.offsets()?.end;
                }
            }
            self.print_to_ends()?;
        }
        Ok(())
    }

    /// Only what has reached the output is committed.
    fn commit(&mut self) -> Result<()> {
        self.printer.flush()?;
        let Some(group) = &self.group else { return Ok(()) };
        let moved = self.sources.iter().filter(|it| it.committed != Some(it.printed_to));
        let commits: Vec<_> = moved
            .map(|it| Commit::new(it.partition.topic().name(), it.partition.index(), it.printed_to))
            .collect();
        group.commit(&commits).wait()?;
        self.sources.iter_mut().for_each(|source| source.committed = Some(source.printed_to));
        self.last_commit = Instant::now();
        Ok(())
    }
}
