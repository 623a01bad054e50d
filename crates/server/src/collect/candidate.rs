//! Recognises an agent's or an exporter's pod, and where to read it (see "Sources" in docs/security.md).

use std::net::SocketAddr;
use std::path::Path;

use gpuscale_core::catalog::SourceId;
use gpuscale_mirror::pod::{lasting_containers, tcp_ports};
use k8s_openapi::api::core::v1::{Container, ContainerPort, Pod, PodSpec};
use kube::ResourceExt;

use crate::watch::controller;

const AGENT_PORT: i32 = 9400;
/// What an exporter's image or name contains, and its usual port.
const EXPORTERS: [(&str, i32); 11] = [
    ("dcgm-exporter", 9400),
    ("gpu-metrics-exporter", 9400),
    ("device-metrics-exporter", 5000),
    ("dcgm_exporter", 9400),
    ("vgpu-monitor", HAMI_PORT),
    ("volcano-vgpu-device-plugin", HAMI_PORT),
    ("nvidia_gpu_exporter", 9835),
    ("nvidia-gpu-exporter", 9835),
    ("xpumanager/xpumd", 8080),
    ("xpumanager", 29999),
    ("gaudi-metric-exporter", 41611),
];
/// Up to 2.8 HAMi is on the host's network and does not declare it.
const HAMI_PORT: i32 = 9394;

/// The default, k0s' and MicroK8s'. Only exact paths count: a tenant may be allowed a folder of its
/// own on the host.
const KUBELET_ROOTS: [&str; 3] =
    ["/var/lib/kubelet", "/var/lib/k0s/kubelet", "/var/snap/microk8s/common/var/lib/kubelet"];

/// A device plugin can put any of the host's files into the containers that it serves.
const KUBELET_FOLDERS: [&str; 2] = ["pod-resources", "device-plugins"];

const NO_PRIVILEGE: &str =
    "it is neither privileged nor mounts the kubelet's pod-resources directory";
const NO_PORT: &str = "it is on the host's network and declares no port";

/// A running pod that looks like an agent or an exporter.
#[derive(Clone, Debug, PartialEq)]
pub struct Candidate {
    pub id: SourceId,
    pub daemonset: Option<ClaimedOwner>,
    /// Or why it may not be read.
    pub page: Result<PageAddress, &'static str>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ClaimedOwner {
    pub name: String,
    pub uid: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PageAddress {
    pub socket: SocketAddr,
    pub path: String,
}

/// What a pod was recognised as.
struct Program<'a> {
    is_agent: bool,
    usual_port: i32,
    /// `None` where only the pod's name or labels give it away.
    container: Option<&'a Container>,
}

impl Candidate {
    pub fn of(pod: &Pod, kubelet_root: Option<&Path>) -> Option<Self> {
        let spec = pod.spec.as_ref()?;
        let status = pod.status.as_ref().filter(|it| it.phase.as_deref() == Some("Running"))?;
        let ip = status.pod_ip.as_ref()?.parse().ok()?;
        let program = recognise(pod, spec)?;
        let node = spec.node_name.clone()?;
        let uid = pod.uid()?;
        let id = if program.is_agent {
            SourceId::Agent { node, uid }
        } else {
            SourceId::Exporter { node, uid }
        };
        let daemonset = controller(&pod.metadata)
            .filter(|owner| owner.kind == "DaemonSet")
            .map(|owner| ClaimedOwner { name: owner.name.clone(), uid: owner.uid.clone() });
        // Annotations choose the port and the path, and never the host.
        let path = pod.annotations().get("prometheus.io/path").map_or("/metrics", String::as_str);
        let page = match port(pod, spec, &program) {
            _ if !has_node_access(spec, kubelet_root) => Err(NO_PRIVILEGE),
            Some(port) => Ok(PageAddress { socket: SocketAddr::new(ip, port), path: path.into() }),
            None => Err(NO_PORT),
        };
        Some(Self { id, daemonset, page })
    }
}

