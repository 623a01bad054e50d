//! What a histogram says of one limit, which mostly lies inside a bucket.

/// A side of the bucket that no request has passed is taken to have this share of them. So at a mean
/// of 38 ms, 6% are over 40 ms, where the bucket ends at 50.
const NEXT_TO_NONE: f64 = 1e-6;

/// Counts of requests.
#[derive(Clone, Copy, Default)]
pub struct Spread {
    pub all: f64,
    /// Those over each bound of the bucket.
    over_low: f64,
    over_high: f64,
    /// What all took together. 0 where the engine does not say.
    seconds: f64,
    bucket: Bucket,
}

/// The one that the limit is in.
#[derive(Clone, Copy, Default)]
struct Bucket {
    low: f64,
    limit: f64,
    high: f64,
}

impl Spread {
    /// A limit under the histogram's first bound cannot be judged.
    pub fn around(limit: f64, buckets: &[(f64, f64)], seconds: Option<f64>) -> Option<Self> {
        let above = buckets.iter().position(|(bound, _)| *bound > limit)?;
        let (low, up_to_low) = buckets[above.checked_sub(1)?];
        let (high, up_to_high) = buckets[above];
        let (_, all) = *buckets.last()?;
        Some(Self {
            all,
            over_low: all - up_to_low,
            over_high: all - up_to_high,
            seconds: seconds.unwrap_or(0.0),
            bucket: Bucket { low, limit, high },
        })
    }

    pub fn since(&self, before: &Self) -> Self {
        let all = self.all - before.all;
        let over_low = (self.over_low - before.over_low).max(0.0).min(all);
        let over_high = (self.over_high - before.over_high).max(0.0).min(over_low);
        let seconds = (self.seconds - before.seconds).max(0.0);
        Self { all, over_low, over_high, seconds, bucket: self.bucket }
    }

    pub fn add(&mut self, more: &Self) {
        self.all += more.all;
        self.over_low += more.over_low;
        self.over_high += more.over_high;
        self.seconds += more.seconds;
        self.bucket = more.bucket;
    }

    pub fn fade(&mut self, kept: f64) {
        self.all *= kept;
        self.over_low *= kept;
        self.over_high *= kept;
        self.seconds *= kept;
    }

    /// Those that the histogram does not prove to be in time.
    pub fn perhaps_late(&self) -> f64 {
        self.over_low
    }

    /// `recent` are these and earlier ones, which together show the shape of the tail. `mean` is of
    /// these, where it is known better than from those.
    pub fn late(&self, recent: &Self, mean: Option<f64>) -> f64 {
        let Bucket { low, limit, high } = self.bucket;
        let in_bucket = self.over_low - self.over_high;
        if in_bucket == 0.0 || limit == low || high.is_infinite() {
            return self.over_low;
        }
        let mean = mean.unwrap_or(recent.seconds / recent.all);
        let late_part = if low < mean && mean < high {
            recent.late_part_around(mean)
        } else {
            recent.late_part_of_tail()
        };
        self.over_high + in_bucket * late_part.clamp(0.0, 1.0)
    }

    /// Half of the bucket's requests are on each side of the mean, and a tail leads from there to
    /// each bound.
    fn late_part_around(&self, mean: f64) -> f64 {
        let Bucket { low, limit, high } = self.bucket;
        let half = (self.over_low - self.over_high) / 2.0;
        let part_past_limit = |bound: f64, past_bound: f64| {
            let past_bound = past_bound.max(NEXT_TO_NONE * self.all);
            part_past((limit - mean) / (bound - mean), past_bound + half, past_bound) / 2.0
        };
        if limit >= mean {
            part_past_limit(high, self.over_high)
        } else {
            1.0 - part_past_limit(low, self.all - self.over_low)
        }
    }

    fn late_part_of_tail(&self) -> f64 {
        let Bucket { low, limit, high } = self.bucket;
        let position = (limit - low) / (high - low);
        let is_tail = self.over_low < self.all / 2.0;
        let over_high = if is_tail { self.over_high.max(0.5) } else { self.over_low };
        part_past(position, self.over_low, over_high)
    }
}

/// Of the requests between two times, the part that is past a `position` from 0 to 1 between them.
///
/// In a tail, the count past a time falls by a like factor with each second. So with 100 over 1 s and
/// 1 over 2.5 s, about 5 are over 2 s, and not 34.
fn part_past(position: f64, past_first: f64, past_second: f64) -> f64 {
    if past_first <= 1.1 * past_second {
        return 1.0 - position;
    }
    let past_position = past_first * (past_second / past_first).powf(position);
    (past_position - past_second) / (past_first - past_second)
}
