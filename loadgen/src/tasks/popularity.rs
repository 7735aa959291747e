//! Which partition a call goes to, and which record a seek looks for.

use std::ops::Range;

use fastrand::Rng;

use crate::cli::Distribution;
use crate::data::noise::hash;

/// Under `recent`, a producer moves to another partition after this many calls, on average.
const MEAN_STAY: u32 = 16;

/// A rank below `count`. The chance of rank r is close to proportional to 1 / (r + 1), with no table to
/// build, so `count` can grow from call to call.
fn zipf(random: &mut Rng, count: u64) -> u64 {
    let rank = (0.5 * (2.0 * count as f64 + 1.0).powf(random.f64()) - 0.5) as u64;
    rank.min(count - 1)
}

/// One producer's choice among its partitions.
pub struct Chooser {
    distribution: Distribution,
    random: Rng,
    count: usize,
    next: usize,
}

impl Chooser {
    pub fn new(distribution: Distribution, seed: u64, count: usize, first: usize) -> Self {
        Self { distribution, random: Rng::with_seed(hash(seed)), count, next: first % count }
    }

    #[inline]
    pub fn choose(&mut self) -> usize {
        let following = match self.distribution {
            Distribution::Zipf => return zipf(&mut self.random, self.count as u64) as usize,
            Distribution::Uniform if self.next + 1 == self.count => 0,
            Distribution::Uniform => self.next + 1,
            Distribution::Recent if self.random.u32(..MEAN_STAY) > 0 => self.next,
            Distribution::Recent => self.random.usize(..self.count),
        };
        std::mem::replace(&mut self.next, following)
    }
}

pub fn partition_to_seek(distribution: Distribution, random: &mut Rng, count: usize) -> usize {
    match distribution {
        Distribution::Zipf => zipf(random, count as u64) as usize,
        Distribution::Uniform | Distribution::Recent => random.usize(..count),
    }
}

/// An offset or a time. `range` is not empty.
#[inline]
pub fn place_to_seek(distribution: Distribution, random: &mut Rng, range: Range<u64>) -> u64 {
    let count = range.end - range.start;
    match distribution {
        Distribution::Uniform => random.u64(range),
        // Hot records that were neighbours would share their pages.
        Distribution::Zipf => range.start + hash(zipf(random, count)) % count,
        Distribution::Recent => range.end - 1 - zipf(random, count),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares<const N: usize>(mut draw: impl FnMut() -> usize) -> [f64; N] {
        let mut shares = [0.0; N];
        (0..100_000).for_each(|_| shares[draw()] += 1e-5);
        shares
    }

    #[test]
    fn partitions_get_the_shares_that_their_distribution_promises() {
        let zipf = [0.48, 0.24, 0.16, 0.12];
        use Distribution::*;
        for (distribution, expected) in [(Uniform, [0.25; 4]), (Recent, [0.25; 4]), (Zipf, zipf)] {
            let mut chooser = Chooser::new(distribution, 1, 4, 0);
            let found: [f64; 4] = shares(|| chooser.choose());
            assert!(found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 0.025), "{found:?}");
        }
    }

    #[test]
    fn recent_seeks_favour_the_end_and_zipf_seeks_a_few_records() {
        let mut random = Rng::with_seed(1);
        let mut of = |distribution| -> [f64; 1000] {
            shares(|| place_to_seek(distribution, &mut random, 500..1500) as usize - 500)
        };
        let hottest = |shares: [f64; 1000]| shares.into_iter().fold(0.0, f64::max);
        let recent = of(Distribution::Recent);
        assert!(
            recent[900..].iter().sum::<f64>() > 0.65 && recent[..100].iter().sum::<f64>() > 0.0
        );
        assert!(
            hottest(of(Distribution::Zipf)) > 0.1 && hottest(of(Distribution::Uniform)) < 0.002
        );
    }
}
