//! A small client for a Kubernetes API that speaks plain JSON, so that tests show what is on the
//! wire.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, ensure};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use reqwest::{Certificate, Client, Identity, RequestBuilder};
use serde_json::{Value, json};

use crate::host::pki::{Credential, http_client};
use crate::host::wait::until;

#[derive(Clone)]
pub struct Api {
    client: Client,
    base: String,
    headers: HeaderMap,
}

fn trusting(authority: &str) -> anyhow::Result<reqwest::ClientBuilder> {
    let authorities = Certificate::from_pem_bundle(authority.as_bytes())?;
    Ok(http_client().no_proxy().timeout(Duration::from_secs(30)).tls_certs_only(authorities))
}

impl Api {
    pub fn new(
        base: String,
        authority: &str,
        credential: Option<&Credential>,
    ) -> anyhow::Result<Self> {
        let mut client = trusting(authority)?;
        if let Some(Credential { certificate, key }) = credential {
            client = client.identity(Identity::from_pem(format!("{certificate}{key}").as_bytes())?);
        }
        Ok(Self { client: client.build()?, base, headers: HeaderMap::new() })
    }

    /// Reaches `address` under a name that no resolver knows, as the aggregator reaches a Service.
    pub fn resolving(host: &str, address: SocketAddr, authority: &str) -> anyhow::Result<Self> {
        Ok(Self {
            client: trusting(authority)?.resolve(host, address).build()?,
            base: format!("https://{host}:{}", address.port()),
            headers: HeaderMap::new(),
        })
    }

    /// Sends the front proxy's identity headers.
    pub fn as_administrator(mut self) -> Self {
        self.headers.insert("x-remote-user", HeaderValue::from_static("admin"));
        self.headers.insert("x-remote-group", HeaderValue::from_static("system:masters"));
        self
    }

