//! Line charts as SVG, drawn by `plotters`.

use std::ops::Range;

use anyhow::Result;
use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, ValueFormatter};
use plotters::prelude::*;

/// Small, so that the text can still be read when a phone shrinks the chart.
const SIZE: (u32, u32) = (520, 320);
const FONT: (&str, u32) = ("sans-serif", 18);
/// From Okabe and Ito's palette, which colour-blind readers can tell apart.
const COLOURS: [u32; 8] =
    [0x0072b2, 0xe69f00, 0x009e73, 0xcc79a7, 0xd55e00, 0x56b4e9, 0x000000, 0x8c8c8c];
const MOST_TICKS: usize = 7;

pub fn colour(series: usize) -> String {
    format!("#{:06x}", COLOURS[series % COLOURS.len()])
}

/// Each of `count` lines is thinner than those drawn before it, so that none hides another. With many
/// lines that holds for neighbours, which are the likeliest to coincide.
pub fn line_width(series: usize, count: usize) -> u32 {
    let widths: &[u32] = match count {
        ..=1 => &[3],
        2 => &[5, 2],
        3 => &[6, 4, 2],
        4 => &[8, 6, 4, 2],
        5 => &[10, 8, 6, 4, 2],
        _ => &[4, 2],
    };
    widths[series % widths.len()]
}

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Seconds,
    /// How many nines a percentile has: 2 is 99%.
    Nines,
    /// These two are logarithmic.
    Microseconds,
    Rate,
}

pub struct Series {
    pub label: String,
    pub points: Vec<(f64, f64)>,
    pub is_line: bool,
}

#[derive(Clone)]
struct Axis {
    unit: Unit,
    range: Range<f64>,
}

impl Unit {
    fn is_logarithmic(self) -> bool {
        matches!(self, Self::Microseconds | Self::Rate)
    }

    /// Whether an axis has a place for `value`. A report that was edited can hold any number.
    fn admits(self, value: f64) -> bool {
        let least = if self.is_logarithmic() { 1e-4 } else { 0.0 };
        (least..if self == Self::Nines { 15.0 } else { 1e15 }).contains(&value)
    }
}

impl Axis {
    fn spanning(unit: Unit, values: impl Iterator<Item = f64> + Clone) -> Self {
        let (least, most) = (values.clone().fold(f64::MAX, f64::min), values.fold(0.0, f64::max));
        let range = match unit {
            Unit::Seconds => 0.0..most.max(1e-3),
            Unit::Nines => 0.0..most.ceil().max(2.0),
            _ => {
                let below = round_numbers(least / 5.0..least * 0.97).last().unwrap_or(least);
                below..round_numbers(most * 1.03..most * 5.0).next().unwrap_or(most)
            }
        };
        Self { unit, range }
    }
}

/// 1, 2, 5, 10 and so on, within `range`.
fn round_numbers(range: Range<f64>) -> impl Iterator<Item = f64> {
    let all = (-6..18).flat_map(|power| [1.0, 2.0, 5.0].map(|digit| digit * 10f64.powi(power)));
    all.filter(move |&number| range.start <= number && number <= range.end)
}

impl Ranged for Axis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, &value: &f64, (from, to): (i32, i32)) -> i32 {
        let scale = |value: f64| if self.unit.is_logarithmic() { value.ln() } else { value };
        let [start, end, value] = [self.range.start, self.range.end, value].map(scale);
        from + (f64::from(to - from) * (value - start) / (end - start)).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        let end = self.range.end;
        if hint.weight().allow_light_points() {
            Vec::new()
        } else if self.unit.is_logarithmic() {
            let mut ticks = Vec::from_iter(round_numbers(self.range.clone()));
            if ticks.len() > MOST_TICKS {
                ticks.retain(|tick| (tick.log10() - tick.log10().round()).abs() < 1e-6);
            }
            ticks
        } else {
            let least_step =
                if self.unit == Unit::Nines { (end / 5.0).max(1.0) } else { end / 6.0 };
            let step = round_numbers(least_step..f64::MAX).next().unwrap_or(end);
            (0..).map(|tick| f64::from(tick) * step).take_while(|&tick| tick <= end).collect()
        }
    }

    fn range(&self) -> Range<f64> {
        self.range.clone()
    }
}

impl ValueFormatter<f64> for Axis {
    fn format_ext(&self, &value: &f64) -> String {
        let scaled = |units: &[&str], value: f64| {
            let thousands = (((value.log10() + 1e-6) / 3.0) as usize).min(units.len() - 1);
            let number = value / 1e3_f64.powi(thousands as i32);
            format!("{}{}", (number * 1e6).round() / 1e6, units[thousands])
        };
        match self.unit {
            Unit::Seconds => scaled(&[" s"], value),
            Unit::Microseconds => scaled(&[" ns", " µs", " ms", " s"], value * 1e3),
            Unit::Rate => scaled(&["", "k", "M", "G"], value),
            Unit::Nines => format!(
                "{:.*}%",
                (value as usize).saturating_sub(2),
                100.0 - 100.0 * 10f64.powf(-value)
            ),
        }
    }
}

/// `None` if there is no point to draw. The legend is left to the page, where it can wrap.
pub fn draw([x, y]: [Unit; 2], series: &[Series]) -> Result<Option<String>> {
    let fits = |point: &(f64, f64)| x.admits(point.0) && y.admits(point.1);
    let points = series.iter().flat_map(|series| series.points.iter().copied()).filter(fits);
    if points.clone().next().is_none() {
        return Ok(None);
    }
    let (x_axis, y_axis) = (
        Axis::spanning(x, points.clone().map(|it| it.0)),
        Axis::spanning(y, points.map(|it| it.1)),
    );
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
        let mut chart = ChartBuilder::on(&area)
            .margin_top(12)
            .margin_right(40)
            .x_label_area_size(30)
            .y_label_area_size(68)
            .build_cartesian_2d(x_axis, y_axis)?;
        let (ink, grid) = (RGBColor(0x59, 0x63, 0x6e), RGBColor(0xdd, 0xe1, 0xe6));
        chart
            .configure_mesh()
            .label_style(FONT.into_font().color(&ink))
            .axis_style(grid)
            .bold_line_style(grid)
            .draw()?;
        let lines = series.iter().filter(|series| series.is_line).count();
        for (position, Series { points, is_line, .. }) in series.iter().enumerate() {
            let [_, red, green, blue] = COLOURS[position % COLOURS.len()].to_be_bytes();
            let colour = RGBColor(red, green, blue);
            // A line breaks where there is no value, as when no call ended.
            for run in points.split(|point| !fits(point)) {
                if *is_line && run.len() > 1 {
                    let style = colour.stroke_width(line_width(position, lines));
                    chart.draw_series(LineSeries::new(run.iter().copied(), style))?;
                } else {
                    chart.draw_series(
                        run.iter().map(|&point| Circle::new(point, 4, colour.filled())),
                    )?;
                }
            }
        }
        area.present()?;
    }
    Ok(Some(svg))
}
