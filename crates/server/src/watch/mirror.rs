//! Mirrors one kind of object into a callback, without keeping the objects.

use std::collections::HashSet;
use std::fmt::Debug;
use std::pin::pin;

use futures::StreamExt;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;

use crate::readiness::{Obstacle, Readiness};

/// A page is parsed whole, and the allocator does not give that memory back.
const PAGE_SIZE: u32 = 200;

pub trait Watched: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send {}
impl<K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send> Watched for K {}

/// The same as `mirror`, for all objects of a kind.
pub fn mirror_all<K, F>(
    client: &Client,
    readiness: &Readiness,
    apply: F,
) -> impl Future<Output = ()> + use<K, F>
where
    K: Watched + 'static,
    F: FnMut(&str, &str, Option<K>),
{
    mirror(Api::all(client.clone()), watcher::Config::default(), readiness, apply)
}

/// Calls `apply` with each object's namespace and name, and `None` once it is gone, until the task
/// is dropped. The server is not ready before the first complete list.
pub fn mirror<K, F>(
    api: Api<K>,
    config: watcher::Config,
    readiness: &Readiness,
    mut apply: F,
) -> impl Future<Output = ()> + use<K, F>
where
    K: Watched + 'static,
    F: FnMut(&str, &str, Option<K>),
{
    let resource = K::plural(&());
    let not_listed = Obstacle::NotListed { resource: resource.clone() };
    let readiness = readiness.clone();
    readiness.add(not_listed.clone());
    async move {
        let key = |object: &K| (object.namespace().unwrap_or_default(), object.name_any());
        let mut known = HashSet::new();
        let mut unconfirmed = HashSet::new();
        let mut events = pin!(watcher::watcher(api, config.page_size(PAGE_SIZE)).default_backoff());
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => unconfirmed.extend(known.drain()),
                Ok(Event::InitApply(object) | Event::Apply(object)) => {
                    let key = key(&object);
                    apply(&key.0, &key.1, Some(object));
                    unconfirmed.remove(&key);
                    known.insert(key);
                }
                Ok(Event::Delete(object)) => {
                    let key = key(&object);
                    apply(&key.0, &key.1, None);
                    known.remove(&key);
                }
                Ok(Event::InitDone) => {
                    // What a new list lacks was deleted while the watch was down.
                    for (namespace, name) in std::mem::take(&mut unconfirmed) {
                        apply(&namespace, &name, None);
                    }
                    readiness.remove(&not_listed);
                }
                Err(error) => tracing::warn!(%resource, %error, "cannot watch; trying again"),
            }
        }
    }
}
