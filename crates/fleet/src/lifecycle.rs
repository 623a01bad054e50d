//! From what is known of one pod to its one state.

use crate::tuning::tuning;

/// What the API server says of a pod.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Life {
    /// The scheduler finds no GPU for it.
    Unplaced,
    /// No container has run. An image may take long to pull on a new node.
    Pending,
    Starting,
    Ready,
    /// It has been Ready, and runs on. Overload does that.
    Unready,
    Terminating,
    Failed(Loss),
}

/// What its page says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reading {
    Missing,
    Idle,
    Busy,
    Hung,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    /// Supply that is on its way.
    Coming,
    /// The same, once it finds a GPU.
    Unplaced,
    Serving,
    /// It is not Ready and gets no new requests, but its load is real.
    Overloaded,
    /// It serves, and its load is not known.
    Unread,
    Leaving,
    /// Neither supply nor demand.
    Lost(Loss),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Loss {
    Crashing,
    /// As when its image cannot be pulled.
    NeverRan,
    /// It has been starting for far longer than its like.
    Overdue,
    Node,
    /// It stays unready with no load, or for far longer than an overload would make it.
    Unready,
    /// It is Ready, and takes requests that nothing counts.
    Hung,
}

impl State {
    /// `seconds` is how long the pod has led that life, and `cold_start` what its like take.
    pub fn of(life: Life, seconds: f64, reading: Reading, cold_start: Option<f64>) -> Self {
        let tuning = tuning();
        let patience = cold_start.map_or(tuning.slow_start, |start| tuning.overdue_starts * start);
        match (life, reading) {
            (Life::Terminating, _) => Self::Leaving,
            (Life::Failed(loss), _) => Self::Lost(loss),
            (Life::Unplaced, _) => Self::Unplaced,
            (Life::Starting, _) if seconds > patience.max(tuning.recent) => {
                Self::Lost(Loss::Overdue)
            }
            (Life::Pending, _) if seconds > patience.max(tuning.slow_start) => {
                Self::Lost(Loss::Overdue)
            }
            (Life::Pending | Life::Starting, _) => Self::Coming,
            (_, Reading::Hung) => Self::Lost(Loss::Hung),
            (Life::Unready, Reading::Missing | Reading::Idle) if seconds >= tuning.settling => {
                Self::Lost(Loss::Unready)
            }
            (_, Reading::Missing) => Self::Unread,
            (Life::Unready, _) if seconds >= tuning.slow_start => Self::Lost(Loss::Unready),
            (Life::Unready, _) => Self::Overloaded,
            (_, Reading::Idle | Reading::Busy) => Self::Serving,
        }
    }

    pub fn serves(self) -> bool {
        matches!(self, Self::Serving | Self::Overloaded | Self::Unread)
    }
}
