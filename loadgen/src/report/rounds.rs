//! One row over several rounds: its medians and its spread.

use super::Measurement;
use super::document::{Figures, Percentiles, Round, Spread};
use crate::harness::{STALLS_KEPT, Stall};

/// Never empty.
pub struct Row(pub Vec<Measurement>);

impl Row {
    /// The middle round: by p99 if the rate was fixed, and otherwise by rate.
    pub fn typical(&self) -> &Measurement {
        let badness = |it: &Measurement| match it.figures.kept_up {
            Some(_) => it.figures.latency_us.p99,
            None => -it.figures.records_per_sec,
        };
        let mut rounds = Vec::from_iter(&self.0);
        rounds.sort_by(|a, b| badness(a).total_cmp(&badness(b)));
        rounds[rounds.len() / 2]
    }

    fn sorted(&self, figure: impl Fn(&Figures) -> f64) -> Vec<f64> {
        let mut values = Vec::from_iter(self.0.iter().map(|round| figure(&round.figures)));
        values.sort_by(f64::total_cmp);
        values
    }

    fn median(&self, figure: impl Fn(&Figures) -> f64) -> f64 {
        let values = self.sorted(figure);
        values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
    }

    fn range(&self, figure: impl Fn(&Figures) -> f64) -> [f64; 2] {
        let values = self.sorted(figure);
        [values[0], values[values.len() - 1]]
    }

    /// The typical round's figures, with the median rates and latencies, and the longest stalls of all.
    pub fn figures(&self) -> Figures {
        let mut figures = self.typical().figures.clone();
        if self.0.len() == 1 {
            return figures;
        }
        let median = |latency: fn(&Percentiles) -> f64| self.median(|it| latency(&it.latency_us));
        figures.records_per_sec = self.median(|it| it.records_per_sec);
        figures.detail.bytes_per_sec = self.median(|it| it.detail.bytes_per_sec);
        figures.latency_us = Percentiles {
            count: figures.latency_us.count,
            mean: median(|it| it.mean),
            p50: median(|it| it.p50),
            p90: median(|it| it.p90),
            p99: median(|it| it.p99),
            p999: median(|it| it.p999),
            p9999: median(|it| it.p9999),
            max: median(|it| it.max),
        };
        let detail = &mut figures.detail;
        detail.spread = Some(Spread {
            records_per_sec: self.range(|it| it.records_per_sec),
            p50_us: self.range(|it| it.latency_us.p50),
            p99_us: self.range(|it| it.latency_us.p99),
            p999_us: self.range(|it| it.latency_us.p999),
            max_us: self.range(|it| it.latency_us.max),
        });
        detail.stalls.clear();
        for (number, round) in (1..).zip(self.0.iter().map(|round| &round.figures)) {
            detail.rounds.push(Round {
                records_per_sec: round.records_per_sec,
                latency_us: round.latency_us,
                activity: round.detail.activity.clone(),
            });
            let stalls = round.detail.stalls.iter().cloned();
            detail.stalls.extend(stalls.map(|stall| Stall { round: Some(number), ..stall }));
        }
        detail.stalls.sort_by(|a, b| b.latency_us.total_cmp(&a.latency_us));
        detail.stalls.truncate(STALLS_KEPT);
        figures
    }
}
