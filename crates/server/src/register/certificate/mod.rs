//! The serving certificate: from files or from the server's own Secret, and kept current either
//! way.

mod issue;
mod secret;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio::sync::watch;
use tokio::time::sleep;

use crate::crypto::crypto;
use crate::service::Service;

const CHECK_PERIOD: Duration = Duration::from_secs(5);
/// A certificate from a new CA is served only after the API servers have had this long to learn of
/// the CA.
const PROPAGATION: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub enum CertificateSource {
    /// `authority` is needed only to register APIServices.
    Files { chain: PathBuf, key: PathBuf, authority: Option<PathBuf> },
    /// The Secret `NAME-tls` beside the Service.
    Secret { service: Service, lifetime: Duration },
}

/// In PEM.
#[derive(Clone, Default, PartialEq)]
struct Material {
    chain: String,
    key: String,
    authority: String,
}

impl Material {
    fn certified(&self) -> anyhow::Result<Arc<CertifiedKey>> {
        let chain: Vec<_> =
            CertificateDer::pem_slice_iter(self.chain.as_bytes()).collect::<Result<_, _>>()?;
        ensure!(!chain.is_empty(), "there is no certificate in PEM form");
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes())
            .context("there is no private key in PEM form")?;
        Ok(CertifiedKey::from_der(chain, key, &crypto())
            .context("the key is not the certificate's")?
            .into())
    }
}

#[derive(Debug)]
pub struct Current(parking_lot::RwLock<Arc<CertifiedKey>>);

impl ResolvesServerCert for Current {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.0.read().clone())
    }
}

pub struct Keeper {
    client: kube::Client,
    source: CertificateSource,
    material: Material,
    pub current: Arc<Current>,
    /// The CAs that the API server must trust, in PEM.
    pub authority: watch::Sender<String>,
}

impl Keeper {
    /// Bad files are an error. The Secret is waited for, since the API server or the rights may be
    /// late.
    pub async fn start(client: kube::Client, source: CertificateSource) -> anyhow::Result<Self> {
        let (material, certified) = loop {
            match (load(&client, &source).await, &source) {
                (Ok(loaded), _) => break loaded,
                (Err(error), CertificateSource::Files { .. }) => return Err(error),
                (Err(error), _) => {
                    tracing::warn!(error = format!("{error:#}"), "no certificate yet; trying again")
                }
            }
            sleep(Duration::from_secs(2)).await;
        };
        let authority = watch::Sender::new(material.authority.clone());
        Ok(Self {
            client,
            source,
            material,
            current: Arc::new(Current(certified.into())),
            authority,
        })
    }

    pub async fn run(mut self) {
        let mut failing = false;
        loop {
            sleep(CHECK_PERIOD).await;
            let loaded = load(&self.client, &self.source).await;
            match &loaded {
                Ok((material, certified)) if *material != self.material => {
                    if material.authority != self.material.authority {
                        self.authority.send_replace(material.authority.clone());
                        sleep(PROPAGATION).await;
                    }
                    (self.material, *self.current.0.write()) =
                        (material.clone(), certified.clone());
                    tracing::info!("serving a new certificate");
                }
                Err(error) if !failing => {
                    tracing::warn!(error = format!("{error:#}"), "keeping the current certificate")
                }
                _ => {}
            }
            failing = loaded.is_err();
        }
    }
}

async fn load(
    client: &kube::Client,
    source: &CertificateSource,
) -> anyhow::Result<(Material, Arc<CertifiedKey>)> {
    let (material, origin) = match source {
        CertificateSource::Files { chain, key, authority } => {
            let read = |path: &PathBuf| {
                std::fs::read_to_string(path)
                    .with_context(|| format!("cannot read {}", path.display()))
            };
            let authority = authority.as_ref().map(read).transpose()?;
            ensure!(
                authority.as_ref().is_none_or(|pem| pem.contains("BEGIN CERTIFICATE")),
                "the CA file has no certificate"
            );
            let material = Material {
                chain: read(chain)?,
                key: read(key)?,
                authority: authority.unwrap_or_default(),
            };
            (material, format!("{} and {}", chain.display(), key.display()))
        }
        CertificateSource::Secret { service, lifetime } => {
            let origin = format!("the Secret {}/{}", service.namespace, secret::name(service));
            let synced =
                tokio::time::timeout(CHECK_PERIOD * 2, secret::sync(client, service, *lifetime))
                    .await;
            (
                synced
                    .context("no answer")
                    .flatten()
                    .with_context(|| format!("cannot keep {origin}"))?,
                origin,
            )
        }
    };
    let certified = material.certified().with_context(|| format!("cannot serve with {origin}"))?;
    Ok((material, certified))
}
