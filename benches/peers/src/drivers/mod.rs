//! How each subject does a job.

mod blocking;
mod commitlog;
#[cfg(feature = "commonware")]
mod commonware;
mod fio;
mod fjall;
mod kafka;
mod neighbour;
mod okaywal;
mod phases;
mod raft_engine;
mod schedule;
mod stored;
mod uringlog;
mod wal_db;
mod write_queue;
mod writer;

use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use crate::job::{Job, Subject};
use crate::measure::{Figure, Sample, resident};

/// Does the job in a fresh process.
pub fn run_in_child(job: &Job) -> Result<Sample> {
    let mut command = match job.subject {
        Subject::Fio => return fio::parse(&stdout_of(&mut fio::command(job)?)?),
        Subject::Kafka => kafka::command(job)?,
        _ => this_program_doing(job)?,
    };
    let stdout = stdout_of(&mut command)?;
    serde_json::from_str(stdout.lines().last().unwrap_or_default())
        .with_context(|| format!("{command:?} printed no sample:\n{stdout}"))
}

/// The child's side of [`run_in_child`].
pub fn run_here(job: &Job) -> Result<Sample> {
    let sample = match job.subject {
        Subject::Uringlog => uringlog::run(job),
        Subject::Commitlog => stored::run::<commitlog::Commitlog>(job),
        #[cfg(feature = "commonware")]
        Subject::Commonware => commonware::run(job),
        #[cfg(not(feature = "commonware"))]
        Subject::Commonware => bail!("this build lacks the feature `commonware`"),
        Subject::Fjall => blocking::run::<fjall::Fjall>(job),
        Subject::WalDb => blocking::run::<wal_db::WalDb>(job),
        Subject::Okaywal => stored::run::<okaywal::Okaywal>(job),
        Subject::RaftEngine => stored::run::<raft_engine::RaftEngine>(job),
        Subject::Kafka | Subject::Fio => bail!("{} is a program of its own", job.subject.name()),
    }?;
    Ok(sample.with(Figure::PeakMebibytes, resident::peak_mebibytes()?))
}

fn this_program_doing(job: &Job) -> Result<Command> {
    // This name still works if the program is rebuilt during a run.
    let mut command = Command::new("/proc/self/exe");
    command.arg("child").arg(serde_json::to_string(job)?);
    Ok(command)
}

fn stdout_of(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot start {command:?}"))?;
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} ended with {}:\n{stderr}{stdout}", output.status);
    Ok(stdout.into())
}
