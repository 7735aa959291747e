//! Our ratios as bars on a logarithmic axis, with each target marked.

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::numbers::number;
use super::verdict::Verdict;
use crate::job::Subject;

const WIDTH: u32 = 1120;
const LABELS_WIDTH: u32 = 510;
const BAR_PITCH: u32 = 22;
const HEADING_HEIGHT: u32 = 64;
const AXIS_HEIGHT: u32 = 32;
const FONT: &str = "sans-serif";
/// From Okabe and Ito's palette, which colour-blind readers can tell apart.
const MET: RGBColor = RGBColor(0x00, 0x72, 0xb2);
const MISSED: RGBColor = RGBColor(0xd5, 0x5e, 0x00);
const NO_TARGET: RGBColor = RGBColor(0xa0, 0xa0, 0xa0);

/// Positions are powers of two, and costs are inverted, so that right is always better.
struct Bar {
    label: String,
    position: f64,
    target: Option<f64>,
    colour: RGBColor,
}

impl Bar {
    fn of(verdict: &Verdict) -> Option<Self> {
        let (target, rival) = (verdict.target, verdict.rival?);
        // Comparisons between our own settings are left to the table.
        if rival.subject == Subject::Uringlog && verdict.met.is_none() {
            return None;
        }
        let (sign, inverted) =
            if target.figure.more_is_better() { (1.0, "") } else { (-1.0, ", inverted") };
        let figure = target.figure.label();
        let bar = Self {
            label: format!("{}: {} / {}, {figure}{inverted}", target.row, target.ours, rival.name),
            position: sign * verdict.value.log2(),
            target: target.goal.bound().map(|(_, bound)| sign * bound.log2()),
            colour: verdict.met.map_or(NO_TARGET, |met| if met { MET } else { MISSED }),
        };
        bar.position.is_finite().then_some(bar)
    }
}

pub fn render(verdicts: &[Verdict]) -> Result<String> {
    let bars: Vec<_> = verdicts.iter().filter_map(Bar::of).collect();
    let mut svg = String::new();
    draw(&mut svg, &bars)?;
    Ok(svg)
}

fn draw(svg: &mut String, bars: &[Bar]) -> Result<()> {
    let rows = bars.len().max(1);
    let height = HEADING_HEIGHT + BAR_PITCH * rows as u32 + AXIS_HEIGHT;
    let canvas = SVGBackend::with_string(svg, (WIDTH, height)).into_drawing_area();
    canvas.fill(&WHITE)?;
    let text = |size, side| TextStyle::from((FONT, size)).pos(Pos::new(side, VPos::Center));
    canvas.draw_text(
        "uringlog's ratios: further right is better",
        &text(22, HPos::Left),
        (16, 20),
    )?;
    let legend = "Blue: target met. Orange: missed. Grey: no target. A black mark is the target.";
    canvas.draw_text(legend, &text(15, HPos::Left), (16, 44))?;

    // The margin leaves room for the figure beside the longest bar.
    let positions = || bars.iter().flat_map(|bar| [bar.position, bar.target.unwrap_or(0.0)]);
    let left = (positions().fold(0.0, f64::min) - 1.0).floor();
    let right = (positions().fold(0.0, f64::max) + 1.0).ceil();
    let plot = canvas.margin(HEADING_HEIGHT, AXIS_HEIGHT, LABELS_WIDTH, 32);
    let chart = ChartBuilder::on(&plot).build_cartesian_2d(left..right, rows as f64..0.0)?;
    let pixel = |position, row| chart.backend_coord(&(position, row));
    let line = |from, to, style: ShapeStyle| canvas.draw(&PathElement::new([from, to], style));

    for power in (left as i32..=right as i32).map(f64::from) {
        let (x, bottom) = pixel(power, rows as f64);
        let shade = if power == 0.0 { 0.6 } else { 0.12 };
        line(pixel(power, 0.0), (x, bottom), BLACK.mix(shade).into())?;
        let label = if power < 0.0 {
            format!("1/{}", (-power).exp2())
        } else {
            format!("{}×", power.exp2())
        };
        canvas.draw_text(&label, &text(14, HPos::Center), (x, bottom + 14))?;
    }
    for (row, bar) in bars.iter().enumerate() {
        let middle = row as f64 + 0.5;
        let ((parity, y), (end, _)) = (pixel(0.0, middle), pixel(bar.position, middle));
        canvas.draw(&Rectangle::new([(parity, y - 7), (end, y + 7)], bar.colour.filled()))?;
        canvas.draw_text(&bar.label, &text(14, HPos::Right), (LABELS_WIDTH as i32 - 8, y))?;
        let mark = bar.target.map(|target| pixel(target, middle).0);
        if let Some(x) = mark {
            line((x, y - 10), (x, y + 10), BLACK.stroke_width(3))?;
        }
        let (x, side) = match bar.position < 0.0 {
            true => (end.min(mark.unwrap_or(end)) - 6, HPos::Right),
            false => (end.max(mark.unwrap_or(end)) + 6, HPos::Left),
        };
        canvas.draw_text(&format!("{}×", number(bar.position.exp2())), &text(14, side), (x, y))?;
    }
    Ok(canvas.present()?)
}
