//! What two gateway pods say to each other of one workload, one line each. Their handshake has made sure that both
//! know the same lines.

use std::fmt;

use super::choice::Standing;
use crate::prompt::Prompt;
use crate::request::{Caller, PodName, RequestId};
use crate::time::Moment;

#[derive(Clone, Debug, PartialEq)]
pub enum Message {
    /// To the granter: whether the sender can use this pod.
    Open(PodName, Standing),
    Closed(PodName),
    /// To the granter: where a request of the sender's is. An age needs no common clock.
    Waiting {
        request: RequestId,
        caller: Caller,
        age: Moment,
        prompt: Prompt,
    },
    Running {
        request: RequestId,
        caller: Caller,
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
                caller: parse_caller(words.next()?)?,
                age: words.next()?.parse().ok()?,
                prompt: Prompt::parse(words.next()?)?,
            },
            "running" => Self::Running {
                request: request()?,
                caller: parse_caller(words.next()?)?,
                pod: words.next()?.into(),
            },
            "answered" => Self::Answered { request: request()? },
            "ended" => Self::Ended { request: request()?, has_failed: words.next()?.parse().ok()? },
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
            Self::Waiting { request, caller, age, prompt } => {
                write!(f, "waiting {request} {caller} {age} {prompt}")
            }
            Self::Running { request, caller, pod } => write!(f, "running {request} {caller} {pod}"),
            Self::Answered { request } => write!(f, "answered {request}"),
            Self::Ended { request, has_failed } => write!(f, "ended {request} {has_failed}"),
            Self::Granted { request, pod } => write!(f, "granted {request} {pod}"),
        }
    }
}

fn parse_caller(word: &str) -> Option<Caller> {
    let (class, credentials) = word.split_once(':')?;
    Some(Caller { class: class.parse().ok()?, credentials: credentials.parse().ok()? })
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.class, self.credentials)
    }
}