fn recognise<'a>(pod: &Pod, spec: &'a PodSpec) -> Option<Program<'a>> {
    let mut programs = Vec::new();
    for container in lasting_containers(spec) {
        let is_agent = runs_agent(pod, container);
        let as_exporter =
            || container.image.iter().chain([&container.name]).find_map(exporter_port);
        if let Some(usual_port) = is_agent.then_some(AGENT_PORT).or_else(as_exporter) {
            programs.push(Program { is_agent, usual_port, container: Some(container) });
        }
    }
    // Intel's daemon and its exporter have one image.
    let has_no_port = |it: &Program<'_>| it.container.into_iter().flat_map(tcp_ports).count() == 0;
    if let Some(program) = programs.into_iter().min_by_key(has_no_port) {
        return Some(program);
    }
    let labels = ["app", "app.kubernetes.io/name"].iter().filter_map(|key| pod.labels().get(*key));
    let usual_port = pod.metadata.name.iter().chain(labels).find_map(exporter_port)?;
    Some(Program { is_agent: false, usual_port, container: None })
}

fn runs_agent(pod: &Pod, container: &Container) -> bool {
    let mut words = container.command.iter().chain(&container.args).flatten();
    let mut names = (container.image.iter())
        .chain(container.command.iter().flatten())
        .chain(pod.labels().get("app.kubernetes.io/name"));
    words.any(|word| word == "agent") && names.any(|name| name.contains("gpuscale"))
}

/// The usual port of the exporter that this image or name is of.
fn exporter_port(name: impl AsRef<str>) -> Option<i32> {
    EXPORTERS.iter().find(|(mark, _)| name.as_ref().contains(mark)).map(|(_, port)| *port)
}

fn port(pod: &Pod, spec: &PodSpec, program: &Program<'_>) -> Option<u16> {
    let declared: Vec<&ContainerPort> = match program.container {
        Some(container) => tcp_ports(container).collect(),
        None => lasting_containers(spec).flat_map(tcp_ports).collect(),
    };
    let is_declared = |port: &i32| declared.iter().any(|it| it.container_port == *port);
    // On the host's network any other port could be another program's.
    let is_allowed = |port: &i32| {
        let is_hamis = *port == HAMI_PORT && program.usual_port == HAMI_PORT;
        spec.host_network != Some(true) || is_declared(port) || is_hamis
    };
    let annotated =
        pod.annotations().get("prometheus.io/port").and_then(|it| it.parse::<u16>().ok());
    let for_metrics =
        declared.iter().find(|it| it.name.as_ref().is_some_and(|name| name.contains("metrics")));
    let in_order = [
        annotated.map(i32::from),
        Some(program.usual_port).filter(is_declared),
        for_metrics.or(declared.first()).map(|it| it.container_port),
        Some(program.usual_port),
    ];
    in_order.into_iter().flatten().find(is_allowed)?.try_into().ok()
}

/// Such a pod can read or change every pod on its node already, so believing it gives nothing away.
fn has_node_access(spec: &PodSpec, kubelet_root: Option<&Path>) -> bool {
    let is_kubelets = |host_path: &str| {
        let folder = Path::new(host_path.trim_end_matches("kubelet.sock"));
        let mut roots = KUBELET_ROOTS.iter().map(Path::new).chain(kubelet_root);
        roots.any(|root| KUBELET_FOLDERS.iter().any(|name| root.join(name) == folder))
    };
    lasting_containers(spec).any(|container| {
        let context = container.security_context.as_ref();
        let mounts = container.volume_mounts.iter().flatten();
        context.is_some_and(|context| context.privileged == Some(true))
            || mounts.filter_map(|mount| host_path(spec, &mount.name)).any(is_kubelets)
    })
}

