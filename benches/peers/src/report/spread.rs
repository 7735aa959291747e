//! The median and range of a figure over the rounds.

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spread {
    pub min: f64,
    pub median: f64,
    pub max: f64,
}

impl Spread {
    pub fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut values = Vec::from_iter(values);
        values.sort_by(f64::total_cmp);
        let (&min, &max) = (values.first()?, values.last()?);
        let median = values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]);
        Some(Self { min, median, max })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outlier_widens_the_range_but_leaves_the_median() {
        let spread = Spread::of([3.0, 900.0, 1.0, 2.0, 4.0]);
        assert_eq!(spread, Some(Spread { min: 1.0, median: 3.0, max: 900.0 }));
    }

    #[test]
    fn an_even_count_takes_the_middle_of_two_and_none_has_no_spread() {
        assert_eq!(Spread::of([4.0, 1.0, 2.0, 9.0]).unwrap().median, 3.0);
        assert_eq!(Spread::of([]), None);
    }
}
