//! HdrHistogram's interval log, written as the run goes. Its readers stop at the first line past the
//! end of their range, so lines must be in time order.

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow};
use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};

use super::Latencies;
use super::clock::monotonic;
use crate::files::{SIGNATURE, check_writable, unless_pipe_closed};

const NANOS_PER_MILLISECOND: f64 = 1e6;

pub struct IntervalLog {
    path: PathBuf,
    /// The row whose lines have no tag, since those are what the tools read unless told otherwise.
    headline: String,
    /// The file, and the monotonic time that its lines count from. The first interval creates it.
    open: Option<(File, u64)>,
}

impl IntervalLog {
    pub fn new(path: PathBuf, headline: String) -> Self {
        Self { path, headline, open: None }
    }

    /// Adds a line for each row. `time` is monotonic.
    pub(super) fn write<'a>(
        &mut self,
        time: Range<u64>,
        rows: impl Iterator<Item = (&'a str, &'a Latencies)>,
    ) -> Result<()> {
        let failed = || format!("cannot write {}", self.path.display());
        let mut builder = IntervalLogWriterBuilder::new();
        builder.with_max_value_divisor(NANOS_PER_MILLISECOND);
        let has_header = self.open.is_some();
        let (file, base) = match &mut self.open {
            Some(open) => open,
            none => {
                let began = SystemTime::now() - Duration::from_nanos(monotonic() - time.start);
                let headline = &self.headline;
                builder
                    .add_comment(&format!(
                        "[{SIGNATURE}: nanoseconds; untagged lines are {headline}]"
                    ))
                    .with_start_time(began)
                    .with_base_time(began);
                check_writable(&self.path, None)?;
                none.insert((File::create(&self.path).with_context(failed)?, time.start))
            }
        };
        let (mut lines, mut serializer) = (Vec::new(), V2DeflateSerializer::new());
        let mut log = builder.begin_log_with(&mut lines, &mut serializer)?;
        let [start, length] = [time.start - *base, time.end - time.start].map(Duration::from_nanos);
        for (name, latencies) in rows {
            let tag = Tag::new(name).filter(|_| name != self.headline);
            log.write_histogram(latencies, start, length, tag)
                .map_err(|error| anyhow!("cannot encode an interval: {error}"))?;
        }
        // Each use of the builder begins with comments, which belong only at the top of the file.
        let lines = lines.split_inclusive(|&byte| byte == b'\n');
        let lines = Vec::from_iter(lines.filter(|it| !has_header || it[0] != b'#')).concat();
        // One write, so that a kill leaves whole lines.
        unless_pipe_closed(file.write_all(&lines)).with_context(failed)
    }
}
