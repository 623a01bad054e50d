//! What the server and `report` both need to ask Prometheus, or a store with its API.
#![forbid(unsafe_code)]

use std::path::PathBuf;

use anyhow::{Context, ensure};
use gpuscale_core::text::{excerpt, excerpt_of};
use http::HeaderMap;
use reqwest::{Certificate, RequestBuilder, StatusCode, Url};
use serde::Deserialize;
use serde_json::Value;

/// By which stores tell their clusters apart.
pub const CLUSTER_LABELS: [&str; 4] = ["cluster", "cluster_name", "k8s_cluster_name", "cluster_id"];

#[derive(Clone)]
pub struct Settings {
    /// What comes before `/api/v1`.
    pub url: Url,
    pub token_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    pub headers: HeaderMap,
    /// PromQL label matchers that all series must pass, and further ones for those of GPUs. Either
    /// may be "".
    pub matchers: String,
    pub gpu_matchers: String,
}

impl Settings {
    /// `path` is what follows `/api/v1/`.
    pub fn endpoint(&self, path: &str) -> Url {
        let mut url = self.url.clone();
        url.set_path(&format!("{}/api/v1/{path}", url.path().trim_end_matches('/')));
        url
    }

    /// These matchers, with the user's.
    pub fn selector(&self, own: &str, is_of_gpus: bool) -> String {
        let all = [self.matchers.as_str(), if is_of_gpus { &self.gpu_matchers } else { "" }];
        let bare = all.map(|it| it.trim_matches(|c: char| "{},".contains(c) || c.is_whitespace()));
        let rest: String =
            bare.iter().filter(|it| !it.is_empty()).map(|it| format!(",{it}")).collect();
        format!("{{{own}{rest}}}")
    }

    /// `None` leaves it to the system's.
    pub fn authorities(&self) -> anyhow::Result<Option<Vec<Certificate>>> {
        let Some(file) = &self.ca_file else { return Ok(None) };
        let pem = std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
        let authorities = Certificate::from_pem_bundle(&pem).unwrap_or_default();
        ensure!(!authorities.is_empty(), "{} has no certificate in PEM form", file.display());
        Ok(Some(authorities))
    }

    /// The token is read each time, since the kubelet rotates tokens.
    pub fn authorize(&self, request: RequestBuilder) -> Result<RequestBuilder, String> {
        let request = request.headers(self.headers.clone());
        let Some(file) = &self.token_file else { return Ok(request) };
        match std::fs::read_to_string(file) {
            Ok(token) => Ok(request.bearer_auth(token.trim_start_matches('\u{feff}').trim())),
            Err(error) => Err(format!("the token file cannot be read: {error}")),
        }
    }
}

/// What every answer of the query API comes in.
#[derive(Deserialize)]
pub struct Reply<T> {
    status: String,
    #[serde(default)]
    error: String,
    data: Option<T>,
    /// Thanos, Mimir and a remote read say so here when a part of their data is out of reach.
    #[serde(default)]
    warnings: Vec<String>,
    /// VictoriaMetrics says it here.
    #[serde(default, rename = "isPartial")]
    is_partial: bool,
}

impl<T: Default> Reply<T> {
    /// Why the answer may be only a part.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let unexplained = self.is_partial.then(|| "isPartial".to_owned());
        self.warnings.iter().map(|it| excerpt_of(it, 200)).chain(unexplained)
    }

    pub fn data(self) -> Result<T, String> {
        if self.status != "success" {
            return Err(format!("it answered with an error: {}", excerpt(&self.error)));
        }
        Ok(self.data.unwrap_or_default())
    }
}

pub const NOT_THE_API: &str =
    "its answer is not one of the query API; the URL must be what comes before /api/v1";

/// What to say, if this status is about the credentials. `answer` describes the response.
pub fn refusal_of_credentials(status: StatusCode, answer: &str) -> Option<String> {
    [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN].contains(&status).then(|| {
        format!(
            "it refused the credentials ({answer}); see --prometheus-token-file and \
             --prometheus-header"
        )
    })
}

/// Why a request was refused, from the body of its answer. The API puts that into a field.
pub fn complaint(body: &[u8]) -> String {
    let json: Value = serde_json::from_slice(body).unwrap_or_default();
    excerpt_of(json["error"].as_str().unwrap_or(String::from_utf8_lossy(body).trim()), 300)
}
