//! What both random simulations do to the record indexes, and to the choice of write mode.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use fastrand::Rng;

use super::seeds::pick;
use super::world::{DATA_DIR, World};
use crate::partition::write_load::BulkThreshold;
use crate::{EngineConfig, Mapping, WriteMode};

/// A configuration in which small logs get record indexes, and small loads can be bulk.
pub fn random_config(rng: &mut Rng) -> EngineConfig {
    let mut config = EngineConfig::default()
        .mapping(pick(rng, &[Mapping::Off, Mapping::Indexes, Mapping::Indexes, Mapping::All]));
    config.least_overread = 0;
    config.bulk_threshold =
        BulkThreshold { bytes_per_second: 50_000, burst: pick(rng, &[1, 8_000]) };
    match pick(rng, &[None, None, Some(WriteMode::Direct), Some(WriteMode::Buffered)]) {
        Some(mode) => config.write_mode(mode),
        None => config,
    }
}

/// The record indexes that a directory has had.
#[derive(Default)]
pub struct OldIndexes(BTreeMap<PathBuf, Vec<Vec<u8>>>);

impl OldIndexes {
    /// While no engine runs, makes some record indexes stale, damaged or missing.
    pub fn tamper(&mut self, world: &World, rng: &mut Rng) {
        let mut machine = world.machine();
        for dir in machine.list(Path::new(DATA_DIR)).into_iter().flatten() {
            let dir = Path::new(DATA_DIR).join(dir.name);
            let files = machine.list(&dir).into_iter().flatten().map(|file| dir.join(file.name));
            for path in files.filter(|path| path.extension().is_some_and(|it| it == "recordindex"))
            {
                let contents = machine.contents(&path);
                self.0.entry(path).or_default().extend(contents);
            }
        }
        for (path, versions) in &self.0 {
            let mut bytes = versions[rng.usize(..versions.len())].clone();
            let at = rng.usize(..=bytes.len());
            match rng.u8(..8) {
                _ if machine.contents(&path.with_extension("log")).is_none() => continue,
                0 => bytes.truncate(at),
                1 => bytes.iter_mut().skip(at).take(1).for_each(|byte| *byte ^= 1 << rng.u8(..8)),
                2..5 => {}
                _ => continue,
            }
            machine.tamper(path, Some(bytes).filter(|_| rng.u8(..8) > 0));
        }
    }
}
