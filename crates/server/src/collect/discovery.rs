//! Finds agent and exporter pods, and decides which of them to believe and where to read them
//! (trust rules 2 and 3).

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gpuscale_core::source::SourceId;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{Container, Pod, PodSpec};
use kube::core::PartialObjectMeta;
use kube::runtime::watcher::Config;
use kube::{Api, ResourceExt};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinSet;

use crate::objects::{controller, lasting_containers};
use crate::state::Readiness;
use crate::watch::mirror;

/// What an exporter's image or name contains, and its usual port.
const EXPORTERS: [(&str, i32); 4] = [
    ("dcgm-exporter", 9400),
    ("gpu-metrics-exporter", 9400),
    ("device-metrics-exporter", 5000),
    ("dcgm_exporter", 9400),
];

/// The default, k0s' and MicroK8s'. Only exact paths count: a tenant may be allowed a folder of its
/// own on the host.
const KUBELET_ROOTS: [&str; 3] =
    ["/var/lib/kubelet", "/var/lib/k0s/kubelet", "/var/snap/microk8s/common/var/lib/kubelet"];

const NO_DAEMONSET: &str = "it does not belong to a DaemonSet";
const NO_PRIVILEGE: &str =
    "it is neither privileged nor mounts the kubelet's pod-resources directory";
const NO_PORT: &str = "it is on the host's network and declares no port";

/// Where a page is: an address and a path.
pub type Place = (SocketAddr, String);

/// A namespace and a name.
type Key = (String, String);

#[derive(Clone)]
pub struct Candidates(Arc<Shared>);

#[derive(Default)]
struct Shared {
    known: Mutex<Known>,
    changed: Notify,
    kubelet_root: Option<PathBuf>,
}

#[derive(Default)]
struct Known {
    pods: HashMap<Key, Candidate>,
    daemonset_uids: HashMap<Key, String>,
}

/// A running pod that looks like an agent or an exporter.
#[derive(Clone, Debug, PartialEq)]
struct Candidate {
    id: SourceId,
    /// The name and UID of the DaemonSet that it claims.
    daemonset: Option<(String, String)>,
    url: Result<Place, &'static str>,
}

#[derive(Default)]
pub struct Judgement {
    pub trusted: HashMap<SourceId, Place>,
    /// By node.
    pub untrusted: HashMap<String, &'static str>,
}

impl Candidates {
    pub fn start(
        client: &kube::Client,
        readiness: &Readiness,
        kubelet_root: Option<PathBuf>,
        tasks: &mut JoinSet<()>,
    ) -> Self {
        let candidates = Self(Arc::new(Shared { kubelet_root, ..Shared::default() }));
        let shared = candidates.clone();
        let api = Api::<PartialObjectMeta<DaemonSet>>::all(client.clone());
        tasks.spawn(mirror(api, Config::default(), readiness, move |namespace, name, object| {
            let uid = object
                .filter(|it| it.metadata.deletion_timestamp.is_none())
                .and_then(|it| it.metadata.uid);
            shared.set(|known| &mut known.daemonset_uids, namespace, name, uid);
        }));
        candidates
    }

    pub fn set_pod(&self, namespace: &str, name: &str, pod: Option<&Pod>) {
        self.set(
            |known| &mut known.pods,
            namespace,
            name,
            pod.and_then(|pod| candidate(pod, self.0.kubelet_root.as_deref())),
        );
    }

    fn set<V: Clone + PartialEq>(
        &self,
        map: fn(&mut Known) -> &mut HashMap<Key, V>,
        namespace: &str,
        name: &str,
        value: Option<V>,
    ) {
        let (key, mut known) = ((namespace.to_owned(), name.to_owned()), self.0.known.lock());
        let old = match value.clone() {
            Some(value) => map(&mut known).insert(key, value),
            None => map(&mut known).remove(&key),
        };
        if old != value {
            self.0.changed.notify_one();
        }
    }

    pub async fn changed(&self) {
        self.0.changed.notified().await;
    }

    pub fn judge(&self) -> Judgement {
        let known = self.0.known.lock();
        let mut judgement = Judgement::default();
        for ((namespace, _), Candidate { id, daemonset, url }) in &known.pods {
            // Anyone can write an owner reference, but a privileged pod's namespace is the
            // administrator's.
            let live = |(name, uid): &(String, String)| {
                known.daemonset_uids.get(&(namespace.clone(), name.clone())) == Some(uid)
            };
            match if daemonset.as_ref().is_some_and(live) { url.clone() } else { Err(NO_DAEMONSET) }
            {
                Ok(url) => drop(judgement.trusted.insert(id.clone(), url)),
                Err(why) => {
                    drop(judgement.untrusted.insert(id.node().unwrap_or_default().to_owned(), why))
                }
            }
        }
        judgement
    }
}

