//! What a histogram says of one limit, which mostly lies inside a bucket.

/// Counts of requests.
#[derive(Clone, Copy, Default)]
pub struct Spread {
    pub all: f64,
    /// Those over each bound of the bucket that the limit is in.
    over_low: f64,
    over_high: f64,
    /// Where in that bucket the limit is, from 0 to 1.
    position: f64,
}

impl Spread {
    /// A limit under the histogram's first bound cannot be judged.
    pub fn around(limit: f64, buckets: &[(f64, f64)]) -> Option<Self> {
        let above = buckets.iter().position(|(bound, _)| *bound > limit)?;
        let (low, up_to_low) = buckets[above.checked_sub(1)?];
        let (high, up_to_high) = buckets[above];
        let (_, all) = *buckets.last()?;
        let position = (limit - low) / (high - low);
        Some(Self { all, over_low: all - up_to_low, over_high: all - up_to_high, position })
    }

    pub fn since(&self, before: &Self) -> Self {
        let all = self.all - before.all;
        let over_low = (self.over_low - before.over_low).max(0.0).min(all);
        let over_high = (self.over_high - before.over_high).max(0.0).min(over_low);
        Self { all, over_low, over_high, position: self.position }
    }

    pub fn add(&mut self, more: &Self) {
        self.all += more.all;
        self.over_low += more.over_low;
        self.over_high += more.over_high;
        self.position = more.position;
    }

    pub fn fade(&mut self, kept: f64) {
        self.all *= kept;
        self.over_low *= kept;
        self.over_high *= kept;
    }

    /// `recent` are these and earlier ones, which together show the shape of the tail.
    pub fn late(&self, recent: &Self) -> f64 {
        self.over_high + (self.over_low - self.over_high) * recent.late_part_of_bucket()
    }

    /// In a tail, the count over a time falls by a like factor with each second. So with 100 over
    /// 1 s and 1 over 2.5 s, about 5 are over 2 s, and not 34.
    fn late_part_of_bucket(&self) -> f64 {
        let over_high = self.over_high.max(0.5);
        let is_tail = self.over_low < self.all / 2.0 && self.over_low > 1.1 * over_high;
        if !is_tail {
            return 1.0 - self.position;
        }
        let over_limit = self.over_low * (over_high / self.over_low).powf(self.position);
        (over_limit - over_high) / (self.over_low - over_high)
    }
}
