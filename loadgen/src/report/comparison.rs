//! Runs side by side. Each later run is judged against the first.

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;

use super::document::{Document, Figures, Gate, Origin, Spread};
use super::wording::{self, Fact, Table};
use super::{gates, origin};
use crate::cli::GateArgs;
use crate::failure::refuse;
use crate::units::{counted, micros, rate};

/// A smaller share is within the rounding of the figures, whatever their spread.
const LEAST_DIFFERENCE: f64 = 0.005;
/// No run has nearly this many, and matching rows costs the square of their number.
const MOST_ROWS: usize = 64;
/// Settings that change from run to run without changing the work.
const INCIDENTAL_SETTINGS: [&str; 2] = ["dir", "scratch"];

#[derive(Serialize)]
pub struct Comparison {
    #[serde(flatten)]
    pub origin: Origin,
    pub runs: Vec<ComparedRun>,
    /// One for each row that every run has.
    pub rows: Vec<ComparedRow>,
    pub gates: Vec<Gate>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct ComparedRun {
    /// A, B and so on.
    pub name: String,
    pub file: String,
    pub label: Option<String>,
    /// The settings in which it differs from the first run.
    pub differences: Vec<String>,
    #[serde(skip)]
    pub document: Document,
}

#[derive(Serialize)]
pub struct ComparedRow {
    pub name: String,
    pub figures: Vec<ComparedFigure>,
}

#[derive(Serialize)]
pub struct ComparedFigure {
    name: &'static str,
    #[serde(skip)]
    kind: Kind,
    /// One for each run.
    runs: Vec<Cell>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Rate,
    P50,
    P99,
    P999,
}

#[derive(Serialize)]
struct Cell {
    value: f64,
    spread: Option<[f64; 2]>,
    /// Null for the first run, and if the first run's value is zero.
    change_percent: Option<f64>,
    verdict: Option<Verdict>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Better,
    Tie,
    Worse,
}

impl Kind {
    /// Its name in the JSON, and in a table.
    fn names(self) -> [&'static str; 2] {
        match self {
            Self::Rate => ["records_per_sec", "records/s"],
            Self::P50 => ["p50_us", "p50"],
            Self::P99 => ["p99_us", "p99"],
            Self::P999 => ["p999_us", "p99.9"],
        }
    }

    fn show(self, value: f64) -> String {
        if self == Self::Rate { rate(value) } else { micros(value) }
    }

    fn cell(self, run: &Document, row: &Figures) -> Cell {
        let (value, spread): (_, fn(&Spread) -> [f64; 2]) = match self {
            Self::Rate => (row.records_per_sec, |it| it.records_per_sec),
            Self::P50 => (row.latency_us.p50, |it| it.p50_us),
            Self::P99 => (row.latency_us.p99, |it| it.p99_us),
            Self::P999 => (row.latency_us.p999, |it| it.p999_us),
        };
        let (value, spread) = match &run.sweep {
            // A sweep knows only that its limit is between its answer and the next rate that it tried.
            Some(sweep) if self == Self::Rate => {
                let above = sweep.steps.iter().map(|step| step.rate).filter(|&it| it > run.rate());
                let most = above
                    .reduce(f64::min)
                    .into_iter()
                    .chain(sweep.highest_rate_held)
                    .fold(run.rate(), f64::max);
                (run.rate(), Some([run.rate(), most]))
            }
            _ => (value, row.detail.spread.as_ref().map(spread)),
        };
        Cell { value, spread, change_percent: None, verdict: None }
    }

    /// A difference no larger than the spread of either run's rounds is a tie.
    fn judge(self, first: &Cell, later: &Cell) -> Verdict {
        let width = |cell: &Cell| cell.spread.map_or(0.0, |[least, most]| most - least);
        let difference = later.value - first.value;
        if difference.abs() <= width(first).max(width(later)).max(first.value * LEAST_DIFFERENCE) {
            Verdict::Tie
        } else if (difference > 0.0) == (self == Self::Rate) {
            Verdict::Better
        } else {
            Verdict::Worse
        }
    }
}

impl ComparedRow {
    fn new(name: &str, runs: &[ComparedRun]) -> Option<Self> {
        let rows = runs.iter().map(|run| Some((&run.document, run.row(name)?)));
        let rows = rows.collect::<Option<Vec<_>>>()?;
        // A sweep's latencies are those of whatever rate it ended at.
        let kinds = if runs[0].document.sweep.is_some() { 1 } else { 4 };
        let compare = |&kind: &Kind| {
            let mut cells = Vec::from_iter(rows.iter().map(|(run, row)| kind.cell(run, row)));
            let (first, later) = cells.split_at_mut(1);
            for cell in later {
                let change = 100.0 * (cell.value - first[0].value) / first[0].value;
                cell.change_percent = Some(change).filter(|change| change.is_finite());
                cell.verdict = Some(kind.judge(&first[0], cell));
            }
            ComparedFigure { name: kind.names()[0], kind, runs: cells }
        };
        let figures = [Kind::Rate, Kind::P50, Kind::P99, Kind::P999][..kinds].iter().map(compare);
        Some(Self { name: name.into(), figures: figures.collect() })
    }

