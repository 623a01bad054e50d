//! Writes a GpuAutoscaler's status and Events, and its pods' deletion costs.

use gpuscale_api::autoscaler::{GpuAutoscaler, Status};
use gpuscale_control::{Event, Update};
use kube::api::{Patch, PatchParams};
use kube::runtime::events::{self, EventType, Recorder};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;

use super::costs;
use super::election::Term;

/// The API takes at most 1 KiB.
const NOTE_LIMIT: usize = 1000;

/// A scaling's Event comes first, so that whoever sees the new status can find it.
pub async fn write(client: &Client, autoscaler: &GpuAutoscaler, update: Update, term: &Term) {
    let (scalings, troubles): (Vec<_>, Vec<_>) =
        update.events.into_iter().partition(|event| matches!(event, Event::Scaled { .. }));
    for event in scalings {
        record(client, autoscaler, event).await;
    }
    if let Some(status) = update.status {
        patch_status(client, autoscaler, status).await;
    }
    for event in troubles {
        record(client, autoscaler, event).await;
    }
    let namespace = autoscaler.namespace().unwrap_or_default();
    costs::write(client, &namespace, update.cost_changes, term).await;
}

async fn patch_status(client: &Client, autoscaler: &GpuAutoscaler, status: Status) {
    let namespace = autoscaler.namespace().unwrap_or_default();
    let api = Api::<GpuAutoscaler>::namespaced(client.clone(), &namespace);
    let name = autoscaler.name_any();
    let patch = Patch::Merge(json!({"status": status}));
    if let Err(error) = api.patch_status(&name, &PatchParams::default(), &patch).await {
        tracing::warn!(name, %error, "cannot write a GpuAutoscaler's status");
    }
}

async fn record(client: &Client, autoscaler: &GpuAutoscaler, event: Event) {
    let (type_, reason, mut note) = match event {
        Event::Scaled { note } => (EventType::Normal, "Scaled".into(), note),
        Event::Trouble { reason, note } => (EventType::Warning, reason.to_string(), note),
    };
    note.truncate(note.floor_char_boundary(NOTE_LIMIT));
    let event =
        events::Event { type_, reason, note: Some(note), action: "Scale".into(), secondary: None };
    // A recorder that lasted would merge two decisions that differ only in their notes.
    let recorder = Recorder::new(client.clone(), "gpuscale".into());
    if let Err(error) = recorder.publish(&event, &autoscaler.object_ref(&())).await {
        tracing::warn!(%error, "cannot record an Event");
    }
}
