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

    /// Whether this median is at most a tenth above that of `other`. `None` if the noise in the two
    /// is enough to put it on either side of that line.
    pub fn is_no_worse_than(&self, other: &Self) -> Option<bool> {
        let excess = self.median() - other.median() * 1.1;
        (excess.abs() > self.allowance(other)).then_some(excess < 0.0)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn noise_never_turns_a_slower_sample_into_a_pass() {
        let sample = |values: [f64; 3]| Sample::from_iter(values);
        let peer = sample([0.99, 1.0, 1.01]);
        assert_eq!(sample([0.1, 2.0, 9.0]).is_no_worse_than(&peer), None);
        assert_eq!(sample([1.9, 2.0, 2.1]).is_no_worse_than(&peer), Some(false));
        assert_eq!(peer.is_no_worse_than(&peer), Some(true));
    }
}
