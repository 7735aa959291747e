//! `--max-p99` and `--min-rate`, which decide the exit status.

use anyhow::{Error, anyhow};

use super::document::{Document, Gate};
use crate::cli::GateArgs;
use crate::units::{micros, rate};

pub fn judge(document: &Document, args: &GateArgs) -> Vec<Gate> {
    let (name, latency) = (&document.headline.name, document.headline.latency_us);
    // A sweep that was cut short has not shown that its goal is out of reach.
    let is_undecided = document.run.interrupted
        && document.sweep.as_ref().is_some_and(|it| it.sustainable_rate.is_none());
    let by_latency = args.max_p99.filter(|_| !is_undecided).map(|limit| {
        let limit = limit.as_secs_f64() * 1e6;
        let (passed, message) = match &document.sweep {
            Some(sweep) if sweep.sustainable_rate.is_none() => {
                (false, format!("no rate held a p99 of {} in every try", micros(sweep.max_p99_us)))
            }
            _ if latency.count == 0 => (false, format!("{name} made no call")),
            _ => {
                let message = format!(
                    "{name} has a p99 of {}, against at most {}",
                    micros(latency.p99),
                    micros(limit)
                );
                (latency.p99 <= limit, message)
            }
        };
        Gate { option: "--max-p99".into(), passed, message }
    });
    let by_rate = args.min_rate.map(|least| Gate {
        option: "--min-rate".into(),
        // A paced run that kept its rate exactly must not fail by a rounding error.
        passed: document.rate() >= least * (1.0 - 1e-9),
        message: format!(
            "{name} has {} records a second, against at least {}",
            rate(document.rate()),
            rate(least)
        ),
    });
    by_latency.into_iter().chain(by_rate).collect()
}

/// One error that names every gate which failed, if any did.
pub fn failed_gates(gates: &[Gate]) -> Option<Error> {
    let failed = gates.iter().filter(|gate| !gate.passed);
    let messages = Vec::from_iter(failed.map(|gate| format!("{}: {}", gate.option, gate.message)));
    (!messages.is_empty()).then(|| anyhow!("{}", messages.join("; ")))
}
