//! The report as one page, with no script and nothing to fetch. `maud` escapes all text.

use anyhow::Result;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::charts::{self, Series, Unit, colour};
use super::comparison::{Comparison, conditions, show_setting};
use super::document::{Document, Figures, Sweep};
use super::wording::{self, Fact, Table};
use crate::files::SIGNATURE;
use crate::harness::{Point, STALLS_KEPT};
use crate::units::{micros, rate};

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:";

/// A row, and what the legend calls it.
type Named<'a> = (String, &'a Figures);

pub fn run(document: &Document) -> Result<String> {
    let origin = &document.origin;
    let rows = Vec::from_iter(document.rows().map(|row| (row.name.clone(), row)));
    let stages = Vec::from_iter(document.rows().filter_map(|row| stages(&row.name, row)));
    let title = origin.label.clone().unwrap_or_else(|| format!("uringlog: {}", origin.command));
    let body = html! {
        p.muted { (wording::data_line(document)) "; " (document.run.started_at.as_deref().unwrap_or_default()) }
        .cards { @for (figure, caption) in cards(document) { div { b { (figure) } span { (caption) } } } }
        (facts(wording::verdict(document)))
        @for message in &document.run.error_messages { p.alarm { (message) } }
        @if let Some(sweep) = &document.sweep {
            h2 { "Latency against rate" }
            .beside { (sweep_chart(sweep)?) (table(&wording::steps(sweep))) }
        }
        h2 { "Results" }
        (table(&wording::results(document)))
        (curves(&rows)?)
        @if !stages.is_empty() {
            h2 { "Where an append's time goes" }
            .grid.pair { @for stages in stages { (stages) } }
        }
        h2 { "Stalls" }
        (table(&wording::stalls(document.rows(), if rows.len() > 3 { 2 } else { STALLS_KEPT })))
        h2 { "The rows, and the bare disk" }
        dl { @for (name, lines) in wording::descriptions(document) { dt { (name) } @for line in lines { dd { (line) } } } }
        h2 { "Settings and host" }
        (setup(document))
    };
    Ok(page(&title, body))
}

/// The few figures at the top of the page, each with its caption.
fn cards(document: &Document) -> Vec<(String, String)> {
    let Figures { name, latency_us, .. } = &document.headline;
    let mut cards = vec![match &document.sweep {
        Some(sweep) => {
            (sweep.sustainable_rate.map_or("none".into(), rate), "sustainable records/s".into())
        }
        None => (rate(document.rate()), format!("{name} records/s")),
    }];
    if document.origin.command == "tour" {
        // Its headline is a bulk write, whose latency is only the length of a full queue.
        let others = document.rows().skip(1).take(3);
        cards.extend(others.map(|row| (micros(row.latency_us.p50), format!("{} p50", row.name))));
    } else {
        let latencies =
            [("p50", latency_us.p50), ("p99", latency_us.p99), ("p99.9", latency_us.p999)];
        cards
            .extend(latencies.map(|(percentile, it)| (micros(it), format!("{name} {percentile}"))));
    }
    cards
}

pub fn comparison(comparison: &Comparison) -> Result<String> {
    let runs = &comparison.runs;
    let sweeps = runs.iter().filter_map(|run| Some((run.title(), run.document.sweep.as_ref()?)));
    let sweeps = Vec::from_iter(
        sweeps.map(|(label, sweep)| line(label, worst_by_rate(sweep, |it| it.latency_us.p99))),
    );
    let body = html! {
        (table(&comparison.runs_table()))
        (facts(comparison.verdict()))
        .grid.pair { (chart("p99 against records a second", [Unit::Rate, Unit::Microseconds], &sweeps)?) }
        @for row in &comparison.rows {
            @let named = Vec::from_iter(runs.iter().filter_map(|run| Some((run.title(), run.row(&row.name)?))));
            h2 { (row.name) }
            (table(&row.table()))
            (curves(&named)?)
            .grid.pair { @for stages in named.iter().filter_map(|(title, row)| stages(title, row)) { (stages) } }
        }
        @for run in runs { h2 { "Settings and host of " (run.title()) } (setup(&run.document)) }
    };
    Ok(page(comparison.origin.label.as_deref().unwrap_or("uringlog: runs compared"), body))
}

fn page(title: &str, body: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="generator" content=(SIGNATURE);
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                // Without an icon, a browser asks the server for one.
                link rel="icon" href="data:,";
                title { (title) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body { h1 { (title) } (body) }
        }
    };
    page.into_string() + "\n"
}

fn facts(facts: Vec<Fact>) -> Markup {
    html! { dl { @for (label, text) in facts { dt { (label) } dd.alarm[text.contains("FAILED")] { (text) } } } }
}

fn table(table: &Table) -> Markup {
    html! {
        .scroll { table {
            tr { @for (column, name) in table.head.iter().enumerate() { th.text[table.is_text(column)].minor[table.is_minor(column)] { (name) } } }
            @for row in &table.rows {
                tr { @for (column, cell) in row.iter().enumerate() { td.text[table.is_text(column)].minor[table.is_minor(column)] { (cell) } } }
            }
        } }
    }
}

