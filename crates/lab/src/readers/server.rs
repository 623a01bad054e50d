//! The real `gpuscale server`, as a process of its own behind the lab's API server.

use std::path::Path;
use std::process::Command;

use k8s_openapi::ByteString;
use serde_json::json;

use crate::Lab;
use crate::host::process::{Process, until_unless_ended};
use crate::host::wait::until;
use crate::kubernetes::api::Api;
use crate::kubernetes::control_plane::{FRONT_PROXY_NAME, SERVER_USER};
use crate::nodes::manifests::{binding, role};

pub struct Server {
    pub process: Process,
    /// Reaches the server directly, with no credentials.
    pub direct: Api,
    pub port: u16,
    /// Reaches it as the API server does, for an administrator.
    pub admin: Api,
}

impl Lab {
    pub async fn define_gpu_autoscalers(&self) -> anyhow::Result<()> {
        self.api
            .apply_yaml("", include_str!("../../../../charts/gpuscale/crds/gpuautoscalers.yaml"))
            .await?;
        until("the CRD", async || self.api.get("/apis/gpuscale.dev/v1alpha1/gpuautoscalers").await)
            .await
            .map(drop)
    }

    /// Starts the server with the rights that it and its controller need, and waits until it is
    /// ready.
    pub async fn start_server(&self, program: &Path, flags: &[&str]) -> anyhow::Result<Server> {
        self.start_server_with(program, &self.plane.kubeconfig(SERVER_USER, None)?, flags).await
    }

    pub async fn start_server_with(
        &self,
        program: &Path,
        kubeconfig: &Path,
        flags: &[&str],
    ) -> anyhow::Result<Server> {
        let watch = |group: &str, resources: &[&str]| json!({"apiGroups": [group], "resources": resources, "verbs": ["list", "watch"]});
        let grant = |group: &str, resource: &str, verbs: &[&str]| json!({"apiGroups": [group], "resources": [resource], "verbs": verbs});
        let rules = json!([
            watch("gpuscale.dev", &["gpuautoscalers"]),
            grant("gpuscale.dev", "gpuautoscalers/status", &["patch"]),
            grant("*", "*/scale", &["get", "patch"]),
            grant("", "pods", &["patch", "delete"]),
            grant("events.k8s.io", "events", &["create"]),
            grant("coordination.k8s.io", "leases", &["get", "create", "patch"]),
            watch("", &["nodes", "pods", "services"]),
            watch("apps", &["daemonsets", "deployments", "replicasets", "statefulsets"]),
            watch("batch", &["jobs"]),
            watch("autoscaling", &["horizontalpodautoscalers"]),
            watch("resource.k8s.io", &["resourceclaims"]),
        ]);
        self.api.apply("", role("ClusterRole", "lab-server", rules)).await?;
        self.api.apply("", binding("ClusterRole", "lab-server", SERVER_USER)).await?;
        self.api.apply("", binding("ClusterRole", "system:auth-delegator", SERVER_USER)).await?;
        self.api
            .apply(
                "kube-system",
                binding("Role", "extension-apiserver-authentication-reader", SERVER_USER),
            )
            .await?;

        let plane = &self.plane;
        let (host, port) = (plane.network.host().to_string(), plane.network.free_port()?);
        let name = format!("server-{port}");
        let credential =
            plane.authority.issue("gpuscale", None, &["gpuscale.default.svc", &host])?;
        let [certificate, key] = credential.write(plane.folder(), &name)?;
        let mut command = Command::new(program);
        command
            .args(["server", "--bind-address", &host, "--secure-port", &port.to_string()])
            .args(flags)
            .env_clear();
        command.arg("--kubeconfig").arg(kubeconfig);
        command.arg("--tls-cert-file").arg(certificate).arg("--tls-private-key-file").arg(key);
        let mut process =
            Process::spawn(&mut command, &plane.folder().join(format!("{name}.log")))?;
        let direct = Api::new(format!("https://{host}:{port}"), &plane.authority.pem(), None)?;
        until_unless_ended("the server", std::slice::from_mut(&mut process), async || {
            direct.get("/readyz").await
        })
        .await?;
        let proxy = plane.front_proxy_authority.issue(FRONT_PROXY_NAME, None, &[])?;
        let admin = Api::new(direct.base().into(), &plane.authority.pem(), Some(&proxy))?
            .as_administrator();
        Ok(Server { process, direct, port, admin })
    }

    /// Makes this server the cluster's custom metrics API.
    pub async fn register(&self, server: &Server) -> anyhow::Result<()> {
        self.register_as(server, "custom.metrics.k8s.io", &["v1beta1", "v1beta2"]).await
    }

    /// The last version is the preferred one.
    pub async fn register_as(
        &self,
        server: &Server,
        group: &str,
        versions: &[&str],
    ) -> anyhow::Result<()> {
        // Endpoints may not hold a loopback address, but an ExternalName may.
        let spec = json!({"type": "ExternalName", "externalName": self.plane.network.host()});
        let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "gpuscale"}, "spec": spec});
        self.api.apply("default", service).await?;
        for (version, priority) in versions.iter().zip([100, 200]) {
            let registration = json!({
                "apiVersion": "apiregistration.k8s.io/v1",
                "kind": "APIService",
                "metadata": {"name": format!("{version}.{group}")},
                "spec": {
                    "group": group,
                    "version": version,
                    "groupPriorityMinimum": 100,
                    "versionPriority": priority,
                    "service": {"namespace": "default", "name": "gpuscale", "port": server.port},
                    "caBundle": ByteString(self.plane.authority.pem().into_bytes()),
                },
            });
            self.api.apply("", registration).await?;
            // An APIService can show Available while every request fails, so make a request.
            let path = format!("/apis/{group}/{version}");
            until(group, async || self.api.get(&path).await).await?;
        }
        Ok(())
    }
}
