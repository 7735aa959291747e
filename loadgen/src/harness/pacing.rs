//! When calls are due, and when they stop.

use std::time::Duration;

use fastrand::Rng;

use super::nanos;

/// How long past the deadline calls that were due before it are still made. Dropping them at once
/// would hide a stall at the end of the run; never dropping them would let an overload run on.
const CATCH_UP_NANOS: u64 = 1_000_000_000;

/// How calls are spaced.
#[derive(Clone, Copy)]
pub enum Spacing {
    /// This many are due at once, at even intervals.
    Even(u64),
    Poisson {
        seed: u64,
    },
}

/// When each of a series of calls is due.
#[derive(Clone, Copy)]
pub struct Schedule {
    nanos_per_call: f64,
    pub spacing: Spacing,
}

impl Schedule {
    pub fn new(calls_per_second: f64, spacing: Spacing) -> Self {
        Self { nanos_per_call: 1e9 / calls_per_second, spacing }
    }

    /// The share of caller number `index`, out of `callers`.
    pub fn arrivals(self, index: u64, callers: u64) -> Arrivals {
        let seed = if let Spacing::Poisson { seed } = self.spacing { seed } else { 0 };
        let random = Rng::with_seed(Rng::with_seed(seed).u64(..) ^ Rng::with_seed(!index).u64(..));
        Arrivals { schedule: self, call: index, callers, last: 0.0, random }
    }
}

pub struct Arrivals {
    schedule: Schedule,
    call: u64,
    callers: u64,
    last: f64,
    random: Rng,
}

impl Arrivals {
    #[inline]
    pub fn next_due(&mut self) -> u64 {
        let Schedule { nanos_per_call, spacing } = self.schedule;
        self.last = match spacing {
            Spacing::Even(burst) => (self.call - self.call % burst) as f64 * nanos_per_call,
            // Independent Poisson streams add up to a Poisson stream.
            Spacing::Poisson { .. } => {
                self.last - (1.0 - self.random.f64()).ln() * nanos_per_call * self.callers as f64
            }
        };
        self.call += self.callers;
        self.last.round() as u64
    }
}

/// The clock's reading at which a phase stops making calls.
#[derive(Clone, Copy)]
pub struct Deadline(u64);

impl Deadline {
    pub const NEVER: Self = Self(u64::MAX);

    pub fn new(warmup: Duration, duration: Option<Duration>) -> Self {
        duration.map_or(Self::NEVER, |duration| Self(nanos(warmup + duration)))
    }

    pub fn reading(self) -> Option<u64> {
        (self.0 < u64::MAX).then_some(self.0)
    }

    /// Whether a call that is `due` should no longer be made `now`.
    #[inline]
    pub fn excludes(&self, due: u64, now: u64) -> bool {
        due >= self.0 || now >= self.0.saturating_add(CATCH_UP_NANOS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The gaps between the calls of three callers who make 1,000 a second between them.
    fn gaps(spacing: Spacing) -> Vec<u64> {
        let mut due = Vec::new();
        for index in 0..3 {
            let mut arrivals = Schedule::new(1_000.0, spacing).arrivals(index, 3);
            let times = std::iter::repeat_with(|| arrivals.next_due());
            due.extend(times.take_while(|&time| time < 30_000_000_000));
        }
        due.sort_unstable();
        due.windows(2).map(|pair| pair[1] - pair[0]).collect()
    }

    #[test]
    fn every_spacing_keeps_the_rate_and_has_its_own_shape() {
        assert_eq!(gaps(Spacing::Even(1)), [1_000_000; 29_999]);
        assert_eq!(gaps(Spacing::Even(4)), [0, 0, 0, 4_000_000].repeat(7_500)[..29_999]);

        let poisson = gaps(Spacing::Poisson { seed: 1 });
        assert!((29_400..30_600).contains(&poisson.len()), "{}", poisson.len());
        for means in [1, 3] {
            let longer = poisson.iter().filter(|&&gap| gap > means * 1_000_000).count();
            let expected = (-(means as f64)).exp();
            assert!((longer as f64 / poisson.len() as f64 - expected).abs() < 0.01);
        }
        assert!(poisson != gaps(Spacing::Poisson { seed: 2 }));
    }
}
