use std::time::Duration;

/// A wait that doubles with each failure.
#[derive(Clone, Copy)]
pub(crate) struct Backoff {
    pub(crate) first: Duration,
    pub(crate) longest: Duration,
}

impl Backoff {
    pub(crate) fn at_most(self, longest: Duration) -> Self {
        Self {
            first: self.first,
            longest: self.longest.min(longest),
        }
    }

    /// It is cut by up to half, at random.
    pub(crate) fn after(self, failures: u32) -> Duration {
        let factor = 2_u32.saturating_pow(failures.saturating_sub(1));
        let doubled = self.first.saturating_mul(factor).min(self.longest);
        doubled.mul_f64(1.0 - rand::random::<f64>() / 2.0)
    }
}
