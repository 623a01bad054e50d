//! `gpuscale expose`.

use std::io::{Write, stderr, stdout};

use gpuscale_ops::Cluster;
use gpuscale_ops::expose::{Exposure, expose};

use crate::connection::Namespaced;
use crate::process::object_name;

#[derive(clap::Args)]
#[command(
    after_help = "It changes nothing. The manifests go to standard output, and the next steps to standard error.

Examples:
  gpuscale expose chat --service chat -n llm | kubectl apply -f -
  gpuscale expose chat --service chat -n llm > gateway.yaml"
)]
pub struct Arguments {
    /// The workload's GpuAutoscaler
    #[arg(value_parser = object_name)]
    name: String,
    /// The Service through which clients reach the workload
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    service: String,
    /// gpuscale's image [default: the one that the server runs]
    #[arg(long)]
    image: Option<String>,
    #[command(flatten)]
    place: Namespaced,
}

pub async fn run(Arguments { name, service, image, place }: Arguments) -> anyhow::Result<()> {
    let (client, namespace) = place.connect().await?;
    let cluster = Cluster::reach(client, Some(namespace.clone())).await?;
    let Exposure { manifests, steps } =
        expose(&cluster, &namespace, &name, &service, image).await?;
    stdout().write_all(manifests.as_bytes())?;
    Ok(stderr().write_all(steps.as_bytes())?)
}
