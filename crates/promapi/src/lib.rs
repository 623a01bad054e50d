//! What the server and `report` both need to ask Prometheus, or a store with its API.
#![forbid(unsafe_code)]

mod reply;

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use gpuscale_core::parse::decode::{DecodeError, decode};
use http::{HeaderMap, HeaderName, HeaderValue};
use reqwest::{Certificate, RequestBuilder, Url};

pub use self::reply::{Answer, Matrix, Refusal, Remedy, Stored, complaint};

const SECRET_LIMIT: usize = 1 << 20;
/// By which stores tell their clusters apart.
pub const CLUSTER_LABELS: [&str; 4] = ["cluster", "cluster_name", "k8s_cluster_name", "cluster_id"];

#[derive(Clone)]
pub struct Settings {
    /// What comes before `/api/v1`.
    pub url: Url,
    pub token_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    pub headers: HeaderMap,
    pub header_file: Option<PathBuf>,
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

    /// The files are read each time, since the kubelet rotates them.
    pub fn authorize(&self, request: RequestBuilder) -> Result<RequestBuilder, String> {
        let mut request = request.headers(self.headers.clone());
        if let Some(file) = &self.header_file {
            let text = read_secret(file, "header file")?;
            for (line, number) in text.lines().zip(1..).filter(|(it, _)| !it.trim().is_empty()) {
                let (name, value) = header(line)
                    .map_err(|why| format!("line {number} of the header file: {why}"))?;
                request = request.header(name, value);
            }
        }
        let Some(file) = &self.token_file else { return Ok(request) };
        Ok(request.bearer_auth(read_secret(file, "token file")?.trim()))
    }
}

/// As `NAME: VALUE`.
pub fn header(text: &str) -> Result<(HeaderName, HeaderValue), &'static str> {
    let parse =
        |(name, value): (&str, &str)| Some((name.trim().parse().ok()?, value.trim().parse().ok()?));
    text.split_once(':').and_then(parse).ok_or("expected NAME: VALUE, on one line")
}

fn read_secret(file: &Path, what: &str) -> Result<String, String> {
    let bytes =
        std::fs::read(file).map_err(|error| format!("the {what} cannot be read: {error}"))?;
    match decode(&bytes, SECRET_LIMIT) {
        Err(DecodeError::Empty) => Ok(String::new()),
        text => Ok(String::from_utf8_lossy(&text.map_err(|it| it.describe(what))?).into_owned()),
    }
}
