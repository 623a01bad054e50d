//! For each reason why there is no value: its link in the chain, and what mends it.

use gpuscale_api::reason::{Code, Details, FailureKind, Reason, SourceKind};

use super::check::{Check, Link, UPGRADE};
use super::findings::Findings;
use super::platform::{Flavor, has_sidecar};
use crate::alias::alias_setting;

pub const RESTART_ENGINE: &str =
    "Delete that pod. A liveness probe that sends a request does so by itself.";
pub const LET_GATEWAY_BE_READ: &str = "\
The gateway must be of the server's release, as gpuscale expose prints it, and the server must \
reach that pod's port named gpuscale. Look for a NetworkPolicy, a mesh's strict \
mTLS, or server.directReads=false. If it answers 503, its log says why.";
const SET_ON_EXPORTER: &str = "kubectl set env -n NAMESPACE daemonset/dcgm-exporter";
const MERGE_INTO_ISTIOS_PAGE: &str = "\
Istio refuses plain reads. Have it merge the page into its own, with these annotations on the pods:
prometheus.io/scrape: \"true\"
prometheus.io/port: \"PORT\"
prometheus.io/path: /metrics";
const POINT_TO_PAGE: &str = "\
Switch the server's metrics on, and annotate its pods:
gpuscale.dev/port: \"PORT\"
gpuscale.dev/path: /metrics";
const FIND_ITS_SOURCE: &str = "\
If the pods publish it, annotate them with gpuscale.dev/port and gpuscale.dev/path.
If it comes from a recording rule or an adapter's rule, look up what that computes, and give
gpuscale the same in server.aliases. Or keep that adapter behind gpuscale, with server.forward.to.";
const RESTART_SOURCE: &str = "\
Read the log of that source, and restart it. To find its pod:
kubectl get pods -A --field-selector spec.nodeName=NODE";
const ALLOW_READS: &str = "\
kubectl apply -f - <<EOF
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

pub fn link(code: &Code) -> Link {
    use Code::*;
    match code {
        NoSuchObject | NoMatch | NoPods | NoObjects | AmbiguousService | NoneReady | Pending
        | Loading | ContainerDown | NodeLost | InDoubt | Finished | Terminating | NoGpu
        | NoContainer => Link::Pods,
        NoSource | Untrusted | NoServer => Link::Source,
        NotReadYet | Unreadable | Frozen | NoGpuMetrics | NamesNoPods | NotAttributed
        | MixedNode | NotNamed | NoShare | OldSamples | NoSampleSinceStart | Hung
        | GatewayUnheard => Link::Readings,
        UnknownMetric | Unsupported | ServerLacks | Dropped | NoRecommendation => Link::Metric,
    }
}

pub fn broken(findings: &Findings<'_>, metric: &str, reason: &Reason) -> Check {
    let link = link(&reason.code);
    let agent_is_to_blame =
        reason.code == Code::NoSource || reason.details.source == Some(SourceKind::Agent);
    if agent_is_to_blame && let Some(trouble) = findings.installation.platform.agent_trouble() {
        return Check { link, ..trouble };
    }
    match diagnosis(findings, reason) {
        Some(Diagnosis { code, fix }) => Check::broken(link, code, &reason.message, fix),
        None => {
            Check::broken(link, &reason.code, &reason.message, usual_fix(findings, metric, reason))
        }
    }
}

/// A cause that the server cannot see, and that the cluster shows.
struct Diagnosis {
    code: &'static str,
    fix: String,
}

fn diagnosis(findings: &Findings<'_>, reason: &Reason) -> Option<Diagnosis> {
    let Details { source, failure, .. } = &reason.details;
    let engines_failure = failure.as_ref().filter(|_| *source == Some(SourceKind::Engine));
    let (code, fix) = match (&reason.code, engines_failure) {
        (Code::Pending, _) => ("PendingForGpus", findings.shortage_fix.clone()?),
        (_, Some(FailureKind::Timeout)) if !findings.network_policies.is_empty() => {
            ("NetworkPolicy", ALLOW_READS.replace("NAMESPACE", &findings.autoscaler.namespace))
        }
        (_, Some(FailureKind::Connection)) if findings.pods.iter().any(has_sidecar) => {
            ("StrictMtls", MERGE_INTO_ISTIOS_PAGE.into())
        }
        (Code::NamesNoPods, _) if findings.installation.platform.is(Flavor::Gke) => {
            let ids = "DCGM_EXPORTER_KUBERNETES_GPU_ID_TYPE=device-name";
            ("GkeDeviceIds", format!("{SET_ON_EXPORTER} DCGM_EXPORTER_KUBERNETES=true {ids}"))
        }
        _ => return None,
    };
    Some(Diagnosis { code, fix })
}

fn usual_fix(
    findings: &Findings<'_>,
    metric: &str,
    Reason { code, details, .. }: &Reason,
) -> String {
    use Code::*;
    let namespace = &findings.autoscaler.namespace;
    match code {
        Hung => RESTART_ENGINE.into(),
        Pending | Loading | ContainerDown | NodeLost | InDoubt | Finished | Terminating
        | NoneReady | NoPods => {
            format!("kubectl describe pods -n {namespace} -l '{}'", findings.selector)
        }
        NoGpu => "Give the container a GPU:\nresources: {limits: {nvidia.com/gpu: 1}}".into(),
        UnknownMetric | Unsupported if let Some(flag) = alias_setting(metric) => {
            format!("{UPGRADE} {flag}")
        }
        UnknownMetric if details.suggestion.is_none() => FIND_ITS_SOURCE.into(),
        NoSource | Untrusted => format!(
            "{UPGRADE} --set agent.enabled=true\n\
             kubectl label node NODE nvidia.com/gpu.present=true"
        ),
        NamesNoPods | MixedNode => format!("{SET_ON_EXPORTER} DCGM_EXPORTER_KUBERNETES=true"),
        NotNamed => format!("{SET_ON_EXPORTER} KUBERNETES_VIRTUAL_GPUS=true"),
        NoShare => format!(
            "Under HAMi or Volcano, check that the monitor runs on that node. Under KAI:\n\
             {UPGRADE} --set agent.perPodShares=true"
        ),
        NoRecommendation => format!("kubectl describe gpuautoscalers -n {namespace}"),
        NoServer => POINT_TO_PAGE.into(),
        GatewayUnheard => LET_GATEWAY_BE_READ.into(),
        _ if details.source == Some(SourceKind::Engine) => POINT_TO_PAGE.into(),
        _ if link(code) == Link::Readings => RESTART_SOURCE.into(),
        _ => findings.autoscaler.edit_command(),
    }
}
