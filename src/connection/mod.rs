//! kubectl's flags for choosing a cluster and a namespace.

mod oidc;
pub mod proxy;

use std::path::PathBuf;

use anyhow::anyhow;
use gpuscale_ops::Cluster;
use kube::client::RustlsTlsError;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};

#[derive(Default, clap::Args)]
pub struct Connection {
    /// The kubeconfig to use [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

#[derive(clap::Args)]
pub struct Namespaced {
    #[command(flatten)]
    connection: Connection,
    /// The namespace [default: the context's]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
}

#[derive(clap::Args)]
pub struct Place {
    #[command(flatten)]
    usual: Namespaced,
    /// Every namespace
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
}

impl Connection {
    pub async fn connect(self) -> anyhow::Result<kube::Client> {
        client(self.config().await?)
    }

    pub async fn config(self) -> anyhow::Result<kube::Config> {
        let is_named = self.kubeconfig.is_some() || self.context.is_some();
        let files = self.files();
        let read = match &self.kubeconfig {
            Some(path) => Kubeconfig::read_from(path),
            None => merge(&files),
        };
        let options = KubeConfigOptions { context: self.context, ..Default::default() };
        let mut config = match from_kubeconfig(read, &options).await {
            Ok(config) => config,
            Err(error) if is_named => return Err(explain(error)),
            Err(error) => {
                return kube::Config::incluster().map_err(|_| {
                    anyhow!(
                        "no cluster found: this is not a pod, and there is no usable kubeconfig; \
                         see --kubeconfig ({})",
                        explain(error)
                    )
                });
            }
        };
        oidc::refresh(&mut config, &files).await?;
        Ok(config)
    }

    /// Those that the kubeconfig is read from.
    fn files(&self) -> Vec<PathBuf> {
        match (&self.kubeconfig, std::env::var_os("KUBECONFIG").filter(|it| !it.is_empty())) {
            (Some(path), _) => vec![path.clone()],
            (None, Some(paths)) => std::env::split_paths(&paths).collect(),
            (None, None) => Vec::from_iter(std::env::home_dir().map(|it| it.join(".kube/config"))),
        }
    }
}

/// As kubectl does, it skips a file that is missing. With none left, the first one's error is the cause.
fn merge(files: &[PathBuf]) -> Result<Kubeconfig, KubeconfigError> {
    let mut present = files.iter().filter(|file| file.exists());
    let first = present.next().or(files.first()).ok_or(KubeconfigError::FindPath)?;
    present.try_fold(Kubeconfig::read_from(first)?, |all, file| {
        all.merge(Kubeconfig::read_from(file)?)
    })
}

async fn from_kubeconfig(
    file: Result<Kubeconfig, KubeconfigError>,
    options: &KubeConfigOptions,
) -> Result<kube::Config, KubeconfigError> {
    let file = file?;
    let own_proxy = own_proxy(&file, options);
    let mut config = kube::Config::from_custom_kubeconfig(file, options).await?;
    // kube takes HTTPS_PROXY for any cluster.
    let proxy = own_proxy.or_else(|| proxy::from_environment(&config.cluster_url));
    config.proxy_url =
        proxy.map(|it| it.parse()).transpose().map_err(KubeconfigError::ParseProxyUrl)?;
    Ok(config)
}

/// The cluster's `proxy-url`, which goes before the environment's.
fn own_proxy(file: &Kubeconfig, options: &KubeConfigOptions) -> Option<String> {
    let name = options.context.as_ref().or(file.current_context.as_ref())?;
    let context = file.contexts.iter().find(|it| it.name == *name)?.context.as_ref()?;
    let cluster = file.clusters.iter().find(|it| it.name == context.cluster)?.cluster.as_ref()?;
    cluster.proxy_url.clone().filter(|url| !url.is_empty())
}

fn explain(error: KubeconfigError) -> anyhow::Error {
    match error {
        KubeconfigError::LoadContext(name) => anyhow!("the kubeconfig has no context \"{name}\""),
        // A parser's complaint goes on to quote the file, which holds credentials.
        other => anyhow!(
            "cannot use the kubeconfig: {}",
            other.to_string().lines().next().unwrap_or_default()
        ),
    }
}

pub fn client(config: kube::Config) -> anyhow::Result<kube::Client> {
    let client = match &config.proxy_url {
        Some(url) => proxy::Proxy::new(url)?.client(&config),
        None => kube::Client::try_from(config),
    };
    client.map_err(|error| match error {
        kube::Error::RustlsTls(RustlsTlsError::InvalidPrivateKey(cause)) if is_version_1(&cause) => {
            anyhow!(
                "the kubeconfig's client certificate is of X.509 version 1, as MicroK8s 1.34 issues \
                 them, and gpuscale's TLS library takes only version 3; use a token, such as one \
                 from kubectl create token, or a certificate of version 3"
            )
        }
        other => anyhow!("cannot set up the Kubernetes client: {other}"),
    })
}

fn is_version_1(error: &rustls::Error) -> bool {
    let rustls::Error::InvalidCertificate(rustls::CertificateError::Other(other)) = error else {
        return false;
    };
    matches!(other.0.downcast_ref(), Some(webpki::Error::UnsupportedCertVersion))
}

impl Namespaced {
    pub async fn connect(self) -> anyhow::Result<(kube::Client, String)> {
        let client = self.connection.connect().await?;
        let namespace = self.namespace.unwrap_or_else(|| client.default_namespace().into());
        Ok((client, namespace))
    }
}

impl Place {
    pub async fn connect(self) -> anyhow::Result<Cluster> {
        let config = self.usual.connection.config().await?;
        let has_proxy = config.proxy_url.is_some();
        let namespace = self.usual.namespace.unwrap_or_else(|| config.default_namespace.clone());
        match Cluster::reach(client(config)?, (!self.all_namespaces).then_some(namespace)).await {
            Err(why) if has_proxy => Err(anyhow!("{why} (through the proxy; see NO_PROXY)")),
            outcome => Ok(outcome?),
        }
    }
}