    pub fn table(&self) -> Table {
        let mut table =
            Table::new(&[&self.name, "run", "value", "least", "most", "change", "verdict"], 1);
        for ComparedFigure { kind, runs, .. } in &self.figures {
            for (position, cell) in runs.iter().enumerate() {
                let [least, most] =
                    cell.spread.map(|it| it.map(|end| kind.show(end))).unwrap_or_default();
                table.rows.push(vec![
                    if position == 0 { format!("  {}", kind.names()[1]) } else { String::new() },
                    run_name(position),
                    kind.show(cell.value),
                    least,
                    most,
                    cell.change_percent.map_or(String::new(), |change| format!("{change:+.1}%")),
                    cell.verdict.map_or(String::new(), |it| format!("{it:?}").to_lowercase()),
                ]);
            }
        }
        table
    }

    /// What is worse in run number `position` by more than `limit` percent.
    fn regressions(&self, position: usize, limit: f64) -> impl Iterator<Item = String> {
        let gated = self.figures.iter().filter(|it| matches!(it.kind, Kind::Rate | Kind::P99));
        gated.filter_map(move |ComparedFigure { kind, runs, .. }| {
            let cell = &runs[position];
            let worse_by = cell.change_percent? * if *kind == Kind::Rate { -1.0 } else { 1.0 };
            let doubt =
                if cell.verdict == Some(Verdict::Tie) { ", though within the spread" } else { "" };
            let figure = format!("{} {}", self.name, kind.names()[1]);
            (worse_by > limit + 1e-9).then(|| format!("{figure} is {worse_by:.1}% worse{doubt}"))
        })
    }
}

impl ComparedRun {
    pub fn row(&self, name: &str) -> Option<&Figures> {
        self.document.rows().find(|row| row.name == name)
    }

    /// A gate that passed for want of figures would hide a regression.
    fn why_incomparable(&self, base: &Self) -> Option<String> {
        let is_unfinished = |it: &&Self| it.document.run.errors > 0 || it.document.run.interrupted;
        let unfinished = [self, base].into_iter().find(is_unfinished);
        let lacking =
            base.document.rows().take(MOST_ROWS).find(|row| self.row(&row.name).is_none());
        let unfinished =
            unfinished.map(|run| format!("run {} failed or was interrupted", run.name));
        unfinished.or(lacking.map(|row| format!("the run lacks the row {}", row.name)))
    }

    pub fn title(&self) -> String {
        format!("{}: {}", self.name, self.label.as_ref().unwrap_or(&self.file))
    }
}

fn run_name(position: usize) -> String {
    let letter = char::from(b'A' + (position % 26) as u8);
    if position < 26 { letter.into() } else { format!("{letter}{}", position / 26 + 1) }
}

impl Comparison {
    /// `runs` are at least two reports, each with the name of its file.
    pub fn new(
        runs: Vec<(String, Document)>,
        max_regression: Option<f64>,
        gate_args: &GateArgs,
    ) -> Result<Self> {
        if let Some((file, _)) =
            runs.iter().find(|run| run.1.sweep.is_some() != runs[0].1.sweep.is_some())
        {
            refuse!(
                "only one of {} and {file} is a sweep, and a sweep's answer is no run's rate",
                runs[0].0
            );
        }
        let base = conditions(&runs[0].1);
        let describe = |(position, (file, document)): (usize, (String, Document))| ComparedRun {
            name: run_name(position),
            file,
            label: document.origin.label.clone(),
            differences: differences(&base, &conditions(&document)),
            document,
        };
        let runs = Vec::from_iter(runs.into_iter().enumerate().map(describe));
        let names = runs[0].document.rows().take(MOST_ROWS).map(|row| &row.name);
        let rows = Vec::from_iter(names.filter_map(|name| ComparedRow::new(name, &runs)));
        if rows.is_empty() {
            let headlines =
                runs.iter().map(|run| format!("{} has {:?}", run.file, run.document.headline.name));
            refuse!("the runs have no row in common: {}", Vec::from_iter(headlines).join(", "));
        }

        let (mut gates, mut warnings) = (Vec::new(), Vec::new());
        for (position, run) in runs.iter().enumerate() {
            let (title, has_failed) = (run.title(), run.document.run.errors > 0);
            if has_failed || run.document.run.interrupted {
                warnings.push(format!(
                    "{title} {}",
                    if has_failed { "failed" } else { "was interrupted" }
                ));
            }
            let sweep = run.document.sweep.as_ref();
            if sweep.is_some_and(|it| it.steps.iter().all(|step| step.rate <= run.document.rate()))
            {
                warnings.push(format!(
                    "{title} held the highest rate that it tried, so its limit is unknown"
                ));
            }
            let left_out =
                run.document.rows().filter(|row| rows.iter().all(|it| it.name != row.name));
            warnings.extend(
                left_out
                    .map(|row| format!("{title} has a row, {}, that another run lacks", row.name)),
            );
            if position == 0 {
                continue;
            }
            if let Some(limit) = max_regression {
                let mut faults =
                    Vec::from_iter(rows.iter().flat_map(|row| row.regressions(position, limit)));
                faults.extend(run.why_incomparable(&runs[0]));
                let message = if faults.is_empty() {
                    format!("no rate or p99 is over {limit}% worse")
                } else {
                    faults.join(", ")
                };
                gates.push(Gate {
                    option: "--max-regression".into(),
                    passed: faults.is_empty(),
                    message: format!("{title}: {message}"),
                });
            }
            let own_gates = gates::judge(&run.document, gate_args).into_iter();
            gates.extend(
                own_gates
                    .map(|gate| Gate { message: format!("{title}: {}", gate.message), ..gate }),
            );
        }
        if rows[0].figures[0].runs.iter().all(|cell| cell.spread.is_none()) {
            warnings.push("no run had --rounds, so noise cannot be told from a change".into());
        }
        Ok(Self { origin: origin("compare", None), runs, rows, gates, warnings })
    }

