//! Figures as text.

use crate::measure::{Figure, Sample};

/// Three significant digits, or every whole digit with commas.
pub fn number(value: f64) -> String {
    if value == 0.0 {
        return "0".into();
    }
    if value < 999.5 {
        let decimals = (2.0 - value.abs().log10().floor()).clamp(0.0, 6.0) as usize;
        return format!("{value:.decimals$}");
    }
    let mut digits = format!("{value:.0}");
    for position in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(position, ',');
    }
    digits
}

pub fn describe_sample(sample: &Sample, figures: &[Figure]) -> String {
    let describe =
        |&figure: &Figure| Some(format!("{} {}", number(sample.figure(figure)?), figure.label()));
    figures.iter().filter_map(describe).collect::<Vec<_>>().join("; ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_and_large_figures_stay_readable() {
        let shown = [0.0, 0.001234, 1.234, 123.4, 999.7, 123_456.0, 1_234_567.0].map(number);
        assert_eq!(shown, ["0", "0.00123", "1.23", "123", "1,000", "123,456", "1,234,567"]);
    }
}
