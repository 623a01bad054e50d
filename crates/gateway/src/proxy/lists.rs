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
use crate::refusal::Refusal;
use crate::wire::{Head, Reply, RequestHead};
use crate::workload::{SHORT_PATIENCE, Workload, whole};

impl Proxy {
    pub(super) fn asks_for_all_models(&self, call: &Call<'_>) -> bool {
        Topic::new(call.port, call.head.message.uri().path()).is_list()
            && self.directory.only().is_none()
    }

    pub(super) fn asks_for_one_model(&self, call: &Call<'_>) -> bool {
        call.head.message.method() == Method::GET
            && model_in_path(call.head.message.uri()).is_some()
            && self.directory.only().is_none()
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
        if !parts.is_empty() && parts.iter().all(Option::is_none) {
            return Err(Refusal::NeedsKey);
        }
        let mut entries = parts.into_iter().flatten().flatten();
        let body = match wanted {
            None => listings::list_of_entries(question.message.uri().path(), entries.collect()),
            Some(name) => {
                let entry = entries.find(|entry| entry["id"] == *name);
                entry.ok_or(Refusal::ModelNotFound(name))?.to_string().into()
            }
        };
        Ok(Reply::json(body).with(CACHE_CONTROL, HeaderValue::from_static("private")))
    }

    /// `None` if it refuses the caller.
    async fn entries_of(
        &self,
        workload: &Arc<Workload>,
        port: usize,
        question: &RequestHead,
    ) -> Option<Vec<Value>> {
        let request = &question.message;
        let asked =
            async { whole(workload.poll_pods(port, question, &[]).await?, ANSWER_LIMIT).await };
        let answer = timeout(SHORT_PATIENCE, asked).await.ok().flatten();
        if let Some(answer) = &answer {
            workload.note_answer(port, request, answer.clone());
        }
        let topic = Topic::new(port, request.uri().path());
        let Shown { listed, unlisted } = workload.listings.lock().shown(&topic, request, answer)?;
        let leads_here = |name: &str| {
            self.directory.find(Some(name)).is_some_and(|it| Arc::ptr_eq(&it, workload))
        };
        let claimed = self.directory.claimed_by(workload).into_iter().map(|(name, _)| name);
        let further = claimed
            .filter(|name| unlisted.may_show(name) && !listed.iter().any(|(it, _)| it == name));
        let further =
            Vec::from_iter(further.map(|name| (name.clone(), listings::entry(&topic.path, &name))));
        let all = listed.into_iter().chain(further);
        Some(all.filter(|(name, _)| leads_here(name)).map(|(_, entry)| entry).collect())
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
