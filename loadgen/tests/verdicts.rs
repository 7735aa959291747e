//! Rounds, gates, sweeps and comparisons.

mod common;

use std::fs;

use common::{Sandbox, number};
use serde_json::{Value, json};

const RELEASE_1: &str = include_str!("fixtures/release-1.json");

/// Saves release 1's report as `name`, with its rate and p99 multiplied.
fn save_scaled(sandbox: &Sandbox, name: &str, rate: f64, p99: f64) {
    let mut report: Value = serde_json::from_str(RELEASE_1).unwrap();
    report["records_per_sec"] = json!(number(&report["records_per_sec"]) * rate);
    report["latency_us"]["p99"] = json!(number(&report["latency_us"]["p99"]) * p99);
    fs::write(sandbox.path(name), report.to_string()).unwrap();
}

#[test]
fn every_field_of_release_1s_report_is_still_there() {
    fn assert_has_all(old: &Value, new: &Value, path: &str) {
        assert!(
            old.is_null() || std::mem::discriminant(old) == std::mem::discriminant(new),
            "{path}"
        );
        for (name, value) in old.as_object().into_iter().flatten() {
            assert_has_all(value, new.get(name).expect(name), &format!("{path}.{name}"));
        }
        if let Some(first) = old.get(0) {
            assert_has_all(first, new.get(0).unwrap_or(first), path);
        }
    }
    let report = Sandbox::new().report("write --records 10");
    assert_has_all(&serde_json::from_str(RELEASE_1).unwrap(), &report, "");
}

#[test]
fn rounds_give_the_median_and_the_spread() {
    let sandbox = Sandbox::new();
    let report = sandbox.report("write --records 200 --rounds 3");
    for (figure, spread) in [("/records_per_sec", "records_per_sec"), ("/latency_us/p99", "p99_us")]
    {
        let rounds = report["rounds"].as_array().unwrap().iter();
        let mut values = Vec::from_iter(rounds.map(|round| number(round.pointer(figure).unwrap())));
        values.sort_by(f64::total_cmp);
        assert_eq!((values.len(), number(report.pointer(figure).unwrap())), (3, values[1]));
        assert_eq!(report["spread"][spread], json!([values[0], values[2]]));
    }
    assert!(sandbox.scratch_is_empty());
}

#[test]
fn gates_decide_the_exit_status_and_the_report_is_still_written() {
    let sandbox = Sandbox::new();
    sandbox.run("write --records 20 --max-p99 1h --min-rate 0.001");
    sandbox.fails("write --records 20 --max-p99 1ns --json out.json", 1, "--max-p99");
    assert_eq!(sandbox.json("out.json")["gates"][0]["passed"], false);
    sandbox.fails("write --records 20 --max-p99 1h --min-rate 1e12", 1, "--min-rate");
}

#[test]
fn a_sweep_repeats_its_answer_and_leaves_a_log_that_can_be_read() {
    let sandbox = Sandbox::new();
    let sweep =
        "sweep --dir d --duration 300ms --record-size 10 --rate 1500 --max-p99 1h --rounds 2";
    // Whether a rate is reached depends on the machine, so only the report's own logic is checked.
    let status = sandbox.command(&format!("{sweep} --json out.json")).output().unwrap().status;
    let report = sandbox.json("out.json");
    let (steps, answer) = (report["steps"].as_array().unwrap(), &report["sustainable_rate"]);
    assert_eq!((status.success(), &report["errors"]), (!answer.is_null(), &0.into()));
    assert!(
        steps.iter().any(|step| step["rate"] == 750.0)
            && steps.iter().any(|it| it["rate"] == 1500.0)
    );
    for step in steps {
        assert_eq!(step["held"], number(&step["records_per_sec"]) >= 0.95 * number(&step["rate"]));
        assert!(number(&step["stages_us"]["sync"]["count"]) == number(&step["records"]));
    }
    let tries = Vec::from_iter(steps.iter().filter(|step| step["rate"] == *answer));
    assert!(answer.is_null() || tries.len() == 2 && tries.iter().all(|step| step["held"] == true));
    let left = &sandbox.report("read --dir d --pattern sequential")["records"];
    assert_eq!(*left, steps[steps.len() - 1]["records"]);
}

#[test]
fn a_sweep_that_holds_nothing_says_so_and_deletes_no_earlier_records() {
    let sandbox = Sandbox::new();
    sandbox.run("write --dir d --records 7");
    sandbox.fails(
        "sweep --dir d --max-p99 1ns --duration 20ms --records 500 --json out.json",
        1,
        "no rate held",
    );
    let report = sandbox.json("out.json");
    assert_eq!(report.get("sustainable_rate"), Some(&Value::Null));
    let steps = report["steps"].as_array().unwrap();
    let swept: f64 = steps.iter().map(|step| number(&step["records"])).sum();
    assert!(sandbox.records("d").iter().flatten().count() as f64 > swept + 7.0);
}

