//! One quantity, measured for Refit and for its baseline. Less is always better.

use std::fmt;

use serde::Serialize;

/// How often a timed benchmark runs. The median is reported.
pub(super) const RUNS: usize = 3;

#[derive(Debug, Serialize)]
pub(super) struct Figure {
    pub(super) quantity: &'static str,
    pub(super) refit: Series,
    #[serde(skip_serializing_if = "Series::is_empty")]
    pub(super) baseline: Series,
    /// The most that Refit's median should be.
    pub(super) target: Option<f64>,
}

/// The samples of one contender.
#[derive(Debug, Serialize)]
pub(super) struct Series {
    name: &'static str,
    pub(super) median: f64,
    samples: Vec<f64>,
}

impl Figure {
    /// One sample of something that no baseline does.
    pub(super) fn alone(quantity: &'static str, value: f64) -> Self {
        let (refit, baseline) = (Series::new("Refit", [value]), Series::new("", []));
        Self { quantity, refit, baseline, target: None }
    }

    pub(super) fn at_most(self, target: f64) -> Self {
        Self { target: Some(target), ..self }
    }
}

impl Series {
    fn is_empty(&self) -> bool {
        self.samples.is_empty()
    }

    /// With an even number of samples, the median is the worse of the middle two.
    pub(super) fn new(name: &'static str, samples: impl IntoIterator<Item = f64>) -> Self {
        let samples: Vec<f64> = samples.into_iter().collect();
        let mut sorted = samples.clone();
        sorted.sort_by(f64::total_cmp);
        Self { name, median: sorted.get(sorted.len() / 2).copied().unwrap_or(f64::NAN), samples }
    }
}

impl fmt::Display for Series {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:>5.2}", self.name, self.median)
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:<46}{}", self.quantity, self.refit)?;
        if !self.baseline.is_empty() {
            write!(f, "   {}", self.baseline)?;
        }
        let Some(target) = self.target else { return Ok(()) };
        let verdict = if self.refit.median <= target { "met" } else { "MISSED" };
        write!(f, "   target {target:.2}: {verdict}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_verdict_rests_on_the_median() {
        let figure = |target| Figure {
            quantity: "seconds",
            refit: Series::new("Refit", [9.0, 1.0, 2.0]),
            baseline: Series::new("Serf", [8.0]),
            target: Some(target),
        };
        assert!(figure(2.0).to_string().ends_with("Refit  2.00   Serf  8.00   target 2.00: met"));
        assert!(figure(1.9).to_string().ends_with("MISSED"));
    }
}