fn setup(document: &Document) -> Markup {
    let mut setup = wording::setup(document);
    let arguments = &document.run.command_line;
    setup.extend((!arguments.is_empty()).then(|| ("Arguments", arguments.join(" "))));
    setup.push(("Version", document.origin.version.clone()));
    html! {
        (facts(setup))
        details {
            summary { "Every setting" }
            dl { @for (name, value) in conditions(document).iter().filter(|it| !it.1.is_null()) {
                dt { (name) } dd { (show_setting(value)) }
            } }
        }
    }
}

fn legend<'a>(labels: impl Iterator<Item = &'a str>) -> Markup {
    html! {
        p.legend { @for (position, label) in labels.enumerate() {
            span { i style={ "background:" (colour(position)) } {} (label) }
        } }
    }
}

fn chart(title: &str, units: [Unit; 2], series: &[Series]) -> Result<Markup> {
    Ok(html! {
        @if let Some(svg) = charts::draw(units, series)? {
            figure {
                figcaption { (title) }
                div role="img" aria-label=(title) { (PreEscaped(svg)) }
                (legend(series.iter().map(|series| series.label.as_str())))
            }
        }
    })
}

fn line(label: String, points: Vec<(f64, f64)>) -> Series {
    Series { label, points, is_line: true }
}

fn curves(rows: &[Named<'_>]) -> Result<Markup> {
    let each = |points: &dyn Fn(&Figures) -> Vec<(f64, f64)>| {
        Vec::from_iter(rows.iter().map(|(label, row)| line(label.clone(), points(row))))
    };
    let rates = each(&|row| over_time(row, |point| point.records as f64 / point.seconds));
    let (title, latencies) = match rows {
        [(_, row)] => (
            "Latency over time",
            vec![
                line("max".into(), over_time(row, |point| point.max_us)),
                line("p99".into(), over_time(row, |point| point.p99_us)),
                line("p50".into(), over_time(row, |point| point.p50_us)),
            ],
        ),
        _ => ("p99 over time", each(&|row| over_time(row, |point| point.p99_us))),
    };
    Ok(html! {
        .grid {
            (chart("Latency by percentile", [Unit::Nines, Unit::Microseconds], &each(&by_nines))?)
            (chart("Records a second over time", [Unit::Seconds, Unit::Rate], &rates)?)
            (chart(title, [Unit::Seconds, Unit::Microseconds], &latencies)?)
        }
    })
}

fn over_time(row: &Figures, figure: fn(&Point) -> f64) -> Vec<(f64, f64)> {
    let mut points = &row.detail.timeline[..];
    // A last point that is very short has too few calls for a rate.
    if let [.., whole, last] = points
        && last.seconds < whole.seconds / 4.0
    {
        points = &points[..points.len() - 1];
    }
    points.iter().map(|point| (point.start_seconds + point.seconds, figure(point))).collect()
}

fn by_nines(row: &Figures) -> Vec<(f64, f64)> {
    let (of, curve) = (row.latency_us, &row.detail.curve_us);
    // Release 1's reports have only these percentiles.
    let few = [(50.0, of.p50), (90.0, of.p90), (99.0, of.p99), (99.9, of.p999), (99.99, of.p9999)];
    let points = if curve.is_empty() { &few[..] } else { curve };
    let points = points
        .iter()
        .map(|&(percentile, latency)| ((100.0 / (100.0 - percentile)).log10(), latency));
    points.filter(|&(nines, _)| nines <= (of.count as f64).log10() + 1e-3).collect()
}

fn stages(title: &str, row: &Figures) -> Option<Markup> {
    let (shares, mut figures) = (row.stages()?, wording::stages(row)?);
    figures.head[0].clear();
    Some(html! {
        figure {
            figcaption { (title) }
            .bar { @for (position, stage) in shares.iter().enumerate() {
                div style=(format!("width:{:.2}%;background:{}", stage.share * 100.0, colour(position))) {}
            } }
            (legend(shares.iter().map(|stage| stage.name)))
            (table(&figures))
        }
    })
}

/// For each rate, in rising order, the worst of its tries.
fn worst_by_rate(sweep: &Sweep, figure: fn(&Figures) -> f64) -> Vec<(f64, f64)> {
    let mut points =
        Vec::from_iter(sweep.steps.iter().map(|step| (step.rate, figure(&step.figures))));
    points.sort_by(|a, b| a.0.total_cmp(&b.0).then(b.1.total_cmp(&a.1)));
    points.dedup_by_key(|point| point.0);
    points
}

fn sweep_chart(sweep: &Sweep) -> Result<Markup> {
    let worst = worst_by_rate(sweep, |it| it.latency_us.p99);
    let goal = worst.iter().map(|&(rate, _)| (rate, sweep.max_p99_us)).collect();
    let tries = |label: &str, held: bool| {
        let steps = sweep.steps.iter().filter(|step| step.held == held);
        Series {
            label: label.into(),
            points: steps.map(|it| (it.rate, it.figures.latency_us.p99)).collect(),
            is_line: false,
        }
    };
    let series = [
        line("worst p99".into(), worst),
        line("worst p50".into(), worst_by_rate(sweep, |it| it.latency_us.p50)),
        line("goal".into(), goal),
        tries("a try that held", true),
        tries("a try that failed", false),
    ];
    chart("Latency against records a second", [Unit::Rate, Unit::Microseconds], &series)
}
