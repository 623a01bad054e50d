//! Reads from a cluster, as plain JSON, and tells a lack of rights from other failures.

use std::collections::HashMap;
use std::error::Error;
use std::time::Duration;

use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

const PATIENCE: Duration = Duration::from_secs(10);
pub(crate) const OWN_API: &str = "/apis/metrics.gpuscale.dev/v1alpha1";

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Other(String),
}

pub struct Cluster {
    client: kube::Client,
    /// `None` is all of them.
    pub namespace: Option<String>,
    /// By API version and kind.
    places: Mutex<HashMap<(String, String), Place>>,
}

/// A root, and a plural.
type Place = (String, String);

impl Cluster {
    /// Fails unless the API server answers and takes the credentials.
    pub async fn reach(client: kube::Client, namespace: Option<String>) -> Result<Self, Failure> {
        let cluster = Self { client, namespace, places: Mutex::default() };
        cluster
            .get("/api")
            .await
            .map_err(|why| Failure::Other(format!("cannot reach the cluster: {why}")))?;
        Ok(cluster)
    }

    pub(crate) async fn get(&self, path: &str) -> Result<Value, Failure> {
        let request = http::Request::get(path)
            .body(Vec::new())
            .map_err(|error| Failure::Other(error.to_string()))?;
        match tokio::time::timeout(PATIENCE, self.client.request(request)).await {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(kube::Error::Api(status))) => {
                let kind = match status.code {
                    403 => Failure::Forbidden,
                    404 => Failure::NotFound,
                    _ => Failure::Other,
                };
                Err(kind(printable(status.message.trim())))
            }
            Ok(Err(error)) => {
                let root =
                    std::iter::successors(Some(&error as &dyn Error), |&error| error.source())
                        .last();
                Err(Failure::Other(printable(&root.map(ToString::to_string).unwrap_or_default())))
            }
            Err(_) => Err(Failure::Other("no answer within 10 s".into())),
        }
    }

    /// `root` is such as `/apis/apps/v1`. With no namespace the list is the whole cluster's.
    pub(crate) async fn list(
        &self,
        root: &str,
        namespace: Option<&str>,
        resource: &str,
        selector: &str,
    ) -> Result<Vec<Value>, Failure> {
        self.list_with(root, namespace, resource, &[("labelSelector", selector)]).await
    }

    /// From the API server's cache, which may lag by a moment. Otherwise each such list may have etcd
    /// read all pods of the namespace, and `doctor` takes six times as long for 1,000.
    pub(crate) async fn pods(
        &self,
        namespace: &str,
        selector: &str,
    ) -> Result<Vec<Value>, Failure> {
        let parameters = [("labelSelector", selector), ("resourceVersion", "0")];
        self.list_with("/api/v1", Some(namespace), "pods", &parameters).await
    }

    pub(crate) async fn list_with(
        &self,
        root: &str,
        namespace: Option<&str>,
        resource: &str,
        parameters: &[(&str, &str)],
    ) -> Result<Vec<Value>, Failure> {
        let scope =
            namespace.map(|name| format!("/namespaces/{}", encode(name))).unwrap_or_default();
        let pairs = parameters.iter().map(|(key, value)| format!("{key}={}", encode(value)));
        let query = Vec::from_iter(pairs).join("&");
        let mut list = self.get(&format!("{root}{scope}/{resource}?{query}")).await?;
        Ok(list
            .get_mut("items")
            .and_then(Value::as_array_mut)
            .map(std::mem::take)
            .unwrap_or_default())
    }

    /// The spec of the server's pods.
    pub(crate) async fn server_pod(&self) -> Option<Value> {
        let selector = "app.kubernetes.io/name=gpuscale,app.kubernetes.io/component=server";
        let servers = self.list("/apis/apps/v1", None, "deployments", selector).await.ok()?;
        Some(servers.first()?["spec"]["template"]["spec"].clone())
    }

    /// The group's preferred root, and the plural of this kind. As for the HPA, the given version
    /// does not matter.
    pub(crate) async fn locate(&self, api_version: &str, kind: &str) -> Result<Place, Failure> {
        let key = (api_version.to_owned(), kind.to_owned());
        if let Some(place) = self.places.lock().get(&key) {
            return Ok(place.clone());
        }
        let place = self.discover(api_version, kind).await?;
        self.places.lock().insert(key, place.clone());
        Ok(place)
    }

    async fn discover(&self, api_version: &str, kind: &str) -> Result<Place, Failure> {
        let root = match api_version.split_once('/') {
            None => "/api/v1".to_owned(),
            Some((group, _)) => {
                format!(
                    "/apis/{}",
                    text(
                        &self.get(&format!("/apis/{}", encode(group))).await?["preferredVersion"]["groupVersion"]
                    )
                )
            }
        };
        let resources = self.get(&root).await?;
        let fits = |it: &&Value| {
            text(&it["kind"]).eq_ignore_ascii_case(kind) && !text(&it["name"]).contains('/')
        };
        let resource = items(&resources["resources"]).iter().find(fits);
        let resource = resource
            .ok_or_else(|| Failure::NotFound(format!("{api_version} has no kind {kind}")))?;
        Ok((root, text(&resource["name"]).to_owned()))
    }
}

pub(crate) fn encode(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(text, RESERVED).to_string()
}

/// Others wrote what comes from a cluster, so it must not be able to steer a terminal.
pub(crate) fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { ' ' } else { c }).collect()
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    items(&object["status"]["conditions"])
        .iter()
        .find(|it| it["type"] == kind)
        .unwrap_or(&Value::Null)
}
