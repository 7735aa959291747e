//! Kafka's own log class, through the Java program in `kafka/`.

use std::process::Command;

use anyhow::{Result, bail};

use crate::in_repository;
use crate::job::{Job, Shape, Work};

pub fn command(job: &Job) -> Result<Command> {
    let arguments = match job.work {
        Work::Write { shape: Shape { records, batch, .. }, threads } => {
            format!("write records={records} batch={batch} threads={threads}")
        }
        Work::Durable { writers, seconds, .. } => {
            format!("durable writers={writers} seconds={seconds}")
        }
        Work::Load { shape: Shape { records, batch, .. } } => {
            format!("load records={records} batch={batch}")
        }
        Work::Seek { shape, seconds } => {
            format!("seek records={} seconds={seconds}", shape.records)
        }
        Work::SeekTime { shape, seconds } => {
            format!("seek-time records={} seconds={seconds}", shape.records)
        }
        Work::Replay { shape, .. } => format!("replay records={}", shape.records),
        Work::FreshSeek { shape: Shape { records, batch, .. }, seconds, .. } => {
            format!("fresh-seek records={records} batch={batch} seconds={seconds}")
        }
        Work::FreshReplay { shape: Shape { records, batch, .. }, .. } => {
            format!("fresh-replay records={records} batch={batch}")
        }
        work => bail!("kafka cannot do {work:?}"),
    };
    let mut command = Command::new("java");
    command
        .args(["-Xms2g", "-Xmx2g", "-jar"])
        .arg(in_repository("benches/peers/kafka/target/peer.jar"))
        .args(arguments.split(' '))
        .arg(format!("dir={}", job.dir.display()))
        .arg(format!("partitions={}", job.partitions))
        .arg(format!("value_len={}", job.value_len));
    Ok(command)
}
