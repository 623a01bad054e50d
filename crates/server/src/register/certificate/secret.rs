//! The Secret that replicas share their certificate through.

use std::time::Duration;

use anyhow::bail;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Patch, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use super::Material;
use super::issue::{self, Stored};
use crate::service::Service;

/// Stored by every release, so these names stay.
const KEYS: [&str; 4] = ["tls.crt", "tls.key", "ca.crt", "ca.key"];

pub fn name(service: &Service) -> String {
    format!("{}-tls", service.name)
}

/// What the Secret holds, after renewing it if that is due. Of replicas that try at once, one wins
/// and all use its result.
pub async fn sync(
    client: &Client,
    service: &Service,
    lifetime: Duration,
) -> anyhow::Result<Material> {
    let api = Api::<Secret>::namespaced(client.clone(), &service.namespace);
    let name = name(service);
    for _ in 0..5 {
        let mut secret = match api.get_opt(&name).await? {
            Some(secret) => secret,
            None => {
                // Unlike a create, an apply can be granted for one name. It is empty so that it
                // overwrites nothing.
                let metadata = service.metadata(client, &name).await?;
                let empty = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata});
                api.patch(&name, &service.as_manager(), &Patch::Apply(empty)).await?
            }
        };
        let stored = open(&secret)?;
        let now = jiff::Timestamp::now().as_second();
        let Some(renewed) = issue::renew(&stored, &host(service), lifetime, now)? else {
            return Ok(stored.material);
        };
        store(&mut secret, &renewed);
        match api.replace(&name, &PostParams::default(), &secret).await {
            Ok(_) => {
                tracing::info!(secret = name, "issued a certificate");
                return Ok(renewed.material);
            }
            Err(kube::Error::Api(status)) if status.code == 409 => {}
            Err(error) => return Err(error.into()),
        }
    }
    bail!("something else keeps changing it")
}

fn host(service: &Service) -> String {
    format!("{}.{}.svc", service.name, service.namespace)
}

/// What is missing is empty.
fn open(secret: &Secret) -> anyhow::Result<Stored> {
    let data = secret.data.clone().unwrap_or_default();
    let is_ours = Service::is_managed(secret.labels()) || data.contains_key("ca.key");
    let is_cert_managers = secret.annotations().contains_key("cert-manager.io/certificate-name");
    if is_cert_managers || (!is_ours && !data.is_empty()) {
        bail!("it holds someone else's data; delete it, or mount it and use --tls-cert-file");
    }
    let text = |key: &str| data.get(key).map(|it| String::from_utf8_lossy(&it.0).into_owned());
    let [chain, key, authority, authority_key] = KEYS.map(|key| text(key).unwrap_or_default());
    Ok(Stored { material: Material { chain, key, authority }, authority_key })
}

fn store(secret: &mut Secret, Stored { material, authority_key }: &Stored) {
    let values = [&material.chain, &material.key, &material.authority, authority_key];
    for (key, text) in KEYS.into_iter().zip(values) {
        secret.data.get_or_insert_default().insert(key.into(), ByteString(text.clone().into()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Its keys were made for this test, and protect nothing.
    const RELEASED: &str = include_str!("../../../../../tests/released/85008dc/secret.json");
    const YEAR: Duration = Duration::from_secs(365 * 86_400);

    #[test]
    fn a_released_secret_is_served_as_it_is_and_renewed_under_its_own_ca() {
        let secret: Secret = serde_json::from_str(RELEASED).unwrap();
        let service = Service {
            namespace: "default".into(),
            name: "gpuscale".into(),
            port: 443,
            owner: None,
        };
        assert_eq!(name(&service), secret.name_any());
        let stored = open(&secret).unwrap();
        let mut written = Secret::default();
        store(&mut written, &stored);
        assert_eq!(written.data, secret.data);

        let made = secret.creation_timestamp().unwrap().0.as_second();
        let after =
            |days: i64| issue::renew(&stored, &host(&service), YEAR, made + days * 86_400).unwrap();
        assert!(after(1).is_none());
        let renewed = after(300).unwrap().material;
        assert!(renewed.chain != stored.material.chain);
        assert!(renewed.authority == stored.material.authority);
    }
}