#[test]
fn a_regression_is_a_rate_or_p99_that_is_worse_by_more_than_the_limit() {
    let sandbox = Sandbox::new();
    save_scaled(&sandbox, "base", 1.0, 1.0);
    for (rate, p99, fault) in [
        (0.9, 1.1, ""),
        (3.0, 0.1, ""),
        (0.89, 1.0, "records/s is 11.0%"),
        (1.0, 1.2, "p99 is 20.0%"),
    ] {
        save_scaled(&sandbox, "later", rate, p99);
        sandbox.run("compare base later");
        let gated = "compare base base later --max-regression 10%";
        if fault.is_empty() { drop(sandbox.run(gated)) } else { sandbox.fails(gated, 1, fault) }
    }
}

#[test]
fn compare_names_what_changed_within_a_profile() {
    let sandbox = Sandbox::new();
    for (name, profile) in [("a", "merge.bytes=4096"), ("b", "# Tuned\nmerge.bytes=0")] {
        fs::write(sandbox.path("profile"), profile).unwrap();
        sandbox.run(&format!("write --records 9 --profile profile --json {name}"));
    }
    let differences = &serde_json::from_str::<Value>(&sandbox.run("compare a b --json -")).unwrap()
        ["runs"][1]["differences"];
    assert_eq!(*differences, json!([r#"profile_lines=["merge.bytes=0"]"#]));
}

#[test]
fn a_gate_does_not_pass_for_want_of_figures() {
    let sandbox = Sandbox::new();
    let mut report = sandbox.report("mixed --records 50");
    fs::write(sandbox.path("whole"), report.to_string()).unwrap();
    report["measurements"].as_array_mut().unwrap().pop();
    fs::write(sandbox.path("short"), report.to_string()).unwrap();
    sandbox.fails("compare whole short --max-regression 1", 1, "lacks the row seek-offset");
    report["interrupted"] = json!(true);
    fs::write(sandbox.path("stopped"), report.to_string()).unwrap();
    sandbox.fails("compare stopped short --max-regression 1", 1, "run A failed or was interrupted");
}

#[test]
fn an_overload_is_not_taken_for_the_chance_of_poisson_arrivals() {
    let report =
        Sandbox::new().report("write --atomic 2 --arrival poisson --rate 1e9 --records 200");
    assert_eq!(report["kept_up"], false);
}

#[test]
fn a_difference_within_the_spread_of_the_rounds_is_a_tie() {
    let sandbox = Sandbox::new();
    let mut report = sandbox.report("write --records 10 --rounds 2");
    report["spread"]["records_per_sec"] = json!([90.0, 110.0]);
    for (name, rate) in [("a", 100.0), ("b", 110.0), ("c", 130.0), ("d", 70.0)] {
        report["records_per_sec"] = json!(rate);
        fs::write(sandbox.path(name), report.to_string()).unwrap();
    }
    save_scaled(&sandbox, "old", 1.0, 1.0);
    let text = sandbox.run("compare a b c d old --json out.json");
    let cells = &sandbox.json("out.json")["rows"][0]["figures"][0]["runs"];
    assert_eq!([1, 2, 3].map(|run| &cells[run]["verdict"]), ["tie", "better", "worse"]);
    assert!(text.contains("+10.0%  tie"), "{text}");
}

#[test]
fn compare_reads_reports_as_they_get_saved_and_refuses_other_files() {
    let sandbox = Sandbox::new();
    let windows = format!("\u{feff}{}", RELEASE_1.replace('\n', "\r\n"));
    let utf16 = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
    for (name, bytes) in [
        ("a", RELEASE_1.as_bytes()),
        ("bom", windows.as_bytes()),
        ("utf16", &utf16),
        ("other", b"{}"),
        ("cut", &RELEASE_1.as_bytes()[..300]),
    ] {
        fs::write(sandbox.path(name), bytes).unwrap();
    }
    sandbox.run("compare a bom utf16 --max-regression 0");
    for name in ["other", "cut", "absent", "scratch"] {
        sandbox.fails(&format!("compare a {name}"), 2, name);
    }
    sandbox.fails("compare a bom --json ./a", 2, "both an input and an output");
    assert_eq!(sandbox.text("a"), RELEASE_1);
    sandbox.run("write --dir d --records 9");
    sandbox.run("read --dir d --records 9 --json read");
    sandbox.fails("compare a read", 2, "no row in common");
}
