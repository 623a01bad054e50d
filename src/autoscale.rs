//! `gpuscale autoscale`.

use std::io::{Write, stderr, stdout};

use clap::value_parser;
use gpuscale_ops::Cluster;
use gpuscale_ops::autoscale::{Proposal, Target, Wishes, autoscale};
use gpuscale_ops::expose::shared_gateway_name;

use crate::connection::Namespaced;

const MOST_REPLICAS: i64 = 1_000_000;

#[derive(clap::Args)]
#[command(
    after_help = "It changes nothing. The manifest goes to standard output, and what else must change to standard error.

Examples:
  gpuscale autoscale deployment/chat -n llm --max 8 > autoscaler.yaml
  gpuscale autoscale deployment/chat -n llm --gateway models --min 0 | kubectl apply -f -"
)]
pub struct Arguments {
    /// deployment/NAME, statefulset/NAME, or KIND.GROUP/NAME for another kind
    #[arg(value_name = "KIND/NAME")]
    target: Target,
    /// The fewest replicas. With 0 it sleeps, behind a gateway [default: its HPA's, or 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(..=MOST_REPLICAS))]
    min: Option<u32>,
    /// The most replicas [default: its HPA's, or twice its replicas and at least 4]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MOST_REPLICAS))]
    max: Option<u32>,
    /// The namespace's shared gateway that is to serve it
    #[arg(long, value_name = "NAME", value_parser = shared_gateway_name)]
    gateway: Option<String>,
    #[command(flatten)]
    place: Namespaced,
}

pub async fn run(Arguments { target, min, max, gateway, place }: Arguments) -> anyhow::Result<()> {
    let (client, namespace) = place.connect().await?;
    let cluster = Cluster::reach(client, Some(namespace)).await?;
    let Proposal { manifest, notes } =
        autoscale(&cluster, &target, Wishes { min, max, gateway }).await?;
    stdout().write_all(manifest.as_bytes())?;
    stdout().flush()?;
    for note in notes {
        writeln!(stderr(), "{}", note.replace('\n', "\n  "))?;
    }
    Ok(())
}
