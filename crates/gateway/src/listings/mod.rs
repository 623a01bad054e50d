//! What the gateway says for a workload that sleeps: the pods' last lists of models, and the like.
//!
//! Any header may name the caller. So a caller's answer is given again only to a request with all the
//! same headers. Others get what the pods have told the gateway itself, which has no name and no key,
//! and only if no caller was shown less than that.

mod formats;
mod headers;
mod shared;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use gpuscale_core::parse::Models;
use http::{Method, Request, Response};

pub use self::formats::{LEARNED_PATHS, OPENAI_LISTS, entry, list_of_entries};
use self::formats::{OLLAMA_LIST, OLLAMA_LOADED, blank, is_within, list_of, names};
use self::headers::{caller, is_conclusive, is_denied, is_json, is_personal, may_be_given_again};
pub use self::shared::Shown;
use crate::kind::CREDENTIALS;
use crate::time::{Moment, SECOND};

pub const ANSWER_LIMIT: usize = 256 << 10;
const TOPIC_LIMIT: usize = 32;
const CALLER_LIMIT: usize = 64;
/// Between two of the gateway's own questions on one topic.
const QUESTION_PAUSE: Moment = 10 * SECOND;
/// The controller writes it at least every 30 s.
const STATUS_LAG: Moment = 60 * SECOND;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Topic {
    /// A position among the gateway's.
    pub port: usize,
    pub path: String,
}

#[derive(Default)]
pub struct Listings {
    topics: BTreeMap<Topic, Known>,
    /// The newest last.
    of_callers: VecDeque<CallersAnswer>,
    /// What the GpuAutoscaler's status has. Another gateway pod may know more than this one.
    stored: Option<Models>,
    /// Those in the status, whether or not they may be listed.
    stored_names: Vec<String>,
    /// What the pods' pages name. They are read only where there is no public list.
    pub on_pages: Vec<String>,
    /// When the target last changed. The status has the earlier one's names for a while.
    retargeted_at: Option<Moment>,
    /// When this pod saw its reason for a private list end, if that was lately. Only then may it call
    /// a list public that the status calls private.
    opened_at: Option<Moment>,
}

#[derive(Default)]
struct Known {
    /// The pods' answer to the gateway itself, and whether that was a refusal or marked as personal.
    anonymous: Option<Bytes>,
    needs_key: bool,
    /// Those in that answer, if it is a list.
    names: Option<Vec<String>>,
    asked_at: Option<Moment>,
}

/// A caller's last one.
struct CallersAnswer {
    topic: Topic,
    caller: Vec<u8>,
    answer: Response<Bytes>,
    /// Than the gateway itself. A pod may show everything to a caller with no name, since the proxy
    /// before it lets none pass.
    is_shown_less: bool,
    /// When it came, until the gateway's own next answer. The last may be from before a change.
    unconfirmed_since: Option<Moment>,
}

impl CallersAnswer {
    fn compare_with(&mut self, anonymous: Option<&Bytes>) {
        let answer = &self.answer;
        let lacks_some = |all: &Bytes| !is_json(answer) || !is_within(all, answer.body());
        self.is_shown_less =
            is_denied(answer) || is_personal(answer) || anonymous.is_some_and(lacks_some);
    }
}

#[derive(Debug, PartialEq)]
pub enum Recalled {
    Json(Bytes),
    Nothing,
    NeedsKey,
    /// The caller has a key, which only a pod can check.
    NeedsPod,
}

impl Topic {
    pub fn new(port: usize, path: &str) -> Self {
        Self { port, path: path.to_owned() }
    }

    pub fn is_list(&self) -> bool {
        OPENAI_LISTS.contains(&self.path.as_str()) || self.path == OLLAMA_LIST
    }

    pub fn may_be_kept(request: &Request<()>) -> bool {
        let path = request.uri().path();
        request.method() == Method::GET && path != OLLAMA_LOADED && !path.ends_with("/metrics")
    }
}

impl Listings {
    pub fn set_stored(&mut self, now: Moment, names: Option<Vec<String>>, is_private: bool) {
        self.opened_at.take_if(|time| now - *time > STATUS_LAG);
        self.retargeted_at.take_if(|time| now - *time > STATUS_LAG);
        if self.retargeted_at.is_none() {
            self.stored_names = names.clone().unwrap_or_default();
            self.stored =
                if is_private { Some(Models::Private) } else { names.map(Models::Public) };
        }
    }

    /// For another target.
    pub fn forget(&mut self, now: Moment) {
        *self = Self { retargeted_at: Some(now), ..Self::default() };
    }

    /// Says whether the gateway should now ask the same itself.
    pub fn note_answer(
        &mut self,
        now: Moment,
        topic: &Topic,
        request: &Request<()>,
        answer: Response<Bytes>,
    ) -> bool {
        let was_private = self.is_surely_private();
        let Some(known) = self.known(topic).filter(|_| is_conclusive(&answer)) else {
            return false;
        };
        let is_due = (is_json(&answer) || is_denied(&answer))
            && known.asked_at.is_none_or(|time| now - time >= QUESTION_PAUSE);
        known.asked_at = if is_due { Some(now) } else { known.asked_at };
        let (topic, caller) = (topic.clone(), caller(request));
        let mut new = CallersAnswer {
            topic,
            caller,
            answer,
            is_shown_less: false,
            unconfirmed_since: Some(now),
        };
        new.compare_with(known.anonymous.as_ref());

        self.of_callers.retain(|old| (&old.topic, &old.caller) != (&new.topic, &new.caller));
        if self.of_callers.len() >= CALLER_LIMIT {
            self.of_callers.remove(self.least_needed());
        }
        self.of_callers.push_back(new);
        self.note_opening(now, was_private);
        is_due
    }

