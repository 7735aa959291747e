//! HdrHistogram's two text formats, in the units that its tools assume.

use std::io::Write;

use anyhow::{Result, anyhow};
use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};

use super::{Measurement, SIGNATURE};

const NANOS_PER_MILLISECOND: f64 = 1e6;
/// Rows for each halving of the distance to 100%, as HdrHistogram prints by default.
const ROWS_PER_HALVING: u32 = 5;

/// The `.hgrm` table. It has six decimals, not the usual three, since reads take microseconds.
pub fn percentile_table(measurement: &Measurement) -> Result<Vec<u8>> {
    let latencies = &measurement.tally.latencies;
    let mut out = Vec::new();
    writeln!(
        out,
        "{:>12} {:>14} {:>10} {:>14}\n",
        "Value", "Percentile", "TotalCount", "1/(1-Percentile)"
    )?;
    let mut total = 0;
    for row in latencies.iter_quantiles(ROWS_PER_HALVING) {
        total += row.count_since_last_iteration();
        let value = row.value_iterated_to() as f64 / NANOS_PER_MILLISECOND;
        let quantile = row.quantile_iterated_to();
        write!(out, "{value:12.6} {quantile:14.12} {total:10}")?;
        if quantile < 1.0 {
            write!(out, " {:14.2}", 1.0 / (1.0 - quantile))?;
        }
        writeln!(out)?;
    }
    let [mean, deviation, max] = [latencies.mean(), latencies.stdev(), latencies.max() as f64]
        .map(|nanos| nanos / NANOS_PER_MILLISECOND);
    let buckets = latencies.buckets();
    let sub_buckets = 2 * latencies.distinct_values() / (usize::from(buckets) + 1);
    writeln!(out, "#[Mean    = {mean:12.6}, StdDeviation   = {deviation:12.6}]")?;
    writeln!(out, "#[Max     = {max:12.6}, Total count    = {total:12}]")?;
    writeln!(out, "#[Buckets = {buckets:12}, SubBuckets     = {sub_buckets:12}]")?;
    writeln!(out, "#[{SIGNATURE}: {}, in milliseconds]", measurement.name)?;
    Ok(out)
}

/// The `.hlog`. The headline is untagged, since that is what the tools read unless told otherwise.
pub fn interval_log(measurements: &[Measurement]) -> Result<Vec<u8>> {
    let headline = &measurements[0];
    let mut out = Vec::new();
    let mut serializer = V2DeflateSerializer::new();
    let mut log = IntervalLogWriterBuilder::new()
        .add_comment(&format!("[{SIGNATURE}: nanoseconds; untagged lines are {}]", headline.name))
        .with_start_time(headline.began)
        .with_base_time(headline.began)
        .with_max_value_divisor(NANOS_PER_MILLISECOND)
        .begin_log_with(&mut out, &mut serializer)?;

    for (position, measurement) in measurements.iter().enumerate() {
        let tag = Tag::new(&measurement.name).filter(|_| position > 0);
        let began = measurement.began.duration_since(headline.began).unwrap_or_default();
        for interval in measurement.tally.intervals() {
            let (number, latencies) = interval?;
            let start = measurement.interval.mul_f64(number as f64);
            let length = measurement.interval.min(measurement.duration.saturating_sub(start));
            log.write_histogram(&latencies, began + start, length, tag)
                .map_err(|error| anyhow!("cannot encode an interval: {error}"))?;
        }
    }
    Ok(out)
}
