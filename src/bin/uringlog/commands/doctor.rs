//! `doctor`: tries the host out, in a scratch directory that it removes.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Context, Result, bail};
use bytesize::ByteSize;
use rustix::process::{Resource, getrlimit};
use uringlog::{Backend, Engine, Fallback, Record, TopicConfig, Wait, WriteMode};

use crate::cli::StoreArgs;
use crate::failure::is_wrong_call;
use crate::signals::Interruption;
use crate::terminal::say_table;

const MOST_SYNCS: usize = 500;
const LONGEST_TRIAL: Duration = Duration::from_secs(2);
const SLOW_SYNC: Duration = Duration::from_millis(10);
const FEW_DESCRIPTORS: u64 = 1024;
/// A new segment reserves up to 64 MiB, and compaction copies one of up to 1 GiB.
const LITTLE_SPACE: u64 = 2 << 30;

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Fine,
    Warning,
    Unfit,
}

type Check = (&'static str, Verdict, String);

fn warn_if(is_poor: bool, name: &'static str, fact: String, advice: &str) -> Check {
    if is_poor {
        (name, Verdict::Warning, format!("{fact}; {advice}"))
    } else {
        (name, Verdict::Fine, fact)
    }
}

/// The type and options of the last mount over `dir`.
fn mount_of(dir: &Path) -> Option<(String, String)> {
    let mounts = fs::read_to_string("/proc/self/mounts").ok()?;
    let mounts = mounts.lines().filter_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
        [_, at, kind, options, ..] if dir.starts_with(at.replace("\\040", " ")) => {
            Some((at.len(), kind, options))
        }
        _ => None,
    });
    mounts.max_by_key(|(depth, ..)| *depth).map(|(_, kind, options)| (kind.into(), options.into()))
}

fn check_file_system(dir: &Path) -> Check {
    let (kind, options) = mount_of(dir).unwrap_or(("unknown".into(), String::new()));
    let ignores_flushes = options
        .split(',')
        .any(|it| ["nobarrier", "barrier=0", "volatile", "fsync=volatile"].contains(&it));
    let (verdict, remark) = match kind.as_str() {
        "tmpfs" | "ramfs" => (Verdict::Unfit, "; it is in memory, so nothing survives a power cut"),
        _ if ignores_flushes => {
            (Verdict::Unfit, "; it is mounted so that syncs do not reach the disk")
        }
        "ext4" | "xfs" => (Verdict::Fine, ""),
        _ => (Verdict::Warning, "; power cuts are tested only on ext4 and XFS"),
    };
    ("file system", verdict, format!("{kind} at {}{remark}", dir.display()))
}

fn check_limits(dir: &Path) -> Result<[Check; 2]> {
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let space = rustix::fs::statvfs(dir).map(|it| it.f_bavail.saturating_mul(it.f_frsize))?;
    Ok([
        warn_if(
            descriptors < FEW_DESCRIPTORS,
            "limits",
            format!("{descriptors} open files"),
            "partitions will take turns, so raise ulimit -n",
        ),
        warn_if(
            space < LITTLE_SPACE,
            "free space",
            ByteSize(space).to_string(),
            "compaction needs room for a segment",
        ),
    ])
}

fn try_engine(store: &StoreArgs, dir: &Path) -> Result<[Check; 3]> {
    let interruption = Interruption::watch()?;
    let scratch = tempfile::Builder::new()
        .prefix(".uringlog-doctor")
        .tempdir_in(dir)
        .context("cannot create a directory")?;
    let engine = Engine::open(&scratch, store.config.clone())?;
    let (topic, start) =
        (engine.create_topic("trial", TopicConfig::default()).wait()?, Instant::now());
    for _ in
        (0..MOST_SYNCS).take_while(|_| start.elapsed() < LONGEST_TRIAL && !interruption.has_come())
    {
        topic.append(Record::new(&[1; 100])).wait()?;
    }
    let (report, latency) = (engine.report().clone(), engine.stats().append_latency);
    engine.close().wait()?;
    let why = |is_about: fn(&&Fallback) -> bool| {
        report.fallbacks.iter().find(is_about).map_or("not asked for".into(), Fallback::to_string)
    };
    let [median, p99] = [50.0, 99.0].map(|percent| latency.percentile(percent));
    let timing =
        format!("median {median:.0?}, p99 {p99:.0?}, over {} synced appends", latency.count());
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    Ok([
        warn_if(
            report.backend != Backend::Uring,
            "io_uring",
            format!("the back end is {}, on Linux {release}", report.backend),
            &why(|it| matches!(it, Fallback::Backend { .. })),
        ),
        warn_if(
            report.write_mode != WriteMode::Direct,
            "direct I/O",
            format!("writes are {}", report.write_mode),
            &why(|it| matches!(it, Fallback::WriteMode { .. })),
        ),
        warn_if(median > SLOW_SYNC, "sync latency", timing, "keep many appends in flight"),
    ])
}

pub fn run(store: &StoreArgs) -> Result<()> {
    let wanted = env::current_dir()?.join(store.dir.clone().unwrap_or_default());
    let dir: PathBuf = wanted
        .ancestors()
        .find_map(|it| it.canonicalize().ok())
        .context("no part of the path exists")?;
    let mut checks = match try_engine(store, &dir) {
        Ok(checks) => checks.into(),
        Err(error) if is_wrong_call(&error) => return Err(error),
        Err(error) => vec![("engine", Verdict::Unfit, format!("{error:#}"))],
    };
    checks.push(check_file_system(&dir));
    checks.extend(check_limits(&dir)?);
    let is_unfit = checks.iter().any(|(_, verdict, _)| *verdict == Verdict::Unfit);
    let word = |verdict| ["ok", "warning", "unfit"][verdict as usize].to_owned();
    let said = say_table(
        checks.into_iter().map(|(name, verdict, detail)| [word(verdict), name.into(), detail]),
    );
    if is_unfit {
        bail!("{} cannot keep a durable log", dir.display());
    }
    said
}