    pub fn base(&self) -> &str {
        &self.base
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.base)).headers(self.headers.clone())
    }

    /// The status and the body. A body that is not JSON becomes a string.
    pub async fn send(request: RequestBuilder) -> anyhow::Result<(StatusCode, Value)> {
        let response = request.send().await?;
        let (status, text) = (response.status(), response.text().await?);
        Ok((status, serde_json::from_str(&text).unwrap_or(Value::String(text))))
    }

    async fn expect_success(request: RequestBuilder) -> anyhow::Result<Value> {
        let (status, body) = Self::send(request).await?;
        ensure!(
            status.is_success(),
            "{status}: {}",
            body["message"].as_str().map_or(body.to_string(), String::from)
        );
        Ok(body)
    }

    async fn write(
        &self,
        method: Method,
        path: &str,
        kind: &str,
        body: Value,
    ) -> anyhow::Result<Value> {
        let request = self.request(method, path).header(CONTENT_TYPE, kind).body(body.to_string());
        Self::expect_success(request).await.with_context(|| format!("cannot write {path}"))
    }

    pub async fn get(&self, path: &str) -> anyhow::Result<Value> {
        Self::expect_success(self.request(Method::GET, path)).await
    }

    pub async fn items(&self, path: &str) -> anyhow::Result<Vec<Value>> {
        Ok(serde_json::from_value(self.get(path).await?["items"].take())?)
    }

    pub async fn post(&self, path: &str, body: Value) -> anyhow::Result<Value> {
        self.write(Method::POST, path, "application/json", body).await
    }

    pub async fn patch(&self, path: &str, patch: Value) -> anyhow::Result<Value> {
        self.write(Method::PATCH, path, "application/merge-patch+json", patch).await
    }

    pub async fn delete(&self, path: &str) -> anyhow::Result<Value> {
        Self::expect_success(self.request(Method::DELETE, path)).await
    }

    /// Creates or changes an object. The namespace is "" for one that has none.
    pub async fn apply(&self, namespace: &str, object: Value) -> anyhow::Result<Value> {
        let text = |pointer: &str| {
            object.pointer(pointer).and_then(Value::as_str).with_context(|| format!("no {pointer}"))
        };
        let (version, name) = (text("/apiVersion")?, text("/metadata/name")?);
        let root = if version == "v1" { "api" } else { "apis" };
        let scope =
            if namespace.is_empty() { String::new() } else { format!("namespaces/{namespace}/") };
        let kind = text("/kind")?.to_lowercase();
        let resource =
            kind.strip_suffix('y').map_or(format!("{kind}s"), |stem| format!("{stem}ies"));
        let path =
            format!("/{root}/{version}/{scope}{resource}/{name}?fieldManager=lab&force=true");
        self.write(Method::PATCH, &path, "application/apply-patch+yaml", object).await
    }

    pub async fn apply_yaml(&self, namespace: &str, yaml: &str) -> anyhow::Result<Value> {
        self.apply(namespace, serde_saphyr::from_str(yaml)?).await
    }

    /// Defines a kind that takes any fields and has `/scale`, and waits until it is served.
    pub async fn define(&self, group: &str, version: &str, kind: &str) -> anyhow::Result<()> {
        let plural = format!("{}s", kind.to_lowercase());
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let scale = json!({"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas", "labelSelectorPath": ".status.selector"});
        let served = json!({"name": version, "served": true, "storage": true, "schema": schema, "subresources": {"scale": scale}});
        let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [served]});
        let metadata = json!({"name": format!("{plural}.{group}"), "annotations": {"api-approved.kubernetes.io": "unapproved"}});
        self.apply("", json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec})).await?;
        until(kind, async || self.get(&format!("/apis/{group}/{version}/{plural}")).await)
            .await
            .map(drop)
    }

    /// Creates a namespace, and waits until pods can be made in it.
    pub async fn namespace(&self, name: &str) -> anyhow::Result<()> {
        self.apply(
            "",
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}),
        )
        .await?;
        let account = format!("/api/v1/namespaces/{name}/serviceaccounts/default");
        until("the controller manager", async || self.get(&account).await).await.map(drop)
    }

    /// A Deployment's wanted and Ready replicas.
    pub async fn replicas(&self, namespace: &str, name: &str) -> anyhow::Result<(u64, u64)> {
        let it =
            self.get(&format!("/apis/apps/v1/namespaces/{namespace}/deployments/{name}")).await?;
        Ok((
            it["spec"]["replicas"].as_u64().unwrap_or(0),
            it["status"]["readyReplicas"].as_u64().unwrap_or(0),
        ))
    }

    pub async fn wait_for_replicas(
        &self,
        namespace: &str,
        name: &str,
        wanted: u64,
        ready: u64,
    ) -> anyhow::Result<()> {
        until(&format!("{name} to have {wanted} replicas, {ready} of them Ready"), async || {
            let replicas = self.replicas(namespace, name).await?;
            ensure!(replicas == (wanted, ready), "it has {replicas:?}");
            Ok(())
        })
        .await
    }

    /// Waits for these values of the custom metrics API, in rising order.
    pub async fn wait_for_values(
        &self,
        namespace: &str,
        path: &str,
        expected: &[f64],
    ) -> anyhow::Result<()> {
        until(&format!("{path} to read {expected:?}"), async || {
            let mut values = self.metric(namespace, path).await?;
            values.sort_by(f64::total_cmp);
            ensure!(values == expected, "it reads {values:?}");
            Ok(())
        })
        .await
    }

    pub async fn wait_for_reason(
        &self,
        namespace: &str,
        path: &str,
        text: &str,
    ) -> anyhow::Result<()> {
        until(&format!("{path} to say \"{text}\""), async || {
            match self.metric(namespace, path).await {
                Err(reason) if reason.to_string().contains(text) => Ok(()),
                other => anyhow::bail!("it says {other:?}"),
            }
        })
        .await
    }

    pub async fn wait_until_gone(&self, path: &str) -> anyhow::Result<()> {
        until(&format!("{path} to go"), async || {
            let (status, body) = Self::send(self.request(Method::GET, path)).await?;
            ensure!(status == StatusCode::NOT_FOUND, "{status}: {}", body["status"]);
            Ok(())
        })
        .await
    }

    /// The values at a path of the custom metrics API below a namespace.
    pub async fn metric(&self, namespace: &str, path: &str) -> anyhow::Result<Vec<f64>> {
        let items = self
            .items(&format!("/apis/custom.metrics.k8s.io/v1beta2/namespaces/{namespace}/{path}"))
            .await?;
        let value = |item: &Value| {
            let quantity = item["value"].as_str().context("an item has no value")?;
            Ok(quantity
                .strip_suffix('m')
                .map_or(quantity.parse(), |milli| milli.parse().map(|n: f64| n / 1000.0))?)
        };
        items.iter().map(value).collect()
    }
}
