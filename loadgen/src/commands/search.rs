//! How a sweep chooses its rates: a ladder for the curve, halving to find the limit, and then repeats on
//! both sides of the limit. A rate is *sustainable* if every try at it held the goal.

const RUNG_RATIO: f64 = 4.0;
const MOST_RUNGS: usize = 6;
/// Halving ends once a rate that held is this close to one that failed.
const RESOLUTION: f64 = 1.1;
/// Tries that disagree over a wider span of rates than this give no one answer.
const WIDEST_DOUBT: f64 = 1.25;

pub struct Verdict {
    pub sustainable: Option<f64>,
    /// The highest rate at which any try held.
    pub highest_held: Option<f64>,
    /// The lowest rate at which any try failed.
    pub lowest_failed: Option<f64>,
    pub is_noisy: bool,
}

/// Each try's rate, and whether that try held.
#[derive(Default)]
struct Tries(Vec<(f64, bool)>);

impl Tries {
    fn rates(&self, held: bool) -> impl Iterator<Item = f64> {
        self.0.iter().filter(move |it| it.1 == held).map(|it| it.0)
    }

    fn count(&self, rate: f64) -> usize {
        self.0.iter().filter(|it| it.0 == rate).count()
    }

    /// The highest rate that has never failed, and the next above it that has.
    fn limit(&self) -> Option<(f64, Option<f64>)> {
        let never_failed = |&rate: &f64| self.rates(false).all(|failed| failed != rate);
        let best = self.rates(true).filter(never_failed).reduce(f64::max)?;
        Some((best, self.rates(false).filter(|&rate| rate > best).reduce(f64::min)))
    }

    /// The rate to try next, once the ladder is climbed.
    fn next(&self, floor: f64, repeats: usize) -> Option<f64> {
        let Some((best, failed)) = self.limit() else {
            let lowest = self.rates(false).reduce(f64::min)?;
            return (lowest > floor * RESOLUTION).then(|| round(floor.max(lowest / RUNG_RATIO)));
        };
        let middle = failed.map(|failed| round((best * failed).sqrt()));
        let is_wide = failed.is_some_and(|failed| failed > best * RESOLUTION);
        let unconfirmed = [Some(best), failed].into_iter().flatten();
        let repeat =
            unconfirmed.filter(|&it| self.count(it) < repeats).min_by_key(|&it| self.count(it));
        middle.filter(|&rate| is_wide && self.count(rate) == 0).or(repeat)
    }

    fn verdict(&self, repeats: usize) -> Verdict {
        let is_confirmed = |&rate: &f64| {
            self.rates(true).filter(|&it| it == rate).count() == self.count(rate).max(repeats)
        };
        let highest_held = self.rates(true).reduce(f64::max);
        let lowest_failed = self.rates(false).reduce(f64::min);
        let sustainable = self.rates(true).filter(is_confirmed).reduce(f64::max);
        let disagree = highest_held
            .zip(lowest_failed)
            .is_some_and(|(held, failed)| held > failed * WIDEST_DOUBT);
        let is_loose =
            highest_held.is_some_and(|held| sustainable.is_none_or(|it| held > it * WIDEST_DOUBT));
        Verdict { sustainable, highest_held, lowest_failed, is_noisy: disagree || is_loose }
    }
}

/// To three digits.
fn round(rate: f64) -> f64 {
    format!("{rate:.2e}").parse().unwrap_or(rate)
}

/// Tries rates from `floor` to `ceiling`. `holds` makes one try, or gives `None` to end the sweep.
pub fn search(
    floor: f64,
    ceiling: f64,
    repeats: usize,
    mut holds: impl FnMut(f64) -> Option<bool>,
) -> Verdict {
    let below = std::iter::successors(Some(ceiling / 2.0), |rate| Some(rate / RUNG_RATIO));
    let mut ladder = vec![ceiling];
    ladder.extend(below.take_while(|&rate| rate >= floor).take(MOST_RUNGS - 1).map(round));
    // Bounds a search that noise keeps sending downwards.
    let (mut tries, most_tries) = (Tries::default(), MOST_RUNGS + 6 + 6 * repeats);
    while tries.0.len() < most_tries
        && let Some(rate) = ladder.pop().or_else(|| tries.next(floor, repeats))
        && let Some(held) = holds(rate)
    {
        tries.0.push((rate, held));
    }
    // Whatever is left unconfirmed gets its repeats, with no more halving.
    while tries.0.len() >= most_tries
        && let Some((rate, _)) = tries.limit().filter(|&(rate, _)| tries.count(rate) < repeats)
        && let Some(held) = holds(rate)
    {
        tries.0.push((rate, held));
    }
    tries.verdict(repeats)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(mut holds: impl FnMut(f64) -> bool) -> (Verdict, Vec<f64>) {
        let mut tried = Vec::new();
        let verdict = search(50.0, 1e6, 3, |rate| {
            tried.push(rate);
            Some(holds(rate))
        });
        (verdict, tried)
    }

    #[test]
    fn a_sharp_limit_is_found_within_a_tenth_and_tried_on_both_sides() {
        for limit in [60.0, 2_000.0, 31_000.0, 333_333.0, 999_999.0] {
            let (verdict, tried) = run(|rate| rate <= limit);
            let (found, failed) = (verdict.sustainable.unwrap(), verdict.lowest_failed.unwrap());
            assert!(found <= limit && limit < failed && failed <= found * 1.1, "{tried:?}");
            assert_eq!(
                [found, failed].map(|it| tried.iter().filter(|&&rate| rate == it).count()),
                [3; 2]
            );
            assert!(!verdict.is_noisy && tried.len() <= 17, "{tried:?}");
        }
    }

    #[test]
    fn a_goal_that_always_or_never_holds_gives_the_ceiling_or_nothing() {
        let (always, never) = (run(|_| true).0, run(|_| false).0);
        assert_eq!((always.sustainable, always.is_noisy), (Some(1e6), false));
        assert_eq!((never.sustainable, never.is_noisy), (None, false));
    }

    #[test]
    fn a_noisy_host_is_called_so_and_no_rate_that_ever_failed_is_the_answer() {
        let mut noisy_runs = 0;
        for seed in 0..200 {
            let (mut random, mut failed) = (fastrand::Rng::with_seed(seed), Vec::new());
            let (verdict, tried) = run(|rate| {
                let holds = rate < 200_000.0 && random.bool();
                failed.extend((!holds).then_some(rate));
                holds
            });
            if let Some(found) = verdict.sustainable {
                assert!(
                    !failed.contains(&found)
                        && tried.iter().filter(|&&it| it == found).count() >= 3
                );
            }
            assert!(tried.len() < 60);
            noisy_runs += u32::from(verdict.is_noisy);
        }
        assert!(noisy_runs > 150, "{noisy_runs}");
    }

    #[test]
    fn a_sweep_that_is_cut_short_claims_no_rate_that_it_did_not_repeat() {
        let mut left = 7;
        let verdict = search(50.0, 1e6, 3, |rate| {
            left -= 1;
            (left > 0).then_some(rate < 1e5)
        });
        assert_eq!((verdict.sustainable, verdict.highest_held), (None, Some(31_200.0)));
    }
}
