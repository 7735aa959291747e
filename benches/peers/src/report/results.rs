//! Every sample of a run, as `results.json` holds them.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::spread::Spread;
use crate::job::{Subject, Work};
use crate::measure::{Figure, Sample};
use crate::plan::{Contender, Row};
use crate::settings::describe;

#[derive(Serialize, Deserialize)]
pub struct Results {
    pub host: String,
    pub scale: f64,
    /// Those that have finished.
    pub rounds: u32,
    pub rows: Vec<MeasuredRow>,
}

#[derive(Serialize, Deserialize)]
pub struct MeasuredRow {
    pub name: String,
    pub title: String,
    pub columns: Vec<Figure>,
    pub contenders: Vec<Measured>,
    pub absent: Vec<(Subject, String)>,
}

#[derive(Serialize, Deserialize)]
pub struct Measured {
    pub name: String,
    pub subject: Subject,
    pub settings: String,
    pub work: Work,
    pub samples: Vec<Sample>,
}

impl Measured {
    pub fn spread(&self, figure: Figure) -> Option<Spread> {
        Spread::of(self.samples.iter().filter_map(|sample| sample.figure(figure)))
    }

    pub fn median(&self, figure: Figure) -> Option<f64> {
        Some(self.spread(figure)?.median)
    }
}

impl Results {
    pub fn empty(rows: &[Row], scale: f64) -> Self {
        let contender = |Contender { name, job }: &Contender| Measured {
            name: name.clone(),
            subject: job.subject,
            settings: describe(&job.settings),
            work: job.work,
            samples: Vec::new(),
        };
        let row = |row: &Row| MeasuredRow {
            name: row.name.into(),
            title: row.title.into(),
            columns: row.columns.into(),
            contenders: row.contenders.iter().map(contender).collect(),
            absent: row.absent.iter().map(|&(peer, reason)| (peer, reason.into())).collect(),
        };
        Self { host: describe_host(), scale, rounds: 0, rows: rows.iter().map(row).collect() }
    }

    pub fn save(&self, dir: &Path) -> Result<()> {
        let (path, json) = (dir.join("results.json"), serde_json::to_string_pretty(self)?);
        fs::create_dir_all(dir)
            .and_then(|()| fs::write(&path, json + "\n"))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn load(path: &Path) -> Result<Self> {
        let failed = || format!("cannot load {}", path.display());
        serde_json::from_str(&fs::read_to_string(path).with_context(failed)?).with_context(failed)
    }
}

fn describe_host() -> String {
    let cpus = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let model = model.map_or("an unknown CPU", |(_, model)| model);
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let kernel = rustix::system::uname();
    format!("{cores} cores of {model}, Linux {}", kernel.release().to_string_lossy())
}
