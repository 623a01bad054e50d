//! kubectl's flags for choosing a cluster and a namespace.

use std::path::PathBuf;

use anyhow::{Context, anyhow};
use gpuscale_ops::Cluster;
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
        let options = KubeConfigOptions { context: self.context, ..Default::default() };
        let config = match self.kubeconfig {
            Some(path) => match Kubeconfig::read_from(path) {
                Ok(file) => kube::Config::from_custom_kubeconfig(file, &options).await,
                Err(error) => Err(error),
            },
            None if options.context.is_some() => kube::Config::from_kubeconfig(&options).await,
            None => Ok(kube::Config::infer()
                .await
                .ok()
                .context("no cluster found: this is not a pod, and there is no usable kubeconfig; see --kubeconfig")?),
        };
        config.map_err(|error| match error {
            KubeconfigError::LoadContext(name) => {
                anyhow!("the kubeconfig has no context \"{name}\"")
            }
            // A parser's complaint goes on to quote the file, which holds credentials.
            other => anyhow!(
                "cannot use the kubeconfig: {}",
                other.to_string().lines().next().unwrap_or_default()
            ),
        })
    }
}

pub fn client(config: kube::Config) -> anyhow::Result<kube::Client> {
    kube::Client::try_from(config)
        .map_err(|error| anyhow!("cannot set up the Kubernetes client: {error}"))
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
        let (client, namespace) = self.usual.connect().await?;
        Ok(Cluster::reach(client, (!self.all_namespaces).then_some(namespace)).await?)
    }
}
