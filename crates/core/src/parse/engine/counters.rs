//! What an engine has counted since it started.

/// In rising order, seconds and the requests that took at most that long. The last bound is
/// infinite. It is empty where the engine has none.
pub type Histogram = Vec<(f64, f64)>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Counters {
    pub completed: Option<f64>,
    /// For lack of room.
    pub refused: Option<f64>,
    /// Of an engine whose queue has no gauge.
    pub arrived: Option<f64>,
    pub waits: Histogram,
    pub first_tokens: Histogram,
    /// What those took together.
    pub first_token_seconds: Option<f64>,
    /// Of each request's mean.
    pub times_per_token: Histogram,
    pub token_times: Option<Sum>,
    pub wait_times: Option<Sum>,
    pub generated_tokens: Option<f64>,
    /// What the requests have taken together, without their waits.
    pub running_seconds: Option<f64>,
}

impl Counters {
    /// Of two engines together. What only one of them counts is not known of both.
    pub(super) fn plus(&self, other: &Self) -> Self {
        let sum = |a: Option<f64>, b: Option<f64>| Some(a? + b?);
        let of_those_that_have = |a: Option<f64>, b: Option<f64>| sum(a, b).or(a).or(b);
        let times = |a: Option<Sum>, b: Option<Sum>| {
            Some(Sum { count: a?.count + b?.count, seconds: a?.seconds + b?.seconds })
        };
        Self {
            completed: sum(self.completed, other.completed),
            refused: of_those_that_have(self.refused, other.refused),
            arrived: sum(self.arrived, other.arrived),
            waits: both(&self.waits, &other.waits),
            first_tokens: both(&self.first_tokens, &other.first_tokens),
            first_token_seconds: sum(self.first_token_seconds, other.first_token_seconds),
            times_per_token: both(&self.times_per_token, &other.times_per_token),
            token_times: times(self.token_times, other.token_times),
            wait_times: times(self.wait_times, other.wait_times),
            generated_tokens: of_those_that_have(self.generated_tokens, other.generated_tokens),
            running_seconds: sum(self.running_seconds, other.running_seconds),
        }
    }

    /// Whichever count of its tokens it has.
    pub fn tokens(&self) -> Option<f64> {
        self.generated_tokens.or(self.token_times.map(|times| times.count))
    }
}

/// At the bounds that they share.
fn both(a: &Histogram, b: &Histogram) -> Histogram {
    let with_other = |(bound, count): &(f64, f64)| {
        Some((*bound, count + b.iter().find(|(other, _)| other == bound)?.1))
    };
    let shared: Histogram = a.iter().filter_map(with_other).collect();
    if shared.len() < 2 { Histogram::new() } else { shared }
}

/// All that it has counted.
pub fn count_of(histogram: &Histogram) -> Option<f64> {
    histogram.last().map(|(_, count)| *count)
}

/// How long a number of things took together.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sum {
    pub count: f64,
    pub seconds: f64,
}
