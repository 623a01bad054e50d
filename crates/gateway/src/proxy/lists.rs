//! A shared gateway's list of models. Each workload adds those that it would show this caller if it had
//! a gateway of its own, and none is woken.

use std::sync::Arc;

use futures::future::join_all;
use http::header::{ACCEPT_ENCODING, CACHE_CONTROL, CONTENT_LENGTH};
use http::{HeaderValue, Method, Uri, Version};
use percent_encoding::percent_decode_str;
use serde_json::Value;
use tokio::time::timeout;

use super::{Call, Proxy};
use crate::listings::{self, ANSWER_LIMIT, OPENAI_LISTS, Shown, Topic};
use crate::models::with_usual_tag;
use crate::refusal::Refusal;
use crate::wire::{Head, Reply, RequestHead};
use crate::workload::{SHORT_PATIENCE, Workload, whole};

impl Proxy {
    /// For all of a shared gateway's, or for one.
    pub(super) fn asks_for_models(&self, call: &Call<'_>) -> bool {
        let request = &call.head.message;
        self.directory.is_shared
            && matches!(*request.method(), Method::GET | Method::HEAD)
            && (Topic::new(call.port, request.uri().path()).is_list()
                || model_in_path(request.uri()).is_some())
    }

    pub(super) async fn list_models(&self, call: &mut Call<'_>) -> Result<Reply, Refusal> {
        let wanted = model_in_path(call.head.message.uri());
        let question = question(call, wanted.is_some());
        let workloads = match &wanted {
            Some(name) => Vec::from_iter(self.directory.find(Some(name))),
            None => self.directory.all(),
        };
        let ask = |workload| self.entries_of(workload, call.port, &question);
        let parts = join_all(workloads.iter().map(ask)).await;
        let refusal = parts.iter().find_map(|part| part.as_ref().err().cloned());
        let is_refused_by_all = parts.iter().all(Result::is_err);
        let entries = Vec::from_iter(parts.into_iter().flatten().flatten());
        let body = match (wanted, refusal.filter(|_| is_refused_by_all)) {
            (_, Some(refusal)) => return Err(refusal),
            (None, None) => listings::list_of_entries(question.message.uri().path(), entries),
            (Some(name), None) => {
                let find = |id: &str| entries.iter().find(|entry| entry["id"] == id);
                let entry = find(&name).or_else(|| find(&with_usual_tag(&name)));
                entry.ok_or(Refusal::ModelNotFound(name))?.to_string().into()
            }
        };
        Ok(Reply::json(body).with(CACHE_CONTROL, HeaderValue::from_static("private")))
    }

    async fn entries_of(
        &self,
        workload: &Arc<Workload>,
        port: usize,
        question: &RequestHead,
    ) -> Result<Vec<Value>, Refusal> {
        let request = &question.message;
        let asked =
            async { whole(workload.poll_pods(port, question, &[]).await?, ANSWER_LIMIT).await };
        // An engine that wants a key may lack this path, and refuse only the usual one.
        let usual = Topic::new(port, OPENAI_LISTS[0]);
        let is_unknown =
            request.uri().path() != usual.path && !workload.listings.lock().knows(&usual);
        let learned = async { is_unknown && workload.learn(usual).await };
        let (answer, _) =
            tokio::join!(timeout(SHORT_PATIENCE, asked), timeout(SHORT_PATIENCE, learned));
        let answer = answer.ok().flatten();
        if let Some(answer) = &answer {
            workload.note_answer(port, request, answer.clone());
        }
        let topic = Topic::new(port, request.uri().path());
        let Shown { listed, hidden } = workload.listings.lock().shown(&topic, request, answer)?;
        let leads_here = |name: &str| {
            self.directory.find(Some(name)).is_some_and(|it| Arc::ptr_eq(&it, workload))
        };
        let claimed = self.directory.claimed_by(workload).into_iter().map(|(name, _)| name);
        let further = claimed.filter(|name| {
            hidden.as_ref().is_some_and(|hidden| !hidden.contains(name))
                && !listed.iter().any(|(it, _)| it == name)
        });
        let further =
            Vec::from_iter(further.map(|name| (name.clone(), listings::entry(&topic.path, &name))));
        let all = listed.into_iter().chain(further);
        Ok(all.filter(|(name, _)| leads_here(name)).map(|(_, entry)| entry).collect())
    }
}

/// With all of the caller's headers, since any may name it.
fn question(call: &Call<'_>, is_for_one: bool) -> RequestHead {
    let mut message = call.head.message.clone();
    *message.method_mut() = Method::GET;
    message.headers_mut().remove(ACCEPT_ENCODING);
    message.headers_mut().remove(CONTENT_LENGTH);
    if is_for_one {
        *message.uri_mut() = Uri::from_static(OPENAI_LISTS[0]);
        *message.version_mut() = Version::HTTP_11;
    }
    Head { message, length: Some(0) }
}

fn model_in_path(uri: &Uri) -> Option<Box<str>> {
    let name = uri.path().strip_prefix(OPENAI_LISTS[0])?.strip_prefix('/')?;
    Some(percent_decode_str(name).decode_utf8_lossy().into())
}
