//! A way to the lab's API server that can hold back the answers to some requests, as a failing
//! load balancer does: no error, and no byte.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use gpuscale_lab::kubernetes::control_plane::{ControlPlane, SERVER_USER};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_rustls::TlsConnector;

/// Whether the answer to a request with this first line is held back.
type Rule = fn(&str) -> bool;

pub struct Relay {
    /// For the server's own user.
    pub kubeconfig: PathBuf,
    rule: watch::Sender<Rule>,
    _listening: JoinSet<()>,
}

impl Relay {
    pub async fn start(plane: &ControlPlane) -> Result<Self> {
        let listener = TcpListener::bind((plane.network.host(), 0)).await?;
        let cluster = json!({"server": format!("http://{}", listener.local_addr()?)});
        let api_server: SocketAddr = plane.admin.base().trim_start_matches("https://").parse()?;
        let tls = connector(plane)?;
        let (rule, rules) = watch::channel::<Rule>(|_| false);
        let mut listening = JoinSet::new();
        listening.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(carry(client, api_server, tls.clone(), rules.clone()));
            }
        });
        let kubeconfig = plane.write_kubeconfig("relay", cluster, json!({}))?;
        Ok(Self { kubeconfig, rule, _listening: listening })
    }

    pub fn hold(&self, rule: Rule) {
        self.rule.send_replace(rule);
    }
}

fn connector(plane: &ControlPlane) -> Result<TlsConnector> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(plane.authority.pem().as_bytes())?)?;
    let user = plane.authority.issue(SERVER_USER, None, &[])?;
    #[allow(deprecated, reason = "ring is the provider that the server uses")]
    let provider = rustls::crypto::ring::default_provider();
    let builder = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?;
    let config = builder.with_root_certificates(roots).with_client_auth_cert(
        vec![CertificateDer::from_pem_slice(user.certificate.as_bytes())?],
        PrivateKeyDer::from_pem_slice(user.key.as_bytes())?,
    )?;
    Ok(Arc::new(config).into())
}

async fn carry(
    mut client: TcpStream,
    api_server: SocketAddr,
    tls: TlsConnector,
    mut rules: watch::Receiver<Rule>,
) -> Result<()> {
    let mut far =
        tls.connect(api_server.ip().into(), TcpStream::connect(api_server).await?).await?;
    let mut first_line = String::new();
    loop {
        let mut request = Vec::with_capacity(1 << 16);
        let mut answer = Vec::with_capacity(1 << 16);
        let is_held = rules.borrow_and_update()(&first_line);
        let length = tokio::select! {
            length = client.read_buf(&mut request) => length?,
            length = far.read_buf(&mut answer), if !is_held => length?,
            changed = rules.changed() => changed.map(|()| 1)?,
        };
        if length == 0 {
            return Ok(());
        }
        let text = String::from_utf8_lossy(&request);
        if let Some(line) = text.lines().next().filter(|line| line.ends_with(" HTTP/1.1")) {
            first_line = line.to_owned();
        }
        far.write_all(&request).await?;
        far.flush().await?;
        client.write_all(&answer).await?;
    }
}
