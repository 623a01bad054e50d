//! One workload's part in a shared gateway: the names that lead to it, and those that a caller may see.

use bytes::Bytes;
use gpuscale_core::parse::Models;
use http::{Request, Response};
use serde_json::Value;

use super::formats::entries;
use super::headers::{is_denied, is_json};
use super::{Listings, Recalled, Topic};
use crate::refusal::Refusal;

pub struct Shown {
    /// What the pods show the caller, each with its name.
    pub listed: Vec<(String, Value)>,
    /// The names that the pods know and have not shown. With `None`, no further name may be shown.
    pub hidden: Option<Vec<String>>,
}

impl Listings {
    /// What the pods list or their pages name, or else what the status has kept of that.
    pub fn names(&self) -> Vec<String> {
        match self.own_models() {
            Some(Models::Public(names)) if !names.is_empty() => names,
            _ if !self.on_pages.is_empty() => self.on_pages.clone(),
            _ => self.stored_names.clone(),
        }
    }

    pub fn knows(&self, topic: &Topic) -> bool {
        self.topics.contains_key(topic)
    }

    pub fn has_public_names(&self) -> bool {
        matches!(self.models(), Some(Models::Public(names)) if !names.is_empty())
    }

    /// `answer` is the pods' to this request, if one could be asked.
    pub fn shown(
        &self,
        topic: &Topic,
        request: &Request<()>,
        answer: Option<Response<Bytes>>,
    ) -> Result<Shown, Refusal> {
        let list = match answer {
            Some(answer) if is_denied(&answer) => return Err(Refusal::NeedsKey),
            Some(answer) if is_json(&answer) => answer.into_body(),
            _ => match self.recall(topic, request) {
                Recalled::Json(list) => list,
                Recalled::NeedsKey => return Err(Refusal::NeedsKey),
                Recalled::NeedsPod => return Err(Refusal::NoPods),
                Recalled::Nothing => Bytes::new(),
            },
        };
        let listed = entries(&topic.path, &list).unwrap_or_default();
        let is_private = self.is_stored_as_private() || self.own_models() == Some(Models::Private);
        let hidden =
            (!is_private).then(|| if listed.is_empty() { Vec::new() } else { self.names() });
        Ok(Shown { listed, hidden })
    }
}
