//! Writers that wait for each record to be durable. A journal has one owner, so several writers
//! post their records to an actor, which commits all that its mailbox holds.

use std::iter::from_fn;
use std::thread;

use anyhow::{Result, anyhow};
use futures_channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use futures_channel::oneshot;
use futures_executor::block_on;
use futures_util::future::try_join;
use futures_util::{FutureExt, StreamExt};

use super::Runtime;
use super::journal::Journal;
use crate::drivers::phases::{
    WARM_UP, durable_in_tasks, durable_on_threads, expect_records, warmed,
};
use crate::drivers::writer::{Place, Writer};
use crate::job::Job;
use crate::measure::{Laps, Sample, Stopwatch};

type Request = (Place, oneshot::Sender<()>);

pub async fn run<R: Runtime>(
    journal: &mut Journal<R>,
    job: &Job,
    writers: usize,
    as_tasks: bool,
    seconds: f64,
) -> Result<Sample> {
    let mut writers = Writer::all(writers, job.partitions);
    let sample = match (&mut writers[..], as_tasks) {
        ([writer], true) => {
            alone(journal, job, writer, seconds * WARM_UP).await?;
            alone(journal, job, writer, seconds).await?
        }
        (writers, true) => tasks(journal, job, writers, seconds).await?,
        (_, false) => {
            let (mailbox, requests) = unbounded();
            let job = job.clone();
            let writing = thread::spawn(move || {
                let append = |writer: &mut Writer| block_on(post(&mailbox, writer.next_place()));
                let phase = |seconds| durable_on_threads(&job, &mut writers, seconds, append);
                (warmed(seconds, phase), writers)
            });
            serve(journal, requests).await?;
            let sample;
            (sample, writers) = writing.join().expect("a writer panicked");
            sample?
        }
    };
    expect_records(journal.records(), Writer::total(&writers))?;
    Ok(sample)
}

/// A single writer owns the journal, and needs no actor.
pub async fn alone<R: Runtime>(
    journal: &mut Journal<R>,
    job: &Job,
    writer: &mut Writer,
    seconds: f64,
) -> Result<Sample> {
    let (mut laps, stopwatch) = (Laps::lasting(seconds), Stopwatch::start());
    while laps.running() {
        journal.append_and_commit(&[writer.next_place()]).await?;
        laps.lap();
    }
    Ok(laps.latencies.into_sample(stopwatch.stop(), job.value_len))
}

/// The writers share the actor's thread, so each commit covers them all.
async fn tasks<R: Runtime>(
    journal: &mut Journal<R>,
    job: &Job,
    writers: &mut [Writer],
    seconds: f64,
) -> Result<Sample> {
    let (mailbox, requests) = unbounded();
    let writing = async move {
        let append = async |place| post(&mailbox, place).await;
        durable_in_tasks(job, writers, seconds * WARM_UP, append).await?;
        durable_in_tasks(job, writers, seconds, append).await
    };
    Ok(try_join(writing, serve(journal, requests)).await?.0)
}

async fn post(mailbox: &UnboundedSender<Request>, place: Place) -> Result<()> {
    let (reply, committed) = oneshot::channel();
    mailbox.unbounded_send((place, reply)).map_err(|_| anyhow!("the actor has stopped"))?;
    Ok(committed.await?)
}

/// Ends when the mailbox is dropped.
async fn serve<R: Runtime>(
    journal: &mut Journal<R>,
    mut requests: UnboundedReceiver<Request>,
) -> Result<()> {
    let mut group = Vec::new();
    while let Some(first) = requests.next().await {
        group.push(first);
        group.extend(from_fn(|| requests.next().now_or_never().flatten()));
        journal.append(group.iter().map(|(place, _)| *place)).await?;
        journal.commit().await?;
        for (_, reply) in group.drain(..) {
            reply.send(()).map_err(|()| anyhow!("a writer has stopped"))?;
        }
    }
    Ok(())
}
