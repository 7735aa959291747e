//! Latency by percentile as SVG. Both axes are logarithmic: each step across adds a nine.

use std::fmt::{self, Display, Formatter};

use super::charts::{colour, line_width};
use super::wording::{data_line, engine_line};
use super::{Document, Measurement, Report};
use crate::files::SIGNATURE;
use crate::harness::Latencies;
use crate::units::{count, latency};

const WIDTH: f64 = 1040.0;
const HEIGHT: f64 = 560.0;
const LEFT: f64 = 84.0;
const RIGHT: f64 = 740.0;
const TOP: f64 = 88.0;
const BOTTOM: f64 = 496.0;
const LEGEND_LEFT: f64 = RIGHT + 36.0;
const LEGEND_ROW: f64 = 51.0;
const POINTS_PER_NINE: f64 = 60.0;
const MUTED: &str = "#59636e";

pub fn render(report: &Report, document: &Document) -> String {
    let measured = |measurement: &&Measurement| !measurement.latencies.is_empty();
    let curves: Vec<_> = report.rows.iter().map(|row| row.typical()).filter(measured).collect();
    let histograms = || curves.iter().map(|curve| &curve.latencies);
    let fastest = histograms().map(Latencies::min).min().unwrap_or(1_000).max(1);
    let slowest = histograms().map(Latencies::max).max().unwrap_or(1_000).max(1);
    Plot {
        nines: histograms().map(nines_of).fold(2.0, f64::max).ceil() as u32,
        lowest_decade: fastest.ilog10(),
        highest_decade: slowest.ilog10() + 1,
        document,
        curves,
    }
    .to_string()
}

/// How far into the tail this many samples can see: 1,000 reach 99.9%, which is three nines.
fn nines_of(latencies: &Latencies) -> f64 {
    (latencies.len() as f64).log10()
}

struct Plot<'a> {
    document: &'a Document,
    curves: Vec<&'a Measurement>,
    nines: u32,
    /// The vertical axis spans these powers of ten nanoseconds.
    lowest_decade: u32,
    highest_decade: u32,
}

impl Display for Plot<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let title = "uringlog: latency by percentile";
        let subtitle = format!("{}; {}", engine_line(self.document), data_line(self.document));
        writeln!(
            f,
            r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}" viewBox="0 0 {WIDTH} {HEIGHT}" font-family="Helvetica, Arial, sans-serif" font-size="13" fill="#1f2328">
<title>{title}</title>
<rect width="100%" height="100%" fill="white"/>
<text x="{LEFT}" y="38" font-size="20" font-weight="bold">{title}</text>
<text x="{LEFT}" y="62" fill="{MUTED}">{subtitle}</text>"##
        )?;
        self.write_latency_axis(f)?;
        self.write_percentile_axis(f)?;
        for (row, curve) in self.curves.iter().enumerate() {
            let colour = &colour(row);
            self.write_curve(f, &curve.latencies, colour, line_width(row, self.curves.len()))?;
            write_legend_entry(f, curve, colour, TOP + 8.0 + row as f64 * LEGEND_ROW)?;
        }
        writeln!(f, "<desc>{SIGNATURE}</desc>\n</svg>")
    }
}