fn candidate(pod: &Pod, kubelet_root: Option<&Path>) -> Option<Candidate> {
    let (spec, status) = (pod.spec.as_ref()?, pod.status.as_ref()?);
    let ip = status
        .pod_ip
        .as_ref()
        .filter(|_| status.phase.as_deref() == Some("Running"))?
        .parse()
        .ok()?;
    let usual_port = |text: &String| {
        EXPORTERS.iter().find(|(mark, _)| text.contains(mark)).map(|(_, port)| *port)
    };
    let is_agent = |it: &Container| {
        let mut names = it
            .image
            .iter()
            .chain(it.command.iter().flatten())
            .chain(pod.labels().get("app.kubernetes.io/name"));
        it.command.iter().chain(&it.args).flatten().any(|word| word == "agent")
            && names.any(|name| name.contains("gpuscale"))
    };
    let by_container = |it: &Container| {
        is_agent(it)
            .then_some(9400)
            .or_else(|| it.image.iter().chain([&it.name]).find_map(usual_port))
    };
    let app_labels =
        ["app", "app.kubernetes.io/name"].iter().filter_map(|key| pod.labels().get(*key));
    let usual = lasting_containers(spec)
        .find_map(by_container)
        .or_else(|| pod.metadata.name.iter().chain(app_labels).find_map(usual_port))?;
    let exporter = lasting_containers(spec).find(|it| by_container(it).is_some());
    let daemonset = controller(&pod.metadata).filter(|owner| owner.kind == "DaemonSet");
    let (node, uid) = (spec.node_name.clone()?, pod.uid()?);
    Some(Candidate {
        id: if exporter.is_some_and(is_agent) {
            SourceId::Agent { node, uid }
        } else {
            SourceId::Exporter { node, uid }
        },
        daemonset: daemonset.map(|owner| (owner.name.clone(), owner.uid.clone())),
        url: if has_node_access(spec, kubelet_root) {
            url(pod, spec, exporter, ip, usual).ok_or(NO_PORT)
        } else {
            Err(NO_PRIVILEGE)
        },
    })
}

/// Such a pod can read or change every pod on its node already, so believing it gives nothing away.
fn has_node_access(spec: &PodSpec, kubelet_root: Option<&Path>) -> bool {
    let pod_resources = |name: &String| {
        let path = spec
            .volumes
            .iter()
            .flatten()
            .find(|volume| volume.name == *name)
            .and_then(|it| it.host_path.as_ref());
        let folder = |root: &Path| root.join("pod-resources");
        let roots = || KUBELET_ROOTS.iter().map(Path::new).chain(kubelet_root);
        path.is_some_and(|it| {
            roots().any(|root| folder(root) == Path::new(it.path.trim_end_matches("kubelet.sock")))
        })
    };
    lasting_containers(spec).any(|container| {
        container.security_context.as_ref().is_some_and(|context| context.privileged == Some(true))
            || container.volume_mounts.iter().flatten().any(|mount| pod_resources(&mount.name))
    })
}

/// Annotations choose the port and the path, and never the host.
fn url(
    pod: &Pod,
    spec: &PodSpec,
    exporter: Option<&Container>,
    ip: IpAddr,
    usual: i32,
) -> Option<Place> {
    let declared = || {
        let ports = lasting_containers(spec)
            .filter(|it| exporter.is_none_or(|own| own.name == it.name))
            .flat_map(|it| it.ports.iter().flatten());
        ports.filter(|port| port.protocol.as_deref().is_none_or(|protocol| protocol == "TCP"))
    };
    // On the host's network any other port could be another program's.
    let allowed = |port: &i32| {
        spec.host_network != Some(true) || declared().any(|it| it.container_port == *port)
    };
    let annotated = pod
        .annotations()
        .get("prometheus.io/port")
        .and_then(|port| port.parse::<u16>().ok())
        .map(i32::from);
    let likely = declared().find(|it| it.container_port == usual);
    let likely = likely.or_else(|| {
        declared().find(|it| it.name.as_ref().is_some_and(|name| name.contains("metrics")))
    });
    let port =
        annotated.filter(allowed).or(likely.or(declared().next()).map(|it| it.container_port));
    let port = port.or(Some(usual).filter(allowed))?.try_into().ok()?;
    Some((
        SocketAddr::new(ip, port),
        pod.annotations().get("prometheus.io/path").map_or("/metrics", String::as_str).into(),
    ))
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
                {"name": "main", "image": "nvidia/dcgm-exporter:4", "volumeMounts": [{"name": "v", "mountPath": "/v"}]},
            ], "volumes": [{"name": "v", "hostPath": {"path": "/var/lib/kubelet/pod-resources/"}}]},
            "status": {"phase": "Running", "podIP": "127.1.2.3"},
        });
        pod["spec"]["containers"][1]["ports"] = json!([{"containerPort": 9401}]);
        change(&mut pod);
        Some(
            candidate(&serde_json::from_value(pod).unwrap(), None)?.url.map(|(address, path)| {
                format!("http://{address}/{}", path.trim_start_matches('/'))
            }),
        )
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
