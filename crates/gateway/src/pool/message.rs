//! What two gateway pods say to each other, one line each. Their handshake has made sure that both
//! know the same lines.

use std::fmt;

use super::choice::Standing;
use crate::prompt::{Key, Prompt};
use crate::request::{PodName, RequestId};
use crate::time::Moment;

#[derive(Clone, Debug, PartialEq)]
pub enum Message {
    /// To the granter: whether the sender can use this pod.
    Open(PodName, Standing),
    Closed(PodName),
    /// To the granter: where a request of the sender's is. An age needs no common clock.
    Waiting {
        request: RequestId,
        age: Moment,
        prompt: Prompt,
    },
    Running {
        request: RequestId,
        pod: PodName,
    },
    /// Its pod has begun to serve it.
    Answered {
        request: RequestId,
    },
    Ended {
        request: RequestId,
        has_failed: bool,
    },
    /// From the granter.
    Key(Key),
    Granted {
        request: RequestId,
        pod: PodName,
    },
}

impl Message {
    pub fn parse(line: &str) -> Option<Self> {
        let mut words = line.split(' ');
        let kind = words.next()?;
        let first = words.next()?;
        let request = || first.parse().ok();
        Some(match kind {
            "open" => Self::Open(first.into(), words.next()?.parse().ok()?),
            "closed" => Self::Closed(first.into()),
            "waiting" => Self::Waiting {
                request: request()?,
                age: words.next()?.parse().ok()?,
                prompt: Prompt::parse(words.next()?)?,
            },
            "running" => Self::Running { request: request()?, pod: words.next()?.into() },
            "answered" => Self::Answered { request: request()? },
            "ended" => Self::Ended { request: request()?, has_failed: words.next()?.parse().ok()? },
            "key" => Self::Key(Key(first.parse().ok()?)),
            "granted" => Self::Granted { request: request()?, pod: words.next()?.into() },
            _ => return None,
        })
    }
}

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Open(pod, standing) => write!(f, "open {pod} {standing}"),
            Self::Closed(pod) => write!(f, "closed {pod}"),
            Self::Waiting { request, age, prompt } => write!(f, "waiting {request} {age} {prompt}"),
            Self::Running { request, pod } => write!(f, "running {request} {pod}"),
            Self::Answered { request } => write!(f, "answered {request}"),
            Self::Ended { request, has_failed } => write!(f, "ended {request} {has_failed}"),
            Self::Key(Key(key)) => write!(f, "key {key}"),
            Self::Granted { request, pod } => write!(f, "granted {request} {pod}"),
        }
    }
}
