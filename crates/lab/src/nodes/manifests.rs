//! The objects that the lab's clusters are made of.

use serde_json::{Value, json};

use crate::sources::simulation::Exporter;

pub const EXPORTER_NAMESPACE: &str = "gpu-operator";
/// On a pod: the seconds from its start until it is Ready.
pub const START_DELAY: &str = "lab.gpuscale.dev/start-delay";
/// On an exporter's pod: a fixed page to serve instead of its node's.
pub const PAGE: &str = "lab.gpuscale.dev/page";

/// On a pod: `PORT/PATH`, where a simulated inference server has its page.
pub const ENGINE_PATH: &str = "lab.gpuscale.dev/server";

/// On a pod: the slots of a stand-in that really streams, on its first port.
pub const MODEL_SLOTS: &str = "lab.gpuscale.dev/slots";
/// On such a pod, with any value: it has no page.
pub const NO_PAGE: &str = "lab.gpuscale.dev/no-page";
/// On such a pod: the one model that it serves and lists, and the key that it wants for that.
pub const MODEL_NAME: &str = "lab.gpuscale.dev/model";
pub const MODEL_KEY: &str = "lab.gpuscale.dev/key";
/// On such a pod: the seconds from its first healthy answer until the kubelet calls it Ready.
pub const PROBE_LAG: &str = "lab.gpuscale.dev/probe-lag";

pub fn node(name: &str, pool: &str, exporter: Exporter) -> Value {
    let labels = json!({"kubernetes.io/hostname": name, "pool": pool, "exporter": (exporter != Exporter::None).to_string()});
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}})
}

/// A Deployment, DaemonSet or the like whose pods have the label `app=NAME`.
pub fn workload(kind: &str, name: &str, pod: Value) -> Value {
    let labels = json!({"app": name});
    json!({
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"name": name, "labels": labels},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
    })
}

pub fn deployment(name: &str, pool: &str, replicas: u64, gpus: u32) -> Value {
    let container = json!({"name": "server", "image": "model-server", "resources": {"limits": {"nvidia.com/gpu": gpus}}});
    let mut deployment = workload(
        "Deployment",
        name,
        json!({"nodeSelector": {"pool": pool}, "containers": [container]}),
    );
    deployment["spec"]["replicas"] = replicas.into();
    deployment["spec"]["template"]["metadata"]["annotations"] = json!({START_DELAY: "1"});
    deployment
}

/// A Deployment of simulated vLLM servers, each with one GPU and a declared port.
pub fn inference(name: &str, pool: &str, replicas: u64, port: u16) -> Value {
    let mut deployment = deployment(name, pool, replicas, 1);
    let template = &mut deployment["spec"]["template"];
    template["metadata"]["annotations"][ENGINE_PATH] = format!("{port}/metrics").into();
    let container = &mut template["spec"]["containers"][0];
    container["ports"] = json!([{"name": "http", "containerPort": port}]);
    container["lifecycle"] = json!({"preStop": {"exec": {"command": ["sleep", "20"]}}});
    deployment
}

/// A Deployment of stand-ins that stream, each with one GPU and a readiness check.
pub fn model(name: &str, pool: &str, replicas: u64, port: u16, slots: usize) -> Value {
    let mut deployment = deployment(name, pool, replicas, 1);
    let template = &mut deployment["spec"]["template"];
    template["metadata"]["annotations"][MODEL_SLOTS] = slots.to_string().into();
    let container = &mut template["spec"]["containers"][0];
    container["ports"] = json!([{"name": "http", "containerPort": port}]);
    container["readinessProbe"] = json!({"httpGet": {"path": "/health", "port": "http"}});
    deployment
}

/// The same, serving the model `acme/NAME`. Its pods linger for 2 minutes, as the manual advises.
pub fn named_model(name: &str, pool: &str, replicas: u64, port: u16, slots: usize) -> Value {
    let mut deployment = model(name, pool, replicas, port, slots);
    let template = &mut deployment["spec"]["template"];
    template["metadata"]["annotations"][MODEL_NAME] = format!("acme/{name}").into();
    template["spec"]["terminationGracePeriodSeconds"] = 130.into();
    template["spec"]["containers"][0]["lifecycle"] =
        json!({"preStop": {"sleep": {"seconds": 120}}});
    deployment
}

/// For the Deployment of the same name.
pub fn service(name: &str, target_port: u16) -> Value {
    let spec =
        json!({"selector": {"app": name}, "ports": [{"port": 80, "targetPort": target_port}]});
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec})
}

/// dcgm-exporter as its chart installs it, but on a port that a real one on this machine cannot
/// have.
pub fn exporter(port: u16) -> Value {
    let pod = json!({
        "nodeSelector": {"exporter": "true"},
        "containers": [{
            "name": "exporter",
            "image": "nvidia/dcgm-exporter",
            "ports": [{"name": "metrics", "containerPort": port}],
            "volumeMounts": [{"name": "pod-resources", "mountPath": "/var/lib/kubelet/pod-resources"}],
        }],
        "volumes": [{"name": "pod-resources", "hostPath": {"path": "/var/lib/kubelet/pod-resources"}}],
    });
    workload("DaemonSet", "dcgm-exporter", pod)
}

/// The agent on one pool of nodes. Those with no exporter get GPUs that have GPM.
pub fn agent(program: &str, pool: &str, port: u16) -> Value {
    let mut pod = exporter(port)["spec"]["template"]["spec"].take();
    pod["nodeSelector"] = json!({"pool": pool});
    let container = &mut pod["containers"][0];
    (container["name"], container["image"]) = ("agent".into(), "gpuscale".into());
    (container["command"], container["args"]) = (json!([program]), json!(["agent"]));
    workload("DaemonSet", "agent", pod)
}

pub fn role(kind: &str, name: &str, rules: Value) -> Value {
    json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "rules": rules})
}

/// Binds a Role or ClusterRole to a user, with a binding of the same reach.
pub fn binding(kind: &str, role: &str, user: &str) -> Value {
    json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": format!("{kind}Binding"),
        "metadata": {"name": format!("{user}:{role}")},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": role},
        "subjects": [{"kind": "User", "name": user}],
    })
}

/// For the Deployment of the same name. `more` has its objective or target, and any other fields.
pub fn gpu_autoscaler(name: &str, mut more: Value) -> Value {
    more["scaleTargetRef"] = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": name});
    more["maxReplicas"] = more["maxReplicas"].as_u64().unwrap_or(20).into();
    json!({"apiVersion": "gpuscale.dev/v1alpha1", "kind": "GpuAutoscaler", "metadata": {"name": name}, "spec": more})
}

/// For the Deployment of the same name.
pub fn hpa(name: &str, metric: Value) -> Value {
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": name});
    let spec = json!({"scaleTargetRef": target, "maxReplicas": 20, "metrics": [metric]});
    json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": name}, "spec": spec})
}

pub fn per_pod(metric: &str, target: &str) -> Value {
    json!({"type": "Pods", "pods": {"metric": {"name": metric}, "target": {"type": "AverageValue", "averageValue": target}}})
}
