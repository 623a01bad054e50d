//! `gpuscale server`.

use std::io::Write;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use gpuscale_api::group::ApiGroup;
use gpuscale_core::catalog::Names;
use gpuscale_server::{
    AdapterSettings, CertificateSource, ControllerSettings, Service, Settings, SourceSettings, Url,
};

use crate::connection::{self, Connection};
use crate::process::{self, WrongUsage, duration_within, page_url};
use crate::prometheus;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    connection: Connection,
    /// The address to listen on [default: all]
    #[arg(long, value_name = "IP")]
    bind_address: Option<IpAddr>,
    /// The HTTPS port. The control plane of a private GKE cluster reaches only 443 and 10250
    #[arg(long, value_name = "PORT", default_value_t = 10250)]
    secure_port: u16,
    /// The serving certificate, in PEM. It must name SERVICE.NAMESPACE.svc, and is reloaded when it
    /// changes [default: one of the server's own, kept in the Secret SERVICE-tls]
    #[arg(
        long,
        value_name = "FILE",
        requires = "tls_private_key_file",
        required_unless_present = "service"
    )]
    tls_cert_file: Option<PathBuf>,
    /// That certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    tls_private_key_file: Option<PathBuf>,
    /// That certificate's CA, for the APIServices [default: ca.crt beside the certificate]
    #[arg(long, value_name = "FILE", requires_all = ["tls_cert_file", "service"])]
    tls_ca_file: Option<PathBuf>,
    /// The life of the server's own certificate. It is renewed after two thirds of it
    #[arg(long, value_name = "DURATION", default_value = "8760h", value_parser = duration_within(60.0, 94_608_000.0))]
    certificate_lifetime: Duration,
    /// The Service in front of the server. With it, the server registers its APIServices
    #[arg(long, value_name = "NAMESPACE/NAME[:PORT]", value_parser = service)]
    service: Option<Service>,
    /// A ClusterRole that owns the APIServices and the Secret, so that they are deleted with it
    #[arg(long, value_name = "NAME", requires = "service")]
    owner_cluster_role: Option<String>,
    /// Whether to register custom.metrics.k8s.io. With false, the server withdraws its own
    /// APIServices for it
    #[arg(long, value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set)]
    custom_metrics: bool,
    /// The same for external.metrics.k8s.io, which KEDA needs for itself
    #[arg(long, value_name = "BOOL", default_value_t = false, action = clap::ArgAction::Set)]
    external_metrics: bool,
    /// The same for metrics.gpuscale.dev, which `top` and `doctor` ask
    #[arg(long, value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set)]
    gpuscale_metrics: bool,
    /// The Service of an adapter that answers the names which gpuscale does not know. The server
    /// takes its APIServices over, and gives them back with --custom-metrics=false
    #[arg(long, value_name = "NAMESPACE/SERVICE[:PORT]", value_parser = service)]
    forward_to: Option<Service>,
    /// The CA of its certificate, which must name SERVICE.NAMESPACE.svc, in PEM [default: the
    /// cluster's]
    #[arg(long, value_name = "FILE", requires = "forward_to")]
    forward_ca_file: Option<PathBuf>,
    /// Act on GpuAutoscalers, when elected. The Lease is named as the Service is, or else
    /// "gpuscale"
    #[arg(long)]
    controller: bool,
    /// Choose the pods that a Deployment loses, so that nodes become empty: under a GpuAutoscaler, and
    /// under an HPA on gpuscale's metrics. It takes the same Lease
    #[arg(long)]
    pod_deletion_cost: bool,
    /// A Prometheus whose query API has the GPU and inference-server series. It is believed about
    /// any pod
    #[arg(long, value_name = "URL", value_parser = process::http_url)]
    prometheus: Option<Url>,
    #[command(flatten)]
    prometheus_access: prometheus::Access,
    /// Whether to read agents, exporters and inference servers in the cluster. With false, no pod
    /// is contacted
    #[arg(long, value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set)]
    direct_reads: bool,
    /// A page to read besides those of the exporters found in the cluster. It is believed about any
    /// pod
    #[arg(long, value_name = "URL", value_parser = page_url)]
    exporter: Vec<Url>,
    /// The kubelet's folder on the nodes, if it is not /var/lib/kubelet. A source that mounts its
    /// pod-resources is trusted
    #[arg(long, value_name = "DIR")]
    kubelet_root: Option<PathBuf>,
    /// Another name for a metric, such as cuda_gpu_avg=gpu_utilization. KNOWN may also be
    /// METRIC*FACTOR or METRIC/METRIC
    #[arg(long, value_name = "NEW=KNOWN")]
    alias: Vec<String>,
    /// A value is the mean over this long, from 1s to 60s
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = duration_within(1.0, 60.0))]
    window: Duration,
    /// After this long without a successful read, a source gives no values
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration_within(1.0, 3600.0))]
    max_age: Duration,
    /// How often each source is read
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = duration_within(0.1, 60.0))]
    read_interval: Duration,
    /// How long to go on answering after SIGTERM, while the Service's endpoints catch up
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = duration_within(0.0, 300.0))]
    shutdown_delay: Duration,
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let names = Names::new(arguments.alias.iter().map(String::as_str))
        .map_err(|e| WrongUsage(e.to_string()))?;
    if arguments.max_age < arguments.read_interval {
        return Err(WrongUsage(
            "--max-age is shorter than --read-interval, so values would come and go".into(),
        )
        .into());
    }
    if !arguments.direct_reads && arguments.prometheus.is_none() && arguments.exporter.is_empty() {
        return Err(WrongUsage(
            "--direct-reads=false leaves no source; add --prometheus or --exporter".into(),
        )
        .into());
    }
    if let Some((own, other)) = arguments.service.as_ref().zip(arguments.forward_to.as_ref())
        && (&own.namespace, &own.name) == (&other.namespace, &other.name)
    {
        return Err(WrongUsage("--forward-to names the server's own Service".into()).into());
    }
    let service =
        arguments.service.map(|service| Service { owner: arguments.owner_cluster_role, ..service });
    let certificate = match (arguments.tls_cert_file.zip(arguments.tls_private_key_file), &service)
    {
        (Some((chain, key)), _) => {
            let authority = service
                .as_ref()
                .map(|_| arguments.tls_ca_file.unwrap_or(chain.with_file_name("ca.crt")));
            CertificateSource::Files { chain, key, authority }
        }
        (None, Some(service)) => CertificateSource::Secret {
            service: service.clone(),
            lifetime: arguments.certificate_lifetime,
        },
        (None, None) => {
            return Err(WrongUsage("the server needs --tls-cert-file or --service".into()).into());
        }
    };
    process::start_logging();
    for (alias, series) in names.unchecked_operands() {
        tracing::info!(alias, "{series} is no name of gpuscale's; it is sought on pods' pages");
    }
    let stop = process::told_to_stop()?;
    let config = arguments.connection.config().await?;
    let client = connection::client(config.clone())?;
    let ca_file = arguments.forward_ca_file;
    let adapter = arguments.forward_to.map(|service| AdapterSettings { service, ca_file, config });
    let usual_name = || {
        let namespace = client.default_namespace().into();
        Service { namespace, name: "gpuscale".into(), port: 443, owner: None }
    };
    let controller =
        (arguments.controller || arguments.pod_deletion_cost).then(|| ControllerSettings {
            scales: arguments.controller,
            service: service.clone().unwrap_or_else(usual_name),
            deletion_cost: arguments.pod_deletion_cost,
        });
    let switches =
        [arguments.custom_metrics, arguments.external_metrics, arguments.gpuscale_metrics];
    let settings = Settings {
        bind_address: arguments.bind_address,
        port: arguments.secure_port,
        certificate,
        service,
        apis: ApiGroup::ALL
            .into_iter()
            .zip(switches)
            .filter_map(|(group, on)| on.then_some(group))
            .collect(),
        controller,
        adapter,
        sources: SourceSettings {
            prometheus: arguments.prometheus.map(|url| arguments.prometheus_access.to(url)),
            direct_reads: arguments.direct_reads,
            exporters: arguments.exporter,
            kubelet_root: arguments.kubelet_root,
            read_interval: arguments.read_interval,
        },
        names,
        window: arguments.window,
        max_age: arguments.max_age,

        shutdown_delay: arguments.shutdown_delay,
    };
    gpuscale_server::run(client, settings, stop).await
}

pub async fn self_test(service: Service, forwards: bool) -> anyhow::Result<()> {
    let client = Connection::default().connect().await?;
    let answer = gpuscale_server::self_test(&client, &service, forwards).await?;
    Ok(writeln!(std::io::stdout(), "{answer}")?)
}

pub fn service(text: &str) -> Result<Service, &'static str> {
    let (path, port) = text.split_once(':').unwrap_or((text, "443"));
    let valid = |name: &str| {
        !name.is_empty()
            && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    };
    match (path.split_once('/'), port.parse()) {
        (Some((namespace, name)), Ok(port @ 1..)) if valid(namespace) && valid(name) => {
            Ok(Service { namespace: namespace.into(), name: name.into(), port, owner: None })
        }
        _ => Err("expected NAMESPACE/NAME, or NAMESPACE/NAME:PORT"),
    }
}
