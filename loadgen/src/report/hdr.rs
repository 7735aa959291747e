//! HdrHistogram's percentile table, in the units that its tools assume.

use std::io::Write;

use anyhow::Result;

use super::Measurement;
use crate::files::SIGNATURE;

const NANOS_PER_MILLISECOND: f64 = 1e6;
/// Rows for each halving of the distance to 100%, as HdrHistogram prints by default.
const ROWS_PER_HALVING: u32 = 5;

/// The `.hgrm` table. It has six decimals, not the usual three, since reads take microseconds.
pub fn percentile_table(measurement: &Measurement) -> Result<Vec<u8>> {
    let latencies = &measurement.latencies;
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
    writeln!(out, "#[{SIGNATURE}: {}, in milliseconds]", measurement.figures.name)?;
    Ok(out)
}
