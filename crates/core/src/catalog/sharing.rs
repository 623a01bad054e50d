//! What is known of the ways to share a GPU (value rule 8).

/// How a pod has come by a part of a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    /// Time-slicing or MPS, under a resource name that says so.
    Replicas,
    /// Volcano's too.
    Hami,
    Kai,
}

/// KAI has such a pod hold a GPU, so that others can use it. It does no work.
pub fn is_reservation(pod_name: &str) -> bool {
    pod_name.starts_with("gpu-reservation-")
}

/// Whether parts with this sum can be shares of that whole. The two are sampled apart, so they may
/// differ by 30%, and by `slack` in their own unit.
pub fn add_up(sum: f64, whole: f64, slack: f64) -> bool {
    (sum - whole).abs() <= slack + 0.3 * sum.max(whole)
}

pub const PERCENT_SLACK: f64 = 5.0;
/// The driver uses some memory for no process.
const MEMORY_SLACK_MIB: f64 = 1024.0;

/// A process of the host's may be left out, so a sum that is merely low proves nothing.
pub fn memory_adds_up(sum: f64, whole: f64) -> bool {
    (sum > 0.0 && sum <= whole) || add_up(sum, whole, MEMORY_SLACK_MIB)
}