    /// The oldest, but for one that is all that shows its topic to be private.
    fn least_needed(&self) -> usize {
        let is_witness = |kept: &&CallersAnswer| kept.is_shown_less;
        let witnesses = |topic: &Topic| {
            self.of_callers.iter().filter(is_witness).filter(|it| it.topic == *topic).count()
        };
        let is_spare = |kept: &CallersAnswer| !kept.is_shown_less || witnesses(&kept.topic) > 1;
        self.of_callers.iter().position(is_spare).unwrap_or(0)
    }

    pub fn note_anonymous(&mut self, now: Moment, topic: &Topic, answer: &Response<Bytes>) {
        let was_private = self.is_surely_private();
        let Some(known) = self.known(topic).filter(|_| is_conclusive(answer)) else { return };
        let body = is_json(answer).then(|| answer.body().clone());
        let earlier = std::mem::replace(&mut known.anonymous, body.clone());
        known.names = body.as_deref().and_then(names);
        let needs_key = is_denied(answer) || is_personal(answer);
        let has_opened = std::mem::replace(&mut known.needs_key, needs_key) && !needs_key;
        let differs = |(old, new): (Bytes, &Bytes)| !is_within(&old, new) || !is_within(new, &old);
        let is_first = earlier.is_none();
        let has_changed = has_opened || earlier.zip(body.as_ref()).is_some_and(differs);
        self.of_callers.retain_mut(|kept| {
            if kept.topic != *topic {
                return true;
            }
            // An old answer that had all there was is not to be set against a newer list.
            let is_comparable =
                |time| now - time <= QUESTION_PAUSE || is_first || kept.is_shown_less;
            if kept.unconfirmed_since.take().is_some_and(is_comparable) {
                kept.compare_with(body.as_ref());
                return true;
            }
            // Who was shown less counts until it is shown all.
            !has_changed || (kept.is_shown_less && !has_opened)
        });
        self.note_opening(now, was_private);
    }

    /// Whether a list is, by what this pod has seen and confirmed.
    fn is_surely_private(&self) -> bool {
        let is_witness = |kept: &CallersAnswer| {
            kept.topic.is_list() && kept.is_shown_less && kept.unconfirmed_since.is_none()
        };
        self.topics.iter().any(|(topic, known)| topic.is_list() && known.needs_key)
            || self.of_callers.iter().any(is_witness)
    }

    fn note_opening(&mut self, now: Moment, was_private: bool) {
        if was_private && self.own_models() != Some(Models::Private) {
            self.opened_at = Some(now);
        }
    }

    pub fn recall(&self, topic: &Topic, request: &Request<()>) -> Recalled {
        let caller = caller(request);
        let own = self.of_callers.iter().find(|kept| kept.topic == *topic && kept.caller == caller);
        if let Some(kept) = own.filter(|it| is_json(&it.answer) && may_be_given_again(&it.answer)) {
            return Recalled::Json(kept.answer.body().clone());
        }
        let is_list = topic.is_list();
        let is_same_question = is_list || request.uri().query().is_none();
        let public = match self.public(topic) {
            Ok(_) if is_list && self.is_stored_as_private() => Err(IsPrivate),
            Ok(None) if is_list => match self.own_models().as_ref().or(self.stored.as_ref()) {
                Some(Models::Private) => Err(IsPrivate),
                Some(Models::Public(names)) => Ok(Some(list_of(&topic.path, names))),
                None => Ok(Some(list_of(&topic.path, &[]))),
            },
            public => public.map(|body| body.filter(|_| is_same_question)),
        };
        let has_key = CREDENTIALS.iter().any(|name| request.headers().contains_key(name));
        match public {
            Ok(body) => {
                body.or_else(|| blank(&topic.path)).map_or(Recalled::Nothing, Recalled::Json)
            }
            Err(IsPrivate) if has_key => Recalled::NeedsPod,
            Err(IsPrivate) => Recalled::NeedsKey,
        }
    }

    /// For the status. The pod that saw why the list is private may be gone.
    pub fn models(&self) -> Option<Models> {
        let may_be_public = !self.is_stored_as_private() || self.opened_at.is_some();
        self.own_models().filter(|models| *models == Models::Private || may_be_public)
    }

    fn is_stored_as_private(&self) -> bool {
        self.stored == Some(Models::Private)
    }

    fn own_models(&self) -> Option<Models> {
        let lists = || self.topics.iter().filter(|(topic, _)| topic.is_list());
        if lists().any(|(topic, _)| self.public(topic).is_err()) {
            return Some(Models::Private);
        }
        lists().rev().find_map(|(_, known)| known.names.clone()).map(Models::Public)
    }

    fn public(&self, topic: &Topic) -> Result<Option<Bytes>, IsPrivate> {
        let known = self.topics.get(topic);
        let is_private = known.is_some_and(|known| known.needs_key)
            || self.of_callers.iter().any(|kept| kept.topic == *topic && kept.is_shown_less);
        if is_private { Err(IsPrivate) } else { Ok(known.and_then(|it| it.anonymous.clone())) }
    }

    /// `None` if there is no room for it.
    fn known(&mut self, topic: &Topic) -> Option<&mut Known> {
        let has_room = self.topics.len() < TOPIC_LIMIT || LEARNED_PATHS.contains(&&*topic.path);
        (has_room || self.topics.contains_key(topic))
            .then(|| self.topics.entry(topic.clone()).or_default())
    }
}

struct IsPrivate;
