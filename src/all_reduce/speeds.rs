//! Compares the measured speeds. Bandwidth changes fourfold with a group's shape, so there is no
//! fixed threshold: a figure is compared only with those of groups of the same shape.

use std::collections::HashMap;
use std::fmt;

use super::GroupResult;
use super::trial::Figures;

/// A figure below this share of the median is an outlier.
const SLOW_SHARE: f64 = 0.5;

pub(super) struct Medians {
    teraflops: Option<f64>,
    /// By the numbers of servers and of ranks in a group.
    bandwidths: HashMap<(usize, usize), f64>,
}

/// A figure, and the median of comparable figures if there are any.
pub(super) struct Speed {
    value: f64,
    median: Option<f64>,
    unit: &'static str,
}

impl Medians {
    pub fn of(results: &[GroupResult]) -> Self {
        let mut by_shape: HashMap<_, Vec<f64>> = HashMap::new();
        for result in results {
            by_shape.entry(shape(result)).or_default().extend(bandwidth(result));
        }
        let bandwidths =
            by_shape.into_iter().filter_map(|(shape, values)| Some((shape, median(values)?)));
        let alone = results.iter().filter(|result| result.group.len() == 1);
        let teraflops = alone.flat_map(|result| result.trial.figures()).map(|own| own.teraflops);
        Self { teraflops: median(teraflops.collect()), bandwidths: bandwidths.collect() }
    }

    pub fn bandwidth(&self, result: &GroupResult) -> Option<Speed> {
        let median = self.bandwidths.get(&shape(result)).copied();
        Some(Speed { value: bandwidth(result)?, median, unit: "GB/s" })
    }

    pub fn arithmetic(&self, figures: &Figures) -> Speed {
        Speed { value: figures.teraflops, median: self.teraflops, unit: "TFLOPS" }
    }
}

fn shape(result: &GroupResult) -> (usize, usize) {
    (result.group.len(), result.trial.figures().len())
}

/// The bandwidth of the group's slowest rank. A lone rank sends nothing, and so has none.
fn bandwidth(result: &GroupResult) -> Option<f64> {
    let figures @ [_, _, ..] = result.trial.figures() else { return None };
    figures.iter().map(|own| own.gigabytes_per_second).min_by(f64::total_cmp)
}

/// Of two middle values this takes the higher, so that the slower of two can be an outlier.
fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    (values.len() > 1).then(|| values[values.len() / 2])
}

impl Speed {
    pub fn is_slow(&self) -> bool {
        self.median.is_some_and(|median| self.value < median * SLOW_SHARE)
    }
}

impl fmt::Display for Speed {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", three_digits(self.value), self.unit)?;
        if let Some(median) = self.median {
            write!(formatter, " (median {})", three_digits(median))?;
        }
        Ok(())
    }
}

fn three_digits(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 6.0) as usize;
    format!("{value:.decimals$}")
}
