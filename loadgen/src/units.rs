//! Sizes, durations and counts, as typed on the command line and as printed in reports.

use std::time::Duration;

use bytesize::ByteSize;

/// Keeps every sum of times far from overflowing 64-bit nanoseconds.
const LONGEST_DURATION: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

pub fn parse_size(text: &str) -> Result<u64, String> {
    match text.trim().parse() {
        Ok(ByteSize(bytes)) if bytes <= i64::MAX as u64 => Ok(bytes),
        Ok(_) => Err("too large".into()),
        Err(_) => Err("expected a size such as 1048576, 64KiB or 1GB".into()),
    }
}

pub fn parse_positive_size(text: &str) -> Result<u64, String> {
    match parse_size(text)? {
        0 => Err("must be at least one byte".into()),
        bytes => Ok(bytes),
    }
}

/// Both ends are included.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SizeRange {
    pub smallest: u64,
    pub largest: u64,
}

impl SizeRange {
    pub fn mean(self) -> u64 {
        self.smallest.midpoint(self.largest)
    }
}

pub fn parse_size_range(text: &str) -> Result<SizeRange, String> {
    let (smallest, largest) = text.split_once("..").unwrap_or((text, text));
    let largest = largest.strip_prefix('=').unwrap_or(largest);
    let parse = |size| {
        parse_positive_size(size).map_err(|error| format!("{error}; a range is written 100..4KiB"))
    };
    let (smallest, largest) = (parse(smallest)?, parse(largest)?);
    if smallest > largest {
        return Err("a range goes from the smaller size to the larger, as in 100..4KiB".into());
    }
    Ok(SizeRange { smallest, largest })
}

/// A topic setting's value as the library takes it, in plain bytes or milliseconds. Any other value is
/// left for the library to judge.
pub fn without_unit(name: &str, value: &str) -> String {
    let has_unit = value.ends_with(|last: char| last.is_ascii_alphabetic());
    let plain = match name.rsplit('.').next() {
        Some("bytes") if has_unit => parse_size(value).ok().map(u128::from),
        // That would be months, where minutes were probably meant.
        Some("ms") if value.contains('M') => None,
        Some("ms") if has_unit => {
            parse_duration(value).ok().map(|it| it.as_nanos().div_ceil(1_000_000))
        }
        _ => None,
    };
    plain.map_or_else(|| value.into(), |number| number.to_string())
}

pub fn parse_duration(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text.trim()) {
        Ok(duration) if duration <= LONGEST_DURATION => Ok(duration),
        Ok(_) => Err("must be at most ten years".into()),
        Err(_) => Err("expected a duration such as 500ms, 10s, 168h or 7d".into()),
    }
}

pub fn parse_millisecond_or_more(text: &str) -> Result<Duration, String> {
    match parse_duration(text)? {
        duration if duration < Duration::from_millis(1) => Err("must be at least 1ms".into()),
        duration => Ok(duration),
    }
}

pub fn parse_rate(text: &str) -> Result<f64, String> {
    match text.parse() {
        Ok(rate) if (1e-3..=1e9).contains(&rate) => Ok(rate),
        _ => Err("expected a number per second, from 0.001 to 1e9".into()),
    }
}

pub fn parse_gate_rate(text: &str) -> Result<f64, String> {
    parse_number(text).ok_or("expected a number of records a second, such as 50000".into())
}

pub fn parse_percent(text: &str) -> Result<f64, String> {
    parse_number(text.trim().trim_end_matches('%'))
        .ok_or("expected a percentage, such as 5 or 2.5".into())
}

fn parse_number(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|number| (0.0..f64::INFINITY).contains(number))
}

pub fn size(bytes: u64) -> String {
    ByteSize(bytes).to_string().replace(".0 ", " ")
}

/// `1,234,567`.
pub fn count(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

/// `1 shard`, `4 shards`.
pub fn counted(number: u64, noun: &str) -> String {
    let plural = if number == 1 { "" } else { "s" };
    format!("{} {noun}{plural}", count(number))
}

/// Three significant digits in the unit that suits.
pub fn latency(nanos: u64) -> String {
    let (value, unit) = match nanos {
        0..1_000 => return format!("{nanos} ns"),
        1_000..999_500 => (nanos as f64 / 1e3, "µs"),
        999_500..999_500_000 => (nanos as f64 / 1e6, "ms"),
        _ => (nanos as f64 / 1e9, "s"),
    };
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$} {unit}")
}

pub fn micros(microseconds: f64) -> String {
    latency((microseconds * 1e3).round() as u64)
}

/// Records a second: `1,234,567`, or `0.25`.
pub fn rate(per_second: f64) -> String {
    match per_second {
        ..9.995 => ((per_second * 100.0).round() / 100.0).to_string(),
        _ => count(per_second.round() as u64),
    }
}

pub fn percent(fraction: f64) -> String {
    format!("{:.1}%", fraction * 100.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_any_letter_case_and_a_space() {
        assert_eq!(parse_size("1048576"), Ok(1 << 20));
        assert_eq!(parse_size("64kIb"), Ok(64 << 10));
        assert_eq!(parse_size("1 gb"), Ok(1_000_000_000));
        for bad in ["", "-1", "12 parsecs", "99999999999 PiB"] {
            assert!(parse_size(bad).is_err(), "{bad:?}");
        }
    }

    #[test]
    fn a_range_of_sizes_rises() {
        assert_eq!(parse_size_range("100..4KiB"), Ok(SizeRange { smallest: 100, largest: 4096 }));
        assert_eq!(parse_size_range("1KB .. 1kb"), parse_size_range("1000"));
        for bad in ["4KiB..100", "0..5", "..5", "5..", "1..2..3"] {
            assert!(parse_size_range(bad).is_err(), "{bad:?}");
        }
    }

    #[test]
    fn topic_settings_take_the_units_that_suit_them() {
        let cases = [
            ("segment.bytes", "64MiB", "67108864"),
            ("retention.ms", "2m", "120000"),
            ("retention.ms", "2M", "2M"),
            ("retention.ms", "1MB", "1MB"),
            ("retention.bytes", "-1", "-1"),
            ("retention.bytes", "1.000", "1.000"),
            ("cleanup.policy", "compact", "compact"),
        ];
        for (name, value, plain) in cases {
            assert_eq!(without_unit(name, value), plain);
        }
    }

    #[test]
    fn durations_need_a_unit_unless_zero() {
        assert_eq!(parse_duration("500ms"), Ok(Duration::from_millis(500)));
        assert_eq!(parse_duration("7d"), parse_duration("168h"));
        assert_eq!(parse_duration("0"), Ok(Duration::ZERO));
        assert!(parse_duration("10").is_err());
    }

    #[test]
    fn latencies_keep_three_digits_across_units() {
        let printed = [999, 1_000, 12_340, 999_499, 999_500, 2_500_000_000].map(latency);
        let expected = ["999 ns", "1.00 µs", "12.3 µs", "999 µs", "1.00 ms", "2.50 s"];
        assert_eq!(printed, expected);
    }
}
