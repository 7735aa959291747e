//! What runs when no command is given: a short look at writing, seeking and replaying.

use std::time::Duration;

use anyhow::Result;

use super::{Session, read, write};
use crate::cli::{Cache, Pattern, ReadArgs, WriteArgs, defaults};

const ONE_AT_A_TIME: &str = "write-one-by-one";
const DEFAULT_SIZE: u64 = 512 << 20;
const DEFAULT_STEP_DURATION: Duration = Duration::from_secs(1);
/// Keeps the default run short on a slow disk.
const LONGEST_DEFAULT_WRITE: Duration = Duration::from_secs(10);

pub fn row_names() -> Vec<String> {
    let reads = reads().map(|(pattern, cache)| read::name(pattern, cache));
    [write::NAME.into(), ONE_AT_A_TIME.into()].into_iter().chain(reads).collect()
}

fn reads() -> impl Iterator<Item = (Pattern, Cache)> {
    let patterns = [Pattern::Random, Pattern::Time, Pattern::Sequential];
    [Cache::Warm, Cache::Cold]
        .into_iter()
        .flat_map(move |cache| patterns.map(|pattern| (pattern, cache)))
}

impl Session<'_> {
    pub(super) fn tour(&mut self) -> Result<()> {
        let size = self.cli.tour.size;
        let duration = Some(self.cli.tour.duration.unwrap_or(DEFAULT_STEP_DURATION));
        let bulk = WriteArgs {
            // A write this short spans so few milliseconds that time seeks would hit few records.
            timestamp_step: Some(Duration::from_millis(1)),
            size: Some(size.unwrap_or(DEFAULT_SIZE)),
            duration: size.is_none().then_some(LONGEST_DEFAULT_WRITE),
            ..defaults()
        };
        self.write(write::NAME, &bulk)?;

        // The bulk write's latency is time spent in a full queue; this is that of a lone append.
        if self.may_go_on() {
            let lone =
                WriteArgs { producers: Some(1), in_flight: Some(1), size: None, duration, ..bulk };
            self.write(ONE_AT_A_TIME, &lone)?;
        }
        for (pattern, cache) in reads() {
            if self.may_go_on() {
                self.read(&ReadArgs { pattern, cache, duration, ..defaults() })?;
            }
        }
        Ok(())
    }
}
