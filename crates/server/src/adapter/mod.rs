//! The adapter that stays behind gpuscale, for the names that it does not know.
//!
//! It is asked with the server's own credentials, and over verified TLS. Nothing here is waited for
//! by a request that gpuscale answers itself.

mod room;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use axum::body::{Body, Bytes, to_bytes};
use gpuscale_api::group::ApiGroup;
use http::{Request, Response};
use k8s_openapi::api::core::v1;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIResource, APIResourceList};
use kube::api::ListParams;
use kube::{Api, Client, Config};
use parking_lot::RwLock;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use self::room::Room;
use crate::service::Service;

const ANSWER_LIMIT: usize = 8 << 20;
const TIME_LIMIT: Duration = Duration::from_secs(10);
/// Between two looks at its Service, its CA and its names.
const PERIOD: Duration = Duration::from_secs(10);

pub struct AdapterSettings {
    pub service: Service,
    /// `None` is the cluster's CA.
    pub ca_file: Option<PathBuf>,
    /// How the server reaches the API server.
    pub config: Config,
}

pub struct Adapter {
    settings: AdapterSettings,
    cluster: Client,
    link: RwLock<Option<Link>>,
    room: Room,
    /// Its last list, by `GROUP/VERSION`.
    resources: RwLock<HashMap<String, Vec<APIResource>>>,
}

struct Link {
    way: Way,
    client: Client,
}

#[derive(Clone, PartialEq)]
struct Way {
    host: String,
    authorities: Option<Vec<Vec<u8>>>,
}

impl Adapter {
    pub fn start(
        cluster: &Client,
        settings: AdapterSettings,
        tasks: &mut JoinSet<()>,
    ) -> anyhow::Result<Arc<Self>> {
        let adapter = Arc::new(Self {
            settings,
            cluster: cluster.clone(),
            link: RwLock::default(),
            room: Room::new(),
            resources: RwLock::default(),
        });
        adapter.authorities()?;
        tasks.spawn(adapter.clone().follow());
        Ok(adapter)
    }

    pub fn service(&self) -> &Service {
        &self.settings.service
    }

    pub fn resources(&self, group_version: &str) -> Vec<APIResource> {
        self.resources.read().get(group_version).cloned().unwrap_or_default()
    }

    /// Its answer, whatever the status. The error says why there is none. `party` is whose share
    /// the request takes, such as a namespace's.
    pub async fn get(&self, party: &str, path: &str) -> Result<Response<Bytes>, String> {
        let answer = timeout(TIME_LIMIT, self.send(party, path)).await;
        answer.unwrap_or_else(|_| Err(anyhow!("no answer within 10 s"))).map_err(|error| {
            let Service { namespace, name, .. } = self.service();
            format!("the adapter {namespace}/{name} cannot be asked: {}", error.root_cause())
        })
    }

    /// Whether gpuscale can stand before it for this version.
    pub async fn list(&self, group_version: &str) -> Result<(), String> {
        let answer = self.get(group_version, &format!("/apis/{group_version}")).await?;
        let status = answer.status();
        let list = serde_json::from_slice::<APIResourceList>(answer.body()).ok();
        let list = (list.filter(|_| status.is_success()))
            .ok_or_else(|| format!("the adapter answers HTTP {status} for {group_version}"))?;
        self.resources.write().insert(group_version.into(), list.resources);
        Ok(())
    }

    async fn send(&self, party: &str, path: &str) -> anyhow::Result<Response<Bytes>> {
        let _place = self.room.enter(party).await?;
        let linked = self.link.read().as_ref().map(|link| link.client.clone());
        let client = match linked {
            Some(client) => client,
            None => self.renew_link().await?,
        };
        let request = Request::get(path).body(kube::client::Body::empty())?;
        let (head, body) = client.send(request).await?.into_parts();
        Ok(Response::from_parts(head, to_bytes(Body::new(body), ANSWER_LIMIT).await?))
    }

    async fn follow(self: Arc<Self>) {
        let mut said = None;
        loop {
            // The last link stands while the API server is away.
            let _ = timeout(TIME_LIMIT, self.renew_link()).await;
            let mut outcomes = Vec::new();
            for group in [ApiGroup::Custom, ApiGroup::External] {
                for version in group.versions() {
                    outcomes.push(self.list(&format!("{group}/{version}")).await);
                }
            }
            let trouble = outcomes.into_iter().reduce(|a, b| b.or(a)).and_then(Result::err);
            if let Some(why) = trouble.as_ref().filter(|_| trouble != said) {
                tracing::warn!("{why}");
            }
            said = trouble;
            sleep(PERIOD).await;
        }
    }

    async fn renew_link(&self) -> anyhow::Result<Client> {
        let way = Way { host: self.host().await?, authorities: self.authorities()? };
        if let Some(link) = self.link.read().as_ref().filter(|link| link.way == way) {
            return Ok(link.client.clone());
        }
        let Service { namespace, name, port, .. } = self.service();
        let mut config = Config::new(format!("https://{}:{port}", way.host).parse()?);
        config.auth_info = self.settings.config.auth_info.clone();
        config.root_cert = way.authorities.clone();
        config.tls_server_name = Some(format!("{name}.{namespace}.svc"));
        config.default_retry = false;
        let client = Client::try_from(config)?;
        *self.link.write() = Some(Link { way, client: client.clone() });
        Ok(client)
    }

    /// As the API server finds it, with no need of the cluster's DNS.
    async fn host(&self) -> anyhow::Result<String> {
        let Service { namespace, name, .. } = self.service();
        let services = Api::<v1::Service>::namespaced(self.cluster.clone(), namespace);
        let only_this = ListParams::default().fields(&format!("metadata.name={name}"));
        let service = services.list(&only_this).await?.items.pop();
        let spec = service.and_then(|it| it.spec).context("there is no such Service")?;
        let address = spec.external_name.or(spec.cluster_ip).filter(|it| it != "None");
        let address = address.context("its Service is headless")?;
        Ok(if address.contains(':') { format!("[{address}]") } else { address })
    }

    fn authorities(&self) -> anyhow::Result<Option<Vec<Vec<u8>>>> {
        let Some(file) = &self.settings.ca_file else {
            return Ok(self.settings.config.root_cert.clone());
        };
        let pem =
            std::fs::read(file).map_err(|why| anyhow!("cannot read {}: {why}", file.display()))?;
        let all =
            Vec::from_iter(CertificateDer::pem_slice_iter(&pem).flatten().map(|it| it.to_vec()));
        ensure!(!all.is_empty(), "{} has no certificate in PEM form", file.display());
        Ok(Some(all))
    }
}
