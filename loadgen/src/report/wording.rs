//! A run's report in tables and sentences, which the summary and the page both show.

use super::document::{Disk, Document, Figures, Gate, Percentiles, Sweep};
use crate::cli::Cache;
use crate::units::{count, counted, micros, percent, rate, size};

pub struct Table {
    pub head: Vec<String>,
    pub rows: Vec<Vec<String>>,
    /// How many columns at the right hold words. Like the first, they are set flush left.
    pub text_columns: usize,
}

impl Table {
    pub fn new(head: &[&str], text_columns: usize) -> Self {
        Self { head: head.iter().map(|&it| it.into()).collect(), rows: Vec::new(), text_columns }
    }

    /// Whether a narrow page can do without the column.
    pub fn is_minor(&self, column: usize) -> bool {
        ["records", "MB/s", "reached", "mean", "max", "least", "most", "what"]
            .contains(&&*self.head[column])
    }

    pub fn is_text(&self, column: usize) -> bool {
        column == 0 || column + self.text_columns >= self.head.len()
    }
}

/// A heading of one word, and a line.
pub type Fact = (&'static str, String);

/// The back end, write mode and shards in a few words.
pub fn engine_line(document: &Document) -> String {
    let run = &document.run;
    format!(
        "{} back end, {} writes, {} {}",
        run.backend,
        run.io,
        counted(run.shard_cpus.len() as u64, "shard"),
        placement(run.shard_cpus.iter().copied()),
    )
}

pub fn data_line(document: &Document) -> String {
    let setting = |name: &str| document.headline.settings[name].as_u64().unwrap_or(0);
    let (smallest, largest) = (setting("record_size"), setting("largest_record_size"));
    let range = if largest > smallest { format!(" to {}", size(largest)) } else { String::new() };
    format!("{}, {}{range} values", counted(setting("partitions"), "partition"), size(smallest))
}

fn placement(cpus: impl Iterator<Item = Option<usize>>) -> String {
    let pinned: Vec<_> = cpus.flatten().map(|cpu| cpu.to_string()).collect();
    match pinned.len() {
        0 => "(not pinned)".into(),
        1 => format!("on CPU {}", pinned[0]),
        _ => format!("on CPUs {}", pinned.join(",")),
    }
}

pub fn setup(document: &Document) -> Vec<Fact> {
    let (run, host, settings) = (&document.run, &document.run.host, &document.headline.settings);
    let mut facts = Vec::from_iter(document.origin.label.clone().map(|label| ("Label", label)));
    let budget = size(document.headline.detail.engine.memory_budget as u64);
    facts.push(("Engine", format!("{}, {budget} memory budget", engine_line(document))));
    facts.extend(run.fallbacks.iter().map(|fallback| ("Fallback", fallback.clone())));
    let groups = run.clients.chunk_by(|a, b| a.runtime == b.runtime).map(|clients| {
        let runtimes = counted(clients.len() as u64, &format!("{} runtime", clients[0].runtime));
        format!("{runtimes} {}", placement(clients.iter().map(|client| client.cpu)))
    });
    facts.push(("Clients", groups.collect::<Vec<_>>().join("; ")));
    let (dir, fate) =
        (settings["dir"].as_str(), if settings["scratch"] == true { ", scratch" } else { "" });
    let place = format!("in {} ({}{fate})", dir.unwrap_or_default(), host.file_system);
    facts.push(("Data", format!("{}, {place}", data_line(document))));
    let model = host.cpu_model.as_ref().unwrap_or(&host.architecture);
    facts.push((
        "Host",
        format!("Linux {}, {} ({model})", host.kernel, counted(host.cpus as u64, "CPU")),
    ));
    facts
}

fn latency_cells(of: &Percentiles) -> [String; 4] {
    [of.p50, of.p99, of.p999, of.max].map(|it| if of.count == 0 { "-".into() } else { micros(it) })
}

pub fn results(document: &Document) -> Table {
    let mut table =
        Table::new(&["", "records", "records/s", "MB/s", "p50", "p99", "p99.9", "max"], 0);
    for row in document.rows() {
        let megabytes = format!("{:.1}", row.detail.bytes_per_sec / 1e6);
        let cells =
            [row.name.clone(), count(row.detail.records), rate(row.records_per_sec), megabytes];
        table.rows.push([cells, latency_cells(&row.latency_us)].concat());
        let Some(spread) = &row.detail.spread else { continue };
        for (end, name) in ["least", "most"].into_iter().enumerate() {
            let cells = [
                format!("  {name}"),
                String::new(),
                rate(spread.records_per_sec[end]),
                String::new(),
            ];
            let latencies = [spread.p50_us, spread.p99_us, spread.p999_us, spread.max_us];
            table.rows.push([cells, latencies.map(|range| micros(range[end]))].concat());
        }
    }
    table
}

/// What each row is, and what its phase took.
pub fn descriptions(document: &Document) -> Vec<(&str, Vec<String>)> {
    let describe = |(position, row): (usize, &Figures)| {
        let mut lines = vec![row.detail.description.clone()];
        if let rounds @ 1.. = row.detail.rounds.len() as u64 {
            lines.push(format!(
                "the rate and latencies are medians of {}",
                counted(rounds, "round")
            ));
        }
        if let (Some(asked), Some(late)) =
            (row.detail.asked_rate, &row.detail.generator_lateness_us)
        {
            let [p50, p99, _, max] = latency_cells(late);
            let asked = rate(asked);
            lines.push(format!("{asked} a second, timed from when due; generator late by p50 {p50}, p99 {p99}, max {max}"));
        }
        // The rows of a mixed run share one phase, whose totals are given once.
        if position == 0 || document.origin.command != "mixed" {
            lines.push(totals(row));
        }
        lines.extend(row.detail.disk.iter().flat_map(disk_lines));
        lines
    };
    document
        .rows()
        .map(|row| row.name.as_str())
        .zip(document.rows().enumerate().map(describe))
        .collect()
}

fn totals(row: &Figures) -> String {
    let (detail, engine) = (&row.detail, &row.detail.engine);
    let (cpu, in_clients) = (detail.cpu_seconds, detail.client_cpu_seconds);
    let mut line = format!("{:.2} s, CPU {cpu:.2} s ({in_clients:.2} s in clients)", row.seconds);
    if let Some(cache) = &row.cache {
        let (least, most) = (percent(cache.least_resident), percent(cache.most_resident));
        line += &match cache.wanted {
            Cache::Warm => format!("; at least {least} cached"),
            Cache::Cold => {
                format!("; at most {most} cached, {}", counted(cache.evictions, "eviction"))
            }
            Cache::Unchanged => format!("; {least} to {most} cached"),
        };
    } else if engine.syncs > 0 {
        line += &format!(
            "; {}, {:.1} records a sync",
            counted(engine.syncs, "sync"),
            engine.records_per_sync
        );
    }
    for (number, noun) in [
        (engine.rolls, "roll"),
        (engine.segments_deleted, "deleted segment"),
        (engine.compactions, "compaction"),
    ] {
        if number > 0 {
            line += &format!(", {}", counted(number, noun));
        }
    }
    line
}

fn disk_lines(disk: &Disk) -> Vec<String> {
    let share = |share: Option<f64>, words: &str| {
        share.map_or(String::new(), |it| format!("; {words} {}", percent(it)))
    };
    let bulk = disk.bytes_per_sec.map(|bytes| {
        format!(
            "the bare disk writes {:.0} MB/s{}",
            bytes / 1e6,
            share(disk.share_of_bytes_per_sec, "our share is")
        )
    });
    let durable = disk.durable_write_us.map(|write| {
        let share = share(disk.share_of_durable_write, "of our p50 that is");
        format!(
            "the bare disk syncs a block in p50 {}, p99 {}{share}",
            micros(write.p50),
            micros(write.p99)
        )
    });
    let reads = disk.reads_per_sec.map(|reads| {
        format!(
            "the bare disk reads {} blocks a second{}",
            rate(reads),
            share(disk.share_of_reads_per_sec, "our share is")
        )
    });
    [bulk, durable, reads].into_iter().flatten().collect()
}

pub fn stages(row: &Figures) -> Option<Table> {
    let mut table = Table::new(&[&row.name, "share", "mean", "p50", "p99", "p99.9", "max"], 0);
    for stage in row.stages()? {
        let cells = [format!("  {}", stage.name), percent(stage.share), micros(stage.mean_us)];
        let percentiles = stage.percentiles.as_ref().map(latency_cells).unwrap_or_default();
        table.rows.push([&cells[..], &percentiles].concat());
    }
    Some(table)
}

fn activity_name(kind: &str) -> String {
    kind.replace("cpu", "CPU").replace('_', " ")
}

/// At most `most` for each row. What coincided is given with its share of the whole run, since something
/// that goes on most of the time coincides with everything.
pub fn stalls<'a>(rows: impl Iterator<Item = &'a Figures>, most: usize) -> Table {
    let mut table =
        Table::new(&["slowest calls", "latency", "at", "coincided with (its share of the run)"], 1);
    for row in rows {
        for stall in row.detail.stalls.iter().take(most) {
            let round =
                stall.round.and_then(|number| row.detail.rounds.get(number.wrapping_sub(1)));
            let activity = round.map_or(&row.detail.activity, |round| &round.activity);
            let explain = |kind: &String| match activity.get(kind) {
                Some(&share) => format!("{} ({})", activity_name(kind), percent(share)),
                None => activity_name(kind),
            };
            let causes = Vec::from_iter(stall.coincided.iter().map(explain));
            let causes = if causes.is_empty() { "nothing seen".into() } else { causes.join(", ") };
            let round = stall.round.map_or(String::new(), |round| format!("round {round}, "));
            let at = format!("{round}{:.3} s", stall.at_seconds);
            table.rows.push(vec![format!("  {}", row.name), micros(stall.latency_us), at, causes]);
        }
    }
    table
}