    pub fn runs_table(&self) -> Table {
        let mut table = Table::new(&["run", "what", "differs in"], 2);
        for run in &self.runs {
            let rounds = counted(run.document.headline.detail.rounds.len().max(1) as u64, "round");
            let what = format!("{}, {rounds}", run.document.origin.command);
            table.rows.push(vec![run.title(), what, run.differences.join(", ")]);
        }
        table
    }

    pub fn verdict(&self) -> Vec<Fact> {
        let warnings = self.warnings.iter().map(|warning| ("Warning", warning.clone()));
        warnings.chain(wording::gates(&self.gates)).collect()
    }
}

/// A run's settings and host, by name. Those within another are named `outer.inner`.
pub fn conditions(document: &Document) -> serde_json::Map<String, Value> {
    let mut all = serde_json::Map::new();
    let run = &document.run;
    let more = serde_json::json!({ "backend": run.backend, "shard_cpus": run.shard_cpus, "io": run.io, "host": run.host });
    let rows = document.rows().skip(1).take(usize::from(document.origin.command == "mixed"));
    let sources = [&document.headline.settings]
        .into_iter()
        .chain(rows.map(|row| &row.settings))
        .chain([&more]);
    for (name, value) in sources.filter_map(Value::as_object).flatten() {
        match value.as_object() {
            Some(inner) => {
                all.extend(inner.iter().map(|(key, it)| (format!("{name}.{key}"), it.clone())))
            }
            None => drop(all.insert(name.clone(), value.clone())),
        }
    }
    if let Some(sweep) = &document.sweep {
        // The headline's rate is the sweep's answer, and no setting.
        all.shift_remove("rate");
        let cap = sweep.steps.iter().map(|step| step.rate).reduce(f64::max);
        all.insert("highest_rate".into(), cap.filter(|_| sweep.flat_out_rate.is_none()).into());
        all.insert("max_p99_us".into(), sweep.max_p99_us.into());
    }
    all
}

pub fn show_setting(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

/// A setting that only one report knows of is no difference, unless `--set` gave it.
fn differences(
    base: &serde_json::Map<String, Value>,
    other: &serde_json::Map<String, Value>,
) -> Vec<String> {
    let is_set = |name: &str| name.starts_with("set.");
    let changed = other.iter().filter(|&(name, value)| {
        base.get(name).map_or(is_set(name), |first| first != value)
            && !INCIDENTAL_SETTINGS.contains(&name.as_str())
    });
    let dropped = base.keys().filter(|name| is_set(name) && !other.contains_key(*name));
    let changed = changed.map(|(name, value)| format!("{name}={}", show_setting(value)));
    changed.chain(dropped.map(|name| format!("no {name}"))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_difference_within_either_spread_is_a_tie() {
        let cell = |value, spread| Cell { value, spread, change_percent: None, verdict: None };
        let first = cell(100.0, Some([95.0, 105.0]));
        let judge = |kind: Kind, value, spread| kind.judge(&first, &cell(value, spread));
        assert_eq!(judge(Kind::Rate, 91.0, None), Verdict::Tie);
        assert_eq!(judge(Kind::Rate, 89.0, None), Verdict::Worse);
        assert_eq!(judge(Kind::P99, 89.0, None), Verdict::Better);
        assert_eq!(judge(Kind::P99, 130.0, Some([125.0, 135.0])), Verdict::Worse);
        assert_eq!(judge(Kind::P99, 130.0, Some([100.0, 135.0])), Verdict::Tie);
    }
}
