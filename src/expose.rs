//! `gpuscale expose`.

use std::io::{Write, stderr, stdout};

use gpuscale_gateway::Routing;
use gpuscale_ops::Cluster;
use gpuscale_ops::expose::{Exposure, Options, expose, expose_shared, shared_gateway_name};

use crate::connection::Namespaced;
use crate::gateway::path;
use crate::process::{object_name, one_of};

#[derive(clap::Args)]
#[command(
    after_help = "It changes nothing. The manifests go to standard output, and the next steps to standard error.

Examples:
  gpuscale expose --shared models -n llm | kubectl apply -f -
  gpuscale expose chat --service chat -n llm | kubectl apply -f -
  gpuscale expose chat --service chat -n llm > gateway.yaml"
)]
pub struct Arguments {
    /// The workload's GpuAutoscaler
    #[arg(required_unless_present = "shared", requires = "service", value_parser = object_name)]
    name: Option<String>,
    /// The Service through which clients reach the workload
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    service: Option<String>,
    /// In place of those two: a gateway with a Service of its own, for every GpuAutoscaler of the
    /// namespace that has this spec.gateway.name
    #[arg(long, value_name = "NAME", conflicts_with_all = ["name", "service"], value_parser = shared_gateway_name)]
    shared: Option<String>,
    /// gpuscale's image [default: the one that the server runs]
    #[arg(long)]
    image: Option<String>,
    /// The gateway's passive paths, in place of the usual ones
    #[arg(long, value_name = "PATH", value_delimiter = ',', value_parser = path)]
    passive_paths: Vec<String>,
    /// How the gateway finds a request's pod [default: prefix]
    #[arg(long, value_parser = one_of::<Routing>())]
    routing: Option<Routing>,
    /// Have the gateway print one line for each request
    #[arg(long)]
    access_log: bool,
    /// Print the Service as it must become, in place of the gateway's manifests. Apply it once the gateway is Ready
    #[arg(long, conflicts_with = "shared")]
    edited_service: bool,
    #[command(flatten)]
    place: Namespaced,
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let Arguments {
        name,
        service,
        shared,
        image,
        passive_paths,
        routing,
        access_log,
        edited_service: wants_service,
        place,
    } = arguments;
    let paths = passive_paths.iter().map(|path| format!("--passive-paths={path}"));
    let routing = routing.map(|routing| format!("--routing={routing}"));
    let arguments = paths.chain(routing).chain(access_log.then(|| "--access-log".into())).collect();
    let (client, namespace) = place.connect().await?;
    let cluster = Cluster::reach(client, Some(namespace.clone())).await?;
    let options = Options { image, arguments };
    let Exposure { manifests, edited_service, steps } = match name.zip(service) {
        Some((name, service)) => expose(&cluster, &namespace, &name, &service, options).await?,
        None => expose_shared(&cluster, &namespace, &shared.unwrap_or_default(), options).await?,
    };
    if wants_service {
        return Ok(stdout().write_all(edited_service.as_bytes())?);
    }
    stdout().write_all(manifests.as_bytes())?;
    Ok(stderr().write_all(steps.as_bytes())?)
}
