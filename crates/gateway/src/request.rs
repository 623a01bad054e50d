//! A request that takes a slot, from its arrival until it ends.
//!
//! ```text
//! Receiving ─► Held ─► Granted ─► Sent ─► Answering        any phase ─► an Outcome
//!               ▲ ▲       │         │
//!               │ └───────┘         │     its pod could not be reached
//!               └───── Refused ◄────┘     its pod has answered 429 or 503
//! ```

use std::sync::Arc;

use crate::prompt::Prompt;

pub type PodName = Arc<str>;
/// Each gateway pod counts its own.
pub type RequestId = u64;

/// The first is the first to be refused.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    strum::Display,
    strum::EnumString,
)]
#[strum(serialize_all = "snake_case")]
pub enum Class {
    Batch,
    #[default]
    Interactive,
}

/// Whose turn a request waits for. Someone's batch requests count as another caller's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Caller {
    pub class: Class,
    /// A keyed hash. All who have none are one caller.
    pub credentials: u64,
}

/// What is known of a request without its pod. It stays with the request through every phase, and
/// is given back in its `Outcome`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Request {
    pub caller: Caller,
    /// Whether its pod waits for the client to send more, and so cannot be blamed for its silence.
    pub is_body_awaited: bool,
    /// What its body names, where that has been looked for.
    pub model: Option<Box<str>>,
    pub prompt: Prompt,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Phase {
    /// Its body is being read, so that a slow client keeps no slot idle.
    Receiving,
    Held,
    /// It has a slot, and no connection yet.
    Granted(PodName),
    Sent(PodName),
    /// It is held, and not yet back in the queue.
    Refused,
    /// The first byte of its answer's body has come.
    Answering(PodName),
}

impl Phase {
    /// Where it has its slot.
    pub fn pod(&self) -> Option<&PodName> {
        match self {
            Self::Granted(pod) | Self::Sent(pod) | Self::Answering(pod) => Some(pod),
            Self::Receiving | Self::Held | Self::Refused => None,
        }
    }
}