/// Lowest rate first.
pub fn steps(sweep: &Sweep) -> Table {
    let mut table = Table::new(&["rate", "reached", "p50", "p99", "p99.9", "max", "goal"], 1);
    let mut steps = Vec::from_iter(&sweep.steps);
    steps.sort_by(|a, b| a.rate.total_cmp(&b.rate));
    for step in steps {
        let verdict = match (step.held, step.figures.kept_up) {
            (true, _) => "held",
            (_, Some(false)) => "rate not reached",
            _ => "missed",
        };
        let rates = [step.rate, step.figures.records_per_sec].map(rate);
        table.rows.push(
            [&rates[..], &latency_cells(&step.figures.latency_us), &[verdict.into()]].concat(),
        );
    }
    table
}

fn sweep_answer(sweep: &Sweep, is_interrupted: bool) -> String {
    let goal = micros(sweep.max_p99_us);
    let Some(found) = sweep.sustainable_rate else {
        return match is_interrupted {
            true => "none, as the sweep was interrupted before it had repeated a rate".into(),
            false => format!("no rate held a p99 of {goal} in every try"),
        };
    };
    let is_highest = sweep.steps.iter().all(|step| step.rate <= found);
    let bound = if is_highest { ", the highest rate tried" } else { "" };
    let doubt = if sweep.noisy { ", but the host is too noisy for one answer" } else { "" };
    format!("{} records a second held a p99 of {goal} in every try{bound}{doubt}", rate(found))
}

pub fn gates(gates: &[Gate]) -> impl Iterator<Item = Fact> {
    let outcome = |gate: &Gate| if gate.passed { "passed" } else { "FAILED" };
    gates
        .iter()
        .map(move |gate| ("Gate", format!("{} {}: {}", gate.option, outcome(gate), gate.message)))
}

pub fn verdict(document: &Document) -> Vec<Fact> {
    let run = &document.run;
    let memory = run
        .peak_resident_bytes
        .map(|bytes| ("Memory", format!("{} resident at the peak", size(bytes))));
    let mut facts = Vec::from_iter(memory);
    facts.extend(run.warnings.iter().map(|warning| ("Warning", warning.clone())));
    facts.extend(
        document.sweep.iter().map(|sweep| ("Answer", sweep_answer(sweep, run.interrupted))),
    );
    facts.extend(gates(&document.gates));
    facts.push((
        "Result",
        match (run.errors, document.origin.command.as_str()) {
            (0, command) if command != "read" && document.rows().count() == 1 => "no errors".into(),
            (0, _) => "no errors; every record read was the one written".into(),
            (errors, _) => format!("FAILED with {}", counted(errors as u64, "error")),
        },
    ));
    facts
}
