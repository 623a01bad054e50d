//! What both kinds of gateway are made from.

use serde_json::Value;

use crate::cluster::{Cluster, Failure, printable};

pub struct Exposure {
    /// YAML.
    pub manifests: String,
    /// What to do with them.
    pub steps: String,
}

pub struct Options {
    /// gpuscale's. Without one it takes the server's.
    pub image: Option<String>,
    /// Further arguments of `gpuscale gateway`.
    pub arguments: Vec<String>,
}

pub fn refusal(why: String) -> Failure {
    Failure::Other(printable(&why))
}

/// The spec of the server's pods.
pub async fn server_pod(cluster: &Cluster) -> Option<Value> {
    let selector = "app.kubernetes.io/name=gpuscale,app.kubernetes.io/component=server";
    let servers = cluster.list("/apis/apps/v1", None, "deployments", selector).await.ok()?;
    Some(servers.first()?["spec"]["template"]["spec"].clone())
}

pub fn image_for(server: Option<&Value>, given: Option<String>, notes: &mut Vec<String>) -> String {
    let servers = || server?["containers"][0]["image"].as_str().map(String::from);
    given.or_else(servers).unwrap_or_else(|| {
        notes.push("The server's image could not be found, so the manifests name one with no registry; give --image.".into());
        concat!("gpuscale:", env!("CARGO_PKG_VERSION")).into()
    })
}
