//! Summaries of repeated measurements.

/// Measurements in ascending order; never empty.
pub struct Sample(Vec<f64>);

impl FromIterator<f64> for Sample {
    fn from_iter<I: IntoIterator<Item = f64>>(values: I) -> Self {
        let mut values: Vec<_> = values.into_iter().collect();
        assert!(!values.is_empty(), "nothing was measured");
        values.sort_by(f64::total_cmp);
        Self(values)
    }
}

impl Sample {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Interpolates between the two nearest values.
    pub fn quantile(&self, fraction: f64) -> f64 {
        let rank = fraction * (self.0.len() - 1) as f64;
        let (below, above) = (self.0[rank.floor() as usize], self.0[rank.ceil() as usize]);
        below + (above - below) * rank.fract()
    }

    pub fn least(&self) -> f64 {
        self.quantile(0.0)
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    pub fn greatest(&self) -> f64 {
        self.quantile(1.0)
    }

    /// The range, as a fraction of the median.
    pub fn spread(&self) -> f64 {
        (self.greatest() - self.least()) / self.median()
    }

    /// Whether this median is no higher than that of `other`, give or take the noise in the two.
    pub fn is_no_worse_than(&self, other: &Self) -> bool {
        self.median() - other.median() <= self.allowance(other)
    }

    /// The largest difference between the two medians that counts as noise.
    pub fn allowance(&self, other: &Self) -> f64 {
        self.noise() + other.noise()
    }

    /// Half the interquartile range, which one disturbed run does not widen much.
    fn noise(&self) -> f64 {
        (self.quantile(0.75) - self.quantile(0.25)) / 2.0
    }
}

pub fn geometric_mean(values: impl Iterator<Item = f64>) -> f64 {
    let logarithms: Vec<_> = values.map(f64::ln).collect();
    (logarithms.iter().sum::<f64>() / logarithms.len() as f64).exp()
}
