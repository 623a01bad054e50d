//! Identity headers, which count only behind the API server's front-proxy certificate.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use http::HeaderMap;
use percent_encoding::percent_decode_str;
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;

use super::access::User;
use crate::crypto::crypto;
use crate::serve::listen::Peer;

/// A signature takes longer to check than a query to answer, so a connection's verdict stands for
/// this long.
const RECHECK: Duration = Duration::from_secs(10);

pub struct FrontProxy {
    /// A verdict from before this is another CA's.
    since: Instant,
    verifier: Arc<dyn ClientCertVerifier>,
    /// Empty allows any name.
    allowed_names: Vec<String>,
    user_headers: Vec<String>,
    uid_headers: Vec<String>,
    group_headers: Vec<String>,
    extra_prefixes: Vec<String>,
}

impl FrontProxy {
    /// Takes the data of the ConfigMap `extension-apiserver-authentication`.
    pub fn new(data: &BTreeMap<String, String>) -> anyhow::Result<Self> {
        let list = |name: &str| -> anyhow::Result<Vec<String>> {
            let json = data.get(&format!("requestheader-{name}")).filter(|json| !json.is_empty());
            let list: Option<Vec<String>> =
                serde_json::from_str(json.map_or("null", String::as_str))
                    .with_context(|| format!("requestheader-{name} is not a list"))?;
            Ok(list.unwrap_or_default())
        };
        let pem = data
            .get("requestheader-client-ca-file")
            .context("the API server has no front-proxy CA")?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten());
        Ok(Self {
            since: Instant::now(),
            verifier: WebPkiClientVerifier::builder_with_provider(roots.into(), crypto().into())
                .build()
                .context("the front-proxy CA is unusable")?,
            allowed_names: list("allowed-names")?,
            user_headers: list("username-headers")?,
            uid_headers: list("uid-headers")?,
            group_headers: list("group-headers")?,
            extra_prefixes: list("extra-headers-prefix")?
                .iter()
                .map(|prefix| prefix.to_lowercase())
                .collect(),
        })
    }

    fn check(&self, chain: &[CertificateDer<'_>]) -> Option<()> {
        let (own, intermediates) = chain.split_first()?;
        if let Err(error) = self.verifier.verify_client_cert(own, intermediates, UnixTime::now()) {
            tracing::debug!(%error, "a client's certificate is not the front proxy's");
            return None;
        }
        let (_, parsed) = x509_parser::parse_x509_certificate(own).ok()?;
        let common_name =
            parsed.subject().iter_common_name().last().and_then(|name| name.as_str().ok());
        let is_allowed = |name: &String| Some(name.as_str()) == common_name;
        (self.allowed_names.is_empty() || self.allowed_names.iter().any(is_allowed)).then_some(())
    }

    pub fn user(&self, peer: &Peer, headers: &HeaderMap) -> Option<User> {
        let is_current = |time: Instant| time > self.since && time.elapsed() < RECHECK;
        if !peer.verified.lock().is_some_and(is_current) {
            self.check(&peer.chain)?;
            *peer.verified.lock() = Some(Instant::now());
        }
        let text =
            |value: &http::HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
        let values = |names: &[String]| -> Vec<String> {
            names
                .iter()
                .flat_map(|name| headers.get_all(name))
                .filter(|value| !value.is_empty())
                .map(text)
                .collect()
        };
        let mut extra: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for (name, value) in headers {
            if let Some(key) =
                self.extra_prefixes.iter().find_map(|prefix| name.as_str().strip_prefix(prefix))
            {
                extra
                    .entry(percent_decode_str(key).decode_utf8_lossy().into_owned())
                    .or_default()
                    .push(text(value));
            }
        }
        Some(User {
            name: values(&self.user_headers).into_iter().next()?,
            uid: values(&self.uid_headers).into_iter().next(),
            groups: values(&self.group_headers),
            extra,
        })
    }
}
