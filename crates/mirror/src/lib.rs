//! Mirrors one kind of object into a callback, without keeping the objects.
//!
//! kube's own watcher fails a whole list for one object that does not decode, and does not tell a
//! quiet watch from a dead one. Here each watch is short, and its orderly end is the proof of life.
#![forbid(unsafe_code)]

mod decode;
mod list;
pub mod pod;

use std::collections::HashSet;
use std::marker::PhantomData;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, anyhow};
use futures::{AsyncBufRead, AsyncBufReadExt, TryStreamExt};
use http::HeaderValue;
use http::header::ACCEPT_ENCODING;
use kube::api::{ListParams, WatchParams};
use kube::core::{Request, Status};
use kube::{Api, Client, Resource};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::time::{sleep, timeout};

pub use crate::decode::Writers;
use crate::decode::{Head, decode, head};
use crate::list::read_page;

const PAGE_SIZE: u32 = 500;
/// The API server is asked to end a watch after the first. After the second it has gone silent.
const WATCH_SECONDS: u32 = 20;
const WATCH_LIMIT: Duration = Duration::from_secs(25);
const LIST_LIMIT: Duration = Duration::from_secs(60);
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

pub trait Watched: Resource<DynamicType = ()> + DeserializeOwned + Send + 'static {}
impl<K: Resource<DynamicType = ()> + DeserializeOwned + Send + 'static> Watched for K {}

/// Gets each object's namespace and name, and `None` once it is gone.
pub trait Apply<K>: FnMut(&str, &str, Option<K>) + Send + 'static {}
impl<K, F: FnMut(&str, &str, Option<K>) + Send + 'static> Apply<K> for F {}

pub struct Mirror<K> {
    client: Client,
    request: Request,
    field_selector: Option<String>,
    label_selector: Option<String>,
    writers: Writers,
    confirm: Box<dyn FnMut() + Send>,
    /// By namespace and name.
    known: HashSet<(String, String)>,
    /// What it has seen everything up to. With `None` it must list.
    version: Option<String>,
    kind: PhantomData<K>,
}

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(rename = "type")]
    kind: EventKind,
    #[serde(borrow)]
    object: &'a RawValue,
}

#[derive(Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum EventKind {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

impl<K: Watched> Mirror<K> {
    /// `confirm` is called whenever it is known to have missed nothing, first after a complete list.
    pub fn new(api: Api<K>, writers: Writers, confirm: impl FnMut() + Send + 'static) -> Self {
        Self {
            request: Request::new(api.resource_url()),
            client: api.into_client(),
            field_selector: None,
            label_selector: None,
            writers,
            confirm: Box::new(confirm),
            known: HashSet::new(),
            version: None,
            kind: PhantomData,
        }
    }

    pub fn only(self, name: &str) -> Self {
        Self { field_selector: Some(format!("metadata.name={name}")), ..self }
    }

    pub fn labelled(self, selector: &str) -> Self {
        Self { label_selector: Some(selector.to_owned()), ..self }
    }

    /// Until the task is dropped.
    pub async fn run(mut self, mut apply: impl Apply<K>) {
        let resource = K::plural(&());
        let mut pause = SHORTEST_PAUSE;
        loop {
            let is_listing = self.version.is_none();
            let outcome = match self.version.clone() {
                None => self.list(&mut apply).await,
                Some(version) => {
                    // However soon a watch ends, the next does not flood the API server.
                    let watch = timeout(WATCH_LIMIT, self.watch(version, &mut apply));
                    let (ended, ()) = tokio::join!(watch, sleep(SHORTEST_PAUSE));
                    ended.context("the watch has gone silent").flatten()
                }
            };
            match outcome {
                Ok(()) => {
                    (self.confirm)();
                    // Lists that are each followed by a failing watch must slow down too.
                    if !is_listing {
                        pause = SHORTEST_PAUSE;
                    }
                }
                Err(error) => {
                    let error = format!("{error:#}");
                    tracing::warn!(%resource, error, "cannot watch; trying again");
                    sleep(pause).await;
                    pause = (pause * 2).min(LONGEST_PAUSE);
                }
            }
        }
    }

    async fn list(&mut self, apply: &mut impl Apply<K>) -> anyhow::Result<()> {
        let mut unconfirmed = self.known.clone();
        let mut parameters = ListParams::default().limit(PAGE_SIZE);
        parameters.field_selector = self.field_selector.clone();
        parameters.label_selector = self.label_selector.clone();
        loop {
            let body = open(self.client.clone(), self.request.list(&parameters)?);
            let body = timeout(LIST_LIMIT, body).await.context("the list got no answer")??;
            let page = read_page(body, |object| {
                if let Ok(head) = head(object) {
                    self.put(&head, object, apply);
                    unconfirmed.remove(&(head.namespace, head.name));
                }
            });
            let Head { resource_version, next_page, .. } = page.await?;
            if next_page.is_empty() {
                self.version = Some(resource_version);
                break;
            }
            parameters.continue_token = Some(next_page);
        }
        // What a new list lacks was deleted while the watch was down.
        for key in unconfirmed {
            self.remove(key, apply);
        }
        Ok(())
    }

    async fn watch(&mut self, version: String, apply: &mut impl Apply<K>) -> anyhow::Result<()> {
        let mut parameters = WatchParams::default().timeout(WATCH_SECONDS);
        parameters.field_selector = self.field_selector.clone();
        parameters.label_selector = self.label_selector.clone();
        let body = open(self.client.clone(), self.request.watch(&parameters, &version)?).await;
        let body = body.inspect_err(|error| {
            if let kube::Error::Api(status) = error {
                self.note_failure(status);
            }
        });
        let mut lines = pin!(body?.lines());
        while let Some(line) = lines.try_next().await? {
            let Event { kind, object } = serde_json::from_str(&line)?;
            let head = head(object)?;
            match kind {
                EventKind::Added | EventKind::Modified => self.put(&head, object, apply),
                EventKind::Deleted => self.remove((head.namespace, head.name), apply),
                EventKind::Bookmark => {}
                EventKind::Error => {
                    let status: Status = serde_json::from_str(object.get())?;
                    self.note_failure(&status);
                    return Err(anyhow!(status.message));
                }
            }
            self.version = Some(head.resource_version);
        }
        Ok(())
    }

    /// The API server no longer has that version, or after a restore not yet.
    fn note_failure(&mut self, status: &Status) {
        if [410, 504].contains(&status.code) {
            self.version = None;
        }
    }

    /// An object that does not decode counts as absent, which harms only its own workload.
    fn put(&mut self, head: &Head, object: &RawValue, apply: &mut impl Apply<K>) {
        let Head { namespace, name, .. } = head;
        let decoded = decode(object, self.writers).inspect_err(|error| {
            let resource = K::plural(&());
            tracing::warn!(%resource, namespace, name, %error, "cannot decode; leaving it out");
        });
        apply(namespace, name, decoded.ok());
        self.known.insert((namespace.clone(), name.clone()));
    }

    fn remove(&mut self, key: (String, String), apply: &mut impl Apply<K>) {
        apply(&key.0, &key.1, None);
        self.known.remove(&key);
    }
}

async fn open(
    client: Client,
    mut request: http::Request<Vec<u8>>,
) -> kube::Result<impl AsyncBufRead> {
    request.headers_mut().insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    client.request_stream(request).await
}
