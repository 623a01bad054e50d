//! Writes a GpuAutoscaler's status and Events, no more often than they are worth.

use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::ObjectReference;
use kube::api::{Patch, PatchParams};
use kube::runtime::events::{Event, EventType, Recorder};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;

use super::resource::{Condition, GpuAutoscaler, Status};

/// Between two writes at least, and at most.
const SHORTEST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub struct Reporter {
    client: Client,
    object: ObjectReference,
    api: Api<GpuAutoscaler>,
    pub status: Status,
    written: Option<(Instant, Status)>,
}

pub fn now() -> String {
    format!("{:.0}", jiff::Timestamp::now())
}

impl Reporter {
    pub fn new(client: &Client, object: &GpuAutoscaler) -> Self {
        Self {
            client: client.clone(),
            object: object.object_ref(&()),
            api: Api::namespaced(client.clone(), &object.namespace().unwrap_or_default()),
            status: Status {
                observed_generation: object.metadata.generation,
                ..object.status.clone().unwrap_or_default()
            },
            written: None,
        }
    }

    /// `Ok` has the reason why the condition holds, and `Err` the reason why not, with a message.
    pub fn set(&mut self, kind: &str, state: Result<&str, (&str, String)>) {
        let (status, (reason, message)) =
            state.map_or_else(|why| ("False", why), |reason| ("True", (reason, String::new())));
        let conditions = &mut self.status.conditions;
        let old = conditions.iter().position(|it| it.kind == kind).map(|at| conditions.remove(at));
        let last_transition_time =
            old.filter(|old| old.status == status).map_or_else(now, |old| old.last_transition_time);
        conditions.push(Condition {
            kind: kind.into(),
            status: status.into(),
            reason: reason.into(),
            message,
            last_transition_time,
        });
        conditions.sort_by(|a, b| a.kind.cmp(&b.kind));
    }

    pub async fn event(&self, type_: EventType, reason: &str, note: &str) {
        // The API takes at most 1 KiB.
        let note = Some(note[..note.floor_char_boundary(1000)].to_owned());
        let event =
            Event { type_, reason: reason.into(), note, action: "Scale".into(), secondary: None };
        // A recorder that lasted would merge two decisions that differ only in their notes.
        let recorder = Recorder::new(self.client.clone(), "gpuscale".into());
        if let Err(error) = recorder.publish(&event, &self.object).await {
            tracing::warn!(%error, "cannot record an Event");
        }
    }

    pub async fn write(&mut self) {
        let reasons =
            |it: &Status| it.conditions.iter().map(|it| it.reason.clone()).collect::<Vec<_>>();
        let gist = |it: &Status| {
            (it.current_replicas, it.last_decision.as_ref().map(|it| it.replicas), reasons(it))
        };
        let is_due = |(time, old): &(Instant, Status)| {
            time.elapsed()
                >= if gist(old) == gist(&self.status) { LONGEST_PAUSE } else { SHORTEST_PAUSE }
        };
        if !self.written.as_ref().is_none_or(is_due) {
            return;
        }
        let known = self
            .written
            .replace((Instant::now(), self.status.clone()))
            .map(|(_, old)| reasons(&old));
        let (name, patch) =
            (self.object.name.as_deref().unwrap_or_default(), json!({"status": self.status}));
        if let Err(error) =
            self.api.patch_status(name, &PatchParams::default(), &Patch::Merge(patch)).await
        {
            tracing::warn!(name, %error, "cannot write a GpuAutoscaler's status");
        }
        let is_news = |it: &&Condition| {
            it.status == "False" && !known.iter().flatten().any(|old| *old == it.reason)
        };
        for condition in self.status.conditions.iter().filter(is_news) {
            self.event(EventType::Warning, &condition.reason, &condition.message).await;
        }
    }
}
