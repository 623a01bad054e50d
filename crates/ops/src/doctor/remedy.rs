//! For each reason why there is no value: its link in the chain, and what mends it.

use gpuscale_core::overview::Reason;

use super::Check;
use super::chain::Walk;
use super::installation::UPGRADE;
use super::platform::has_sidecar;

/// In order, each with the reasons that break it.
pub const LINKS: [(&str, &[&str]); 4] = [
    (
        "pods",
        &[
            "NoSuchObject",
            "NoMatch",
            "NoPods",
            "NoObjects",
            "AmbiguousService",
            "NoneReady",
            "Pending",
            "PendingForGpus",
            "Loading",
            "ContainerDown",
            "Finished",
            "Terminating",
            "NoGpu",
            "NoContainer",
        ],
    ),
    ("source", &["NoSource", "Untrusted", "NoServer"]),
    ("readings", &[]),
    ("metric", &["UnknownMetric", "Unsupported", "ServerLacks", "Dropped", "NoRecommendation"]),
];

const POLICY: &str = "kubectl apply -f - <<EOF
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: gpuscale-reads-servers, namespace: NAMESPACE}
spec:
  podSelector: {}
  ingress:
    - from:
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: gpuscale}}
          podSelector: {matchLabels: {app.kubernetes.io/name: gpuscale}}
EOF";

/// Any reason that is not listed is about the readings.
pub fn link(code: &str) -> &'static str {
    LINKS.iter().find(|(_, codes)| codes.contains(&code)).map_or("readings", |(link, _)| link)
}

pub fn broken(walk: &Walk<'_>, metric: &str, Reason { code, message }: &Reason) -> Check {
    let (namespace, platform) = (walk.autoscaler.namespace(), &walk.installation.platform);
    let edit = format!("kubectl edit -n {namespace} {}", walk.autoscaler.title());
    let describe = format!("kubectl describe pods -n {namespace} -l '{}'", walk.selector);
    let of_server = message.contains("its metrics page");
    if let Some(trouble) =
        platform.agent_trouble().filter(|_| code == "NoSource" || message.contains("the agent on"))
    {
        return Check { link: link(code), ..trouble };
    }
    let (code, fix) = match code.as_str() {
        "Pending" if walk.pending_for_gpus() > 0 => ("PendingForGpus", super::advice::MORE_GPUS.into()),
        "Unreadable" if message.contains("no complete answer") && of_server && walk.has_network_policy => {
            ("NetworkPolicy", POLICY.replace("NAMESPACE", namespace))
        }
        "Unreadable" if message.contains("the connection failed") && of_server && walk.pods.iter().any(has_sidecar) => (
            "StrictMtls",
            "Istio refuses plain reads. Have it merge the page into its own, with these annotations on the pods:\n\
             prometheus.io/scrape: \"true\"\nprometheus.io/port: \"PORT\"\nprometheus.io/path: /metrics".into(),
        ),
        "NamesNoPods" if platform.is("GKE") => (
            "GkeDeviceIds",
            "kubectl set env -n NAMESPACE daemonset/dcgm-exporter DCGM_EXPORTER_KUBERNETES=true DCGM_EXPORTER_KUBERNETES_GPU_ID_TYPE=device-name".into(),
        ),
        other => (other, match other {
            "Pending" | "Loading" | "ContainerDown" | "Finished" | "Terminating" | "NoneReady" | "NoPods" => describe,
            "NoGpu" => "Give the container a GPU:\nresources: {limits: {nvidia.com/gpu: 1}}".into(),
            "UnknownMetric" if !message.contains("did you mean") => format!("{UPGRADE} --set server.aliases.{metric}=gpu_utilization"),
            "NoSource" | "Untrusted" => format!("{UPGRADE} --set agent.enabled=true\nkubectl label node NODE nvidia.com/gpu.present=true"),
            "NamesNoPods" | "MixedNode" => "kubectl set env -n NAMESPACE daemonset/dcgm-exporter DCGM_EXPORTER_KUBERNETES=true".into(),
            "NotNamed" => "kubectl set env -n NAMESPACE daemonset/dcgm-exporter KUBERNETES_VIRTUAL_GPUS=true".into(),
            "NoRecommendation" => format!("kubectl describe gpuautoscalers -n {namespace}"),
            _ if of_server || other == "NoServer" => {
                "Switch the server's metrics on, and annotate its pods:\ngpuscale.dev/port: \"PORT\"\ngpuscale.dev/path: /metrics".into()
            }
            _ if link(other) == "readings" => {
                "Read the log of that source, and restart it. To find its pod:\nkubectl get pods -A --field-selector spec.nodeName=NODE".into()
            }
            _ => edit,
        }),
    };
    Check::broken(link(code), code, message, fix)
}
