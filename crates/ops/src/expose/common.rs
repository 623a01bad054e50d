//! What both kinds of gateway are made from.

use serde_json::Value;

use crate::cluster::{Cluster, Failure, items, printable};

pub struct Exposure {
    /// YAML.
    pub manifests: String,
    /// The user's Service, as it must become. Empty for a shared gateway.
    pub edited_service: String,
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

/// gpuscale's, and how it is pulled.
pub struct Image {
    pub name: String,
    /// Null leaves it to Kubernetes.
    pub pull_policy: Value,
    pub pull_secrets: Vec<Value>,
}

impl Image {
    /// As the server's pods have it, unless another is given.
    pub async fn find(cluster: &Cluster, given: Option<String>, notes: &mut Vec<String>) -> Self {
        let server = cluster.server_pod().await.unwrap_or_default();
        let container = &server["containers"][0];
        let pull_policy =
            if given.is_some() { Value::Null } else { container["imagePullPolicy"].clone() };
        let name = given.or_else(|| container["image"].as_str().map(String::from));
        let name = name.unwrap_or_else(|| {
            notes.push("The server's image could not be found, so the manifests name one with no registry; give --image.".into());
            concat!("gpuscale:", env!("CARGO_PKG_VERSION")).into()
        });
        let pull_secrets = items(&server["imagePullSecrets"]).to_vec();
        if !pull_secrets.is_empty() {
            notes.push(
                "Its pods name the server's pull secrets, which their namespace must have too."
                    .into(),
            );
        }
        Self { name, pull_policy, pull_secrets }
    }
}
