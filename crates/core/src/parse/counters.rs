//! What an engine has counted since it started.

/// In rising order, seconds and the requests that took at most that long. The last bound is
/// infinite. It is empty where the engine has none.
pub type Histogram = Vec<(f64, f64)>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Counters {
    pub completed: Option<f64>,
    pub waits: Histogram,
    pub first_tokens: Histogram,
    /// What those took together.
    pub first_token_seconds: Option<f64>,
    /// Of each request's mean.
    pub times_per_token: Histogram,
    pub token_times: Option<Sum>,
    pub wait_times: Option<Sum>,
    pub generated_tokens: Option<f64>,
    /// What the completed requests have taken together, without their waits.
    pub running_seconds: Option<f64>,
}

impl Counters {
    /// Whichever count of its tokens it has.
    pub fn tokens(&self) -> Option<f64> {
        self.generated_tokens.or(self.token_times.map(|times| times.count))
    }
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