fn host_path<'a>(spec: &'a PodSpec, volume: &str) -> Option<&'a str> {
    let volume = spec.volumes.iter().flatten().find(|it| it.name == volume)?;
    Some(&volume.host_path.as_ref()?.path)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn url_of(change: impl FnOnce(&mut Value)) -> Option<Result<String, &'static str>> {
        let mut pod = json!({
            "metadata": {"name": "e", "uid": "1"},
            "spec": {"nodeName": "n", "containers": [
                {"name": "proxy", "ports": [{"containerPort": 15090}]},
                {"name": "main", "image": "nvidia/dcgm-exporter:4",
                 "volumeMounts": [{"name": "v", "mountPath": "/v"}]},
            ], "volumes": [{"name": "v", "hostPath": {"path": "/var/lib/kubelet/pod-resources/"}}]},
            "status": {"phase": "Running", "podIP": "127.1.2.3"},
        });
        pod["spec"]["containers"][1]["ports"] = json!([{"containerPort": 9401}]);
        change(&mut pod);
        Some(Candidate::of(&serde_json::from_value(pod).unwrap(), None)?.page.map(
            |PageAddress { socket: address, path }| {
                format!("http://{address}/{}", path.trim_start_matches('/'))
            },
        ))
    }

    #[test]
    fn an_exporter_is_read_at_its_own_address_and_port() {
        assert_eq!(url_of(|_| ()), Some(Ok("http://127.1.2.3:9401/metrics".into())));
        assert_eq!(
            url_of(|pod| pod["status"]["podIP"] = json!("::1")),
            Some(Ok("http://[::1]:9401/metrics".into()))
        );
        assert_eq!(
            url_of(|pod| pod["spec"]["containers"][1]["ports"] = json!([])),
            Some(Ok("http://127.1.2.3:9400/metrics".into()))
        );
        assert_eq!(url_of(|pod| pod["spec"]["containers"][1]["image"] = json!("web")), None);
    }

    #[test]
    fn the_other_exporters_are_found_as_their_charts_install_them() {
        let on_host = |containers: Value| {
            url_of(|pod| {
                pod["spec"]["hostNetwork"] = json!(true);
                pod["spec"]["volumes"][0]["hostPath"]["path"] =
                    json!("/var/lib/kubelet/device-plugins");
                pod["spec"]["containers"] = containers;
                pod["spec"]["containers"][0]["volumeMounts"] =
                    json!([{"name": "v", "mountPath": "/v"}]);
            })
        };
        let hami = json!([
            {"name": "device-plugin", "image": "projecthami/hami"},
            {"name": "vgpu-monitor", "image": "projecthami/hami"},
        ]);
        assert_eq!(on_host(hami), Some(Ok("http://127.1.2.3:9394/metrics".into())));
        let intel = json!([
            {"name": "xpumd", "image": "intel/xpumanager"},
            {"name": "exporter", "image": "intel/xpumanager", "ports": [{"containerPort": 29999}]},
        ]);
        assert_eq!(on_host(intel), Some(Ok("http://127.1.2.3:29999/metrics".into())));
    }

    #[test]
    fn annotations_cannot_change_the_host() {
        let annotations =
            json!({"prometheus.io/port": "80@127.9.9.9", "prometheus.io/path": "@127.9.9.9/x"});
        let url = url_of(|pod| pod["metadata"]["annotations"] = annotations);
        assert_eq!(url, Some(Ok("http://127.1.2.3:9401/@127.9.9.9/x".into())));
    }

    #[test]
    fn on_the_hosts_network_only_a_declared_port_is_read() {
        let on_host = |pod: &mut Value| {
            pod["spec"]["hostNetwork"] = json!(true);
            pod["metadata"]["annotations"] = json!({"prometheus.io/port": "10255"});
        };
        assert_eq!(url_of(on_host), Some(Ok("http://127.1.2.3:9401/metrics".into())));
        let undeclared = url_of(|pod| {
            on_host(pod);
            (0..2).for_each(|n| pod["spec"]["containers"][n]["ports"] = json!([]));
        });
        assert_eq!(undeclared, Some(Err(NO_PORT)));
    }

    #[test]
    fn a_volume_must_be_the_kubelets_and_be_mounted() {
        assert_eq!(
            url_of(|pod| pod["spec"]["volumes"][0]["hostPath"]["path"] =
                json!("/data/team/kubelet/pod-resources")),
            Some(Err(NO_PRIVILEGE))
        );
        assert_eq!(
            url_of(|pod| pod["spec"]["containers"][1]["volumeMounts"] = json!([])),
            Some(Err(NO_PRIVILEGE))
        );
    }
}
