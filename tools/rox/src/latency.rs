// SPDX-License-Identifier: GPL-2.0

//! A QP's histogram of latency.

use crate::items::Counter;

#[derive(Debug)]
pub struct Histogram {
    /// Each bucket's upper bound in nanoseconds, and its count. The last bound is infinite.
    pub buckets: Vec<(f64, u64)>,
    pub sum_ns: u64,
}

fn upper_bound(name: &str) -> Option<f64> {
    if name == "latency_longer" {
        return Some(f64::INFINITY);
    }
    (name
        .strip_prefix("latency_below_")?
        .strip_suffix("ns")?
        .parse())
    .ok()
}

/// Which of a list of counters make up a histogram.
pub struct Layout {
    /// Upper bounds, and positions in the list.
    buckets: Vec<(f64, usize)>,
    sum: usize,
}

impl Layout {
    pub fn of(counters: &[Counter]) -> Option<Self> {
        let mut buckets: Vec<_> = (counters.iter().enumerate())
            .filter_map(|(position, it)| Some((upper_bound(&it.name)?, position)))
            .collect();
        buckets.sort_by(|a, b| a.0.total_cmp(&b.0));
        let sum = counters.iter().position(|it| it.name == "latency_sum_ns")?;
        Some(Self { buckets, sum })
    }

    /// Makes a histogram from the value of the counter at each position.
    pub fn histogram(&self, value: impl Fn(usize) -> u64) -> Histogram {
        Histogram {
            buckets: (self.buckets.iter().map(|&(bound, it)| (bound, value(it)))).collect(),
            sum_ns: value(self.sum),
        }
    }
}

impl Histogram {
    pub fn count(&self) -> u64 {
        self.buckets.iter().map(|(_, count)| count).sum()
    }

    pub fn mean_ns(&self) -> Option<u64> {
        self.sum_ns.checked_div(self.count())
    }

    /// Takes requests to be spread evenly within a bucket, and at the start of the endless one.
    pub fn percentile_ns(&self, percent: f64) -> Option<u64> {
        let mut rank = self.count() as f64 * percent / 100.0;
        let mut lower = 0.0;
        for &(upper, count) in &self.buckets {
            let count = count as f64;
            if count > 0.0 && rank <= count {
                let width = if upper.is_finite() {
                    upper - lower
                } else {
                    0.0
                };
                return Some((lower + width * rank / count).round() as u64);
            }
            rank -= count;
            lower = upper;
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn histogram(values: [u64; 5]) -> Histogram {
        let names = [
            "latency_longer",
            "tx_pkts",
            "latency_below_100ns",
            "latency_below_300ns",
            "latency_sum_ns",
        ];
        let counters = names.map(|name| Counter {
            number: 0,
            name: name.to_owned(),
            unit: "events",
        });
        Layout::of(&counters).unwrap().histogram(|it| values[it])
    }

    #[test]
    fn percentiles_are_interpolated() {
        let histogram = histogram([1, 77, 19, 80, 20_000]);
        assert_eq!((histogram.count(), histogram.mean_ns()), (100, Some(200)));
        assert_eq!(histogram.percentile_ns(9.5), Some(50));
        assert_eq!(histogram.percentile_ns(59.0), Some(200));
        assert_eq!(histogram.percentile_ns(99.0), Some(300));
        assert_eq!(histogram.percentile_ns(99.9), Some(300));
    }

    #[test]
    fn an_idle_qp_has_none() {
        let histogram = histogram([0, 77, 0, 0, 0]);
        assert_eq!(
            (histogram.percentile_ns(50.0), histogram.mean_ns()),
            (None, None)
        );
    }
}