impl Plot<'_> {
    fn x(&self, nines: f64) -> f64 {
        LEFT + (RIGHT - LEFT) * nines / f64::from(self.nines)
    }

    fn y(&self, nanos: u64) -> f64 {
        let decades = (nanos.max(1) as f64).log10() - f64::from(self.lowest_decade);
        BOTTOM - (BOTTOM - TOP) * decades / f64::from(self.highest_decade - self.lowest_decade)
    }

    fn write_latency_axis(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let label_between_decades = self.highest_decade - self.lowest_decade <= 3;
        for decade in self.lowest_decade..=self.highest_decade {
            let last_multiple = if decade == self.highest_decade { 1 } else { 9 };
            for multiple in 1..=last_multiple {
                let y = self.y(multiple * 10u64.pow(decade));
                let stroke = if multiple == 1 { "#c8ced6" } else { "#f0f2f5" };
                writeln!(f, r#"<path d="M{LEFT} {y:.1}H{RIGHT}" stroke="{stroke}"/>"#)?;
                if multiple == 1 || label_between_decades && matches!(multiple, 2 | 5) {
                    let thousands = (decade / 3).min(3);
                    let number = multiple * 10u64.pow(decade - 3 * thousands);
                    let unit = ["ns", "µs", "ms", "s"][thousands as usize];
                    let (x, y) = (LEFT - 10.0, y + 4.5);
                    writeln!(
                        f,
                        r#"<text x="{x}" y="{y:.1}" text-anchor="end">{number} {unit}</text>"#
                    )?;
                }
            }
        }
        Ok(())
    }

    fn write_percentile_axis(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let whole_nines = (1..=self.nines).map(|nines| {
            let decimals = nines.saturating_sub(2) as usize;
            let percent = 100.0 - 100.0 / 10f64.powi(nines as i32);
            (f64::from(nines), format!("{percent:.decimals$}%"))
        });
        // On a long axis there is room for only one label near its start.
        let zero = if self.nines <= 5 { "0%" } else { "" };
        let start = [(0.0, zero.to_owned()), (2f64.log10(), "50%".to_owned())];
        for (nines, label) in start.into_iter().chain(whole_nines) {
            let (x, y) = (self.x(nines), BOTTOM + 22.0);
            writeln!(f, r##"<path d="M{x:.1} {TOP}V{BOTTOM}" stroke="#c8ced6"/>"##)?;
            writeln!(f, r#"<text x="{x:.1}" y="{y}" text-anchor="middle">{label}</text>"#)?;
        }
        let (x, y) = ((LEFT + RIGHT) / 2.0, BOTTOM + 46.0);
        writeln!(
            f,
            r#"<text x="{x}" y="{y}" text-anchor="middle" fill="{MUTED}">Percentile (a dot marks the slowest call)</text>"#
        )
    }

    /// Ends where the samples run out, so it claims no percentile that was not measured.
    fn write_curve(
        &self,
        f: &mut Formatter<'_>,
        latencies: &Latencies,
        colour: &str,
        width: u32,
    ) -> fmt::Result {
        let end = nines_of(latencies);
        write!(
            f,
            r#"<polyline fill="none" stroke="{colour}" stroke-width="{width}" stroke-linejoin="round" points=""#
        )?;
        for step in 0..(end * POINTS_PER_NINE).ceil() as u32 {
            let nines = f64::from(step) / POINTS_PER_NINE;
            let nanos = latencies.value_at_quantile(1.0 - 10f64.powf(-nines));
            write!(f, "{:.1},{:.1} ", self.x(nines), self.y(nanos))?;
        }
        let (x, y) = (self.x(end), self.y(latencies.max()));
        writeln!(f, r#"{x:.1},{y:.1}"/>"#)?;
        writeln!(f, r#"<circle cx="{x:.1}" cy="{y:.1}" r="{}" fill="{colour}"/>"#, width / 2 + 3)
    }
}

fn write_legend_entry(
    f: &mut Formatter<'_>,
    curve: &Measurement,
    colour: &str,
    y: f64,
) -> fmt::Result {
    let at = |percentile| latency(curve.latencies.value_at_percentile(percentile));
    let rate = count(curve.figures.records_per_sec.round() as u64);
    let unconfirmed =
        curve.figures.cache.as_ref().is_some_and(|cache| cache.confirmed == Some(false));
    let caveat = if unconfirmed { " (not confirmed)" } else { "" };
    let x = LEGEND_LEFT + 28.0;
    writeln!(
        f,
        r#"<path d="M{LEGEND_LEFT} {}h20" stroke="{colour}" stroke-width="4" stroke-linecap="round"/>
<text x="{x}" y="{y}" font-weight="bold">{}{caveat}</text>
<text x="{x}" y="{}" font-size="12" fill="{MUTED}">{rate} records/s</text>
<text x="{x}" y="{}" font-size="12" fill="{MUTED}">p50 {}, p99 {}</text>"#,
        y - 4.5,
        curve.figures.name,
        y + 15.0,
        y + 29.0,
        at(50.0),
        at(99.0),
    )
}
