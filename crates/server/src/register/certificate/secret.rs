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
use crate::register::service::Service;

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
    let (api, name) =
        (Api::<Secret>::namespaced(client.clone(), &service.namespace), name(service));
    for _ in 0..5 {
        let mut secret = match api.get_opt(&name).await? {
            Some(secret) => secret,
            None => {
                // Unlike a create, an apply can be granted for one name. It is empty so that it
                // overwrites nothing.
                let empty = json!({"apiVersion": "v1", "kind": "Secret", "metadata": service.metadata(client, &name).await?});
                api.patch(&name, &service.as_manager(), &Patch::Apply(empty)).await?
            }
        };
        let ours = secret.metadata.labels.as_ref().is_some_and(Service::is_managed);
        let of_cert_manager = secret.annotations().contains_key("cert-manager.io/certificate-name");
        let data = secret.data.get_or_insert_default();
        if of_cert_manager || (!ours && !data.is_empty() && !data.contains_key("ca.key")) {
            bail!("it holds someone else's data; delete it, or mount it and use --tls-cert-file");
        }
        let [chain, key, authority, authority_key] = KEYS.map(|key| {
            data.get(key)
                .map(|bytes| String::from_utf8_lossy(&bytes.0).into_owned())
                .unwrap_or_default()
        });
        let stored = Stored { material: Material { chain, key, authority }, authority_key };
        let host = format!("{}.{}.svc", service.name, service.namespace);
        let Some(Stored { material, authority_key }) =
            issue::renew(&stored, &host, lifetime, jiff::Timestamp::now().as_second())?
        else {
            return Ok(stored.material);
        };
        let values = [&material.chain, &material.key, &material.authority, &authority_key];
        data.extend(
            KEYS.map(String::from)
                .into_iter()
                .zip(values.map(|text| ByteString(text.clone().into_bytes()))),
        );
        match api.replace(&name, &PostParams::default(), &secret).await {
            Ok(_) => {
                tracing::info!(secret = name, "issued a certificate");
                return Ok(material);
            }
            Err(kube::Error::Api(status)) if status.code == 409 => {}
            Err(error) => return Err(error.into()),
        }
    }
    bail!("something else keeps changing it")
}
