//! Compares medians with a target.

use super::results::{Measured, MeasuredRow};
use crate::job::{Subject, Work};
use crate::measure::Figure;

#[derive(Debug)]
pub struct Target {
    pub row: &'static str,
    pub ours: &'static str,
    pub figure: Figure,
    pub against: Against,
    pub goal: Goal,
}

#[derive(Clone, Copy, Debug)]
pub enum Against {
    /// The other log with the best headline figure. fio is not a log.
    BestPeer,
    /// The same, of those whose writers are threads.
    BestPeerOnThreads,
    /// The other log that is best at the target's own figure.
    EveryPeer,
    Named(&'static str),
    /// The goal is for the figure itself.
    Nothing,
}

#[derive(Clone, Copy, Debug)]
pub enum Goal {
    AtLeast(f64),
    Above(f64),
    AtMost(f64),
    Below(f64),
    /// The ratio is only given.
    Report,
}

impl Goal {
    /// Its sign and its number.
    pub fn bound(self) -> Option<(char, f64)> {
        match self {
            Self::AtLeast(bound) => Some(('≥', bound)),
            Self::Above(bound) => Some(('>', bound)),
            Self::AtMost(bound) => Some(('≤', bound)),
            Self::Below(bound) => Some(('<', bound)),
            Self::Report => None,
        }
    }

    fn is_met_by(self, value: f64) -> Option<bool> {
        match self {
            Self::AtLeast(bound) => Some(value >= bound),
            Self::Above(bound) => Some(value > bound),
            Self::AtMost(bound) => Some(value <= bound),
            Self::Below(bound) => Some(value < bound),
            Self::Report => None,
        }
    }
}

pub struct Verdict<'a> {
    pub target: &'a Target,
    pub rival: Option<&'a Measured>,
    /// Our figure, over the rival's if there is one.
    pub value: f64,
    pub met: Option<bool>,
}

impl Target {
    /// `None` if the run left out a side of the comparison.
    pub fn judge<'a>(&'a self, rows: &'a [MeasuredRow]) -> Option<Verdict<'a>> {
        let row = rows.iter().find(|row| row.name == self.row)?;
        let named = |name| row.contenders.iter().find(|contender| contender.name == name);
        let headline = *row.columns.first()?;
        let rival = match self.against {
            Against::BestPeer => Some(best_peer(row, headline, |_| true)?),
            Against::BestPeerOnThreads => Some(best_peer(row, headline, |peer| {
                matches!(peer.work, Work::Durable { as_tasks: false, .. })
            })?),
            Against::EveryPeer => Some(best_peer(row, self.figure, |_| true)?),
            Against::Named(name) => Some(named(name)?),
            Against::Nothing => None,
        };
        let theirs = rival.map_or(Some(1.0), |rival| rival.median(self.figure))?;
        let value = named(self.ours)?.median(self.figure)? / theirs;
        Some(Verdict { target: self, rival, value, met: self.goal.is_met_by(value) })
    }
}

fn best_peer(
    row: &MeasuredRow,
    figure: Figure,
    counts: fn(&Measured) -> bool,
) -> Option<&Measured> {
    let sign = if figure.more_is_better() { 1.0 } else { -1.0 };
    let is_peer = |each: &&Measured| !matches!(each.subject, Subject::Uringlog | Subject::Fio);
    let peers = row.contenders.iter().filter(is_peer).filter(|peer| counts(peer));
    let scored = peers.filter_map(|peer| Some((peer, sign * peer.median(figure)?)));
    scored.max_by(|(_, a), (_, b)| a.total_cmp(b)).map(|(peer, _)| peer)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::measure::Sample;

    fn judge(figure: Figure, against: Against, goal: Goal) -> Option<(f64, Option<bool>)> {
        let measured = |subject: Subject, operations, p99| Measured {
            name: subject.name().into(),
            subject,
            settings: String::new(),
            work: Work::Durable { writers: 1, as_tasks: subject == Subject::Okaywal, seconds: 1.0 },
            samples: vec![Sample {
                operations,
                seconds: 1.0,
                p99_ns: Some(p99),
                ..Sample::default()
            }],
        };
        let rows = [MeasuredRow {
            name: "row".into(),
            title: String::new(),
            columns: vec![Figure::Rate],
            contenders: vec![
                measured(Subject::Uringlog, 200, 2000),
                measured(Subject::Commitlog, 50, 1000),
                measured(Subject::Okaywal, 100, 4000),
                measured(Subject::Fio, 400, 1000),
            ],
            absent: Vec::new(),
        }];
        let target = Target { row: "row", ours: "uringlog", figure, against, goal };
        target.judge(&rows).map(|verdict| (verdict.value, verdict.met))
    }

    #[test]
    fn the_best_peer_is_the_fastest_other_log_even_when_latency_is_compared() {
        assert_eq!(judge(Figure::Rate, Against::BestPeer, Goal::Report), Some((2.0, None)));
        let p99 = judge(Figure::P99, Against::BestPeer, Goal::Below(1.0));
        assert_eq!(p99, Some((0.5, Some(true))));
    }

    #[test]
    fn the_lowest_latency_must_beat_a_slower_peer_too() {
        let p99 = judge(Figure::P99, Against::EveryPeer, Goal::Below(1.0));
        assert_eq!(p99, Some((2.0, Some(false))));
    }

    #[test]
    fn threads_are_compared_with_threads() {
        let rate = judge(Figure::Rate, Against::BestPeerOnThreads, Goal::Report);
        assert_eq!(rate, Some((4.0, None)));
    }

    #[test]
    fn a_tie_meets_only_an_inclusive_goal() {
        let met = |goal| judge(Figure::Rate, Against::Named("fio"), goal).unwrap().1.unwrap();
        assert!(met(Goal::AtLeast(0.5)) && met(Goal::AtMost(0.5)));
        assert!(!met(Goal::Above(0.5)) && !met(Goal::Below(0.5)) && !met(Goal::AtLeast(0.9)));
    }

    #[test]
    fn a_rival_that_did_not_run_gives_no_verdict() {
        assert_eq!(judge(Figure::Rate, Against::Named("kafka"), Goal::AtLeast(1.0)), None);
    }
}
