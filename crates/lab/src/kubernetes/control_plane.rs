//! etcd and the three control-plane programs, with aggregation switched on.

use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::host::network::Network;
use crate::host::pki::Authority;
use crate::host::process::{Process, until_unless_ended};
use crate::host::programs;
use crate::kubernetes::api::Api;

pub const FRONT_PROXY_NAME: &str = "front-proxy-client";
/// The user whose requests go into `audit.log`.
pub const SERVER_USER: &str = "gpuscale";
/// So do those of this namespace's service accounts.
pub const AUDITED_NAMESPACE: &str = "audited";

/// Kubernetes' defaults are 15 s and 300 s.
#[derive(Clone, Copy)]
pub struct HpaTiming {
    pub period: Duration,
    pub scale_down_window: Duration,
}

#[derive(Clone, Copy)]
pub enum Nodes {
    Simulated,
    /// Objects stay as they are written: of the controllers that act on them, only the HPA's runs.
    Inert,
    /// Real kubelets reach the API server at this address, in a network namespace of the caller's
    /// making.
    Real(IpAddr),
}

pub struct ControlPlane {
    processes: Vec<Process>,
    api_server_flags: String,
    pub admin: Api,
    pub network: Arc<Network>,
    pub authority: Authority,
    pub front_proxy_authority: Authority,
    /// Last, so that it goes after the processes that write to it.
    folder: TempDir,
}

impl ControlPlane {
    pub async fn start(timing: HpaTiming, nodes: Nodes) -> anyhow::Result<Self> {
        programs::find("etcd").await?;
        programs::find("kube-apiserver").await?;
        let network = Arc::new(Network::claim()?);
        let port = network.free_port()?;
        // The "kubernetes" Endpoints may not hold a loopback address, and simulated nodes send no
        // heartbeats.
        let (host, api_flags, controller_flags) = match nodes {
            Nodes::Simulated | Nodes::Inert => (
                network.host().into(),
                "--service-cluster-ip-range=127.200.0.0/24 --endpoint-reconciler-type=none
                 --disable-admission-plugins=TaintNodesByCondition",
                match nodes {
                    Nodes::Inert => "--controllers=horizontal-pod-autoscaler-controller,serviceaccount-controller",
                    _ => "--controllers=*,-node-lifecycle-controller",
                },
            ),
            Nodes::Real(host) => (
                host,
                "--service-cluster-ip-range=10.96.0.0/24 --enable-admission-plugins=OwnerReferencesPermissionEnforcement
                 --kubelet-certificate-authority=ca.crt --kubelet-preferred-address-types=InternalIP
                 --kubelet-client-certificate=admin.crt --kubelet-client-key=admin.key",
                "",
            ),
        };
        let authority = Authority::new("lab")?;
        let admin = authority.issue("admin", Some("system:masters"), &[])?;
        let mut folder = tempfile::Builder::new();
        // It holds the keys to the cluster.
        #[cfg(unix)]
        folder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let mut plane = Self {
            processes: Vec::new(),
            api_server_flags: String::new(),
            admin: Api::new(format!("https://{host}:{port}"), &authority.pem(), Some(&admin))?,
            network,
            authority,
            front_proxy_authority: Authority::new("lab front proxy")?,
            folder: folder.prefix("gpuscale-lab-").tempdir()?,
        };
        plane.write_files(host)?;
        plane.start_api_server(host, port, api_flags).await?;
        plane.start_controllers(timing, controller_flags).await?;
        Ok(plane)
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn admin_kubeconfig(&self) -> PathBuf {
        self.folder().join("admin.kubeconfig")
    }

    /// Writes a kubeconfig for this user.
    pub fn kubeconfig(&self, user: &str, group: Option<&str>) -> anyhow::Result<PathBuf> {
        let [certificate, key] =
            self.authority.issue(user, group, &[])?.write(self.folder(), user)?;
        let cluster = json!({"server": self.admin.base(), "certificate-authority": self.folder().join("ca.crt")});
        self.write_kubeconfig(
            user,
            cluster,
            json!({"client-certificate": certificate, "client-key": key}),
        )
    }

    pub fn write_kubeconfig(
        &self,
        name: &str,
        cluster: Value,
        user: Value,
    ) -> anyhow::Result<PathBuf> {
        write_kubeconfig(self.folder(), name, cluster, user)
    }

    fn write_files(&self, host: IpAddr) -> anyhow::Result<()> {
        let folder = self.folder();
        fs::write(folder.join("ca.crt"), self.authority.pem())?;
        self.authority
            .issue("kube-apiserver", None, &[&host.to_string(), "10.96.0.1"])?
            .write(folder, "apiserver")?;
        self.authority.issue("service-accounts", None, &[])?.write(folder, "service-accounts")?;
        self.write_front_proxy_files()?;
        let rule = |field: &str, who: &str| json!({"level": "Metadata", field: [who], "omitStages": ["ResponseStarted", "ResponseComplete"]});
        let accounts = format!("system:serviceaccounts:{AUDITED_NAMESPACE}");
        let rules = [rule("users", SERVER_USER), rule("userGroups", &accounts)];
        let policy = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules});
        fs::write(folder.join("audit.json"), policy.to_string())?;
        self.kubeconfig("admin", Some("system:masters")).map(drop)
    }

    /// Files in `flags` are relative to the lab's folder.
    async fn spawn(&mut self, program: &str, flags: &str) -> anyhow::Result<()> {
        let mut command = Command::new(programs::find(program).await?);
        // With no environment, no proxy setting can send their traffic off this machine.
        command.args(flags.split_whitespace()).current_dir(self.folder()).env_clear();
        self.processes
            .push(Process::spawn(&mut command, &self.folder().join(format!("{program}.log")))?);
        Ok(())
    }

    async fn start_api_server(
        &mut self,
        host: IpAddr,
        port: u16,
        more: &str,
    ) -> anyhow::Result<()> {
        let url = || {
            self.network.free_port().map(|port| format!("http://{}:{port}", self.network.host()))
        };
        let (etcd, peer) = (url()?, url()?);
        let flags = format!(
            "--data-dir=etcd --unsafe-no-fsync --listen-client-urls={etcd} --advertise-client-urls={etcd} --listen-peer-urls={peer}
             --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}"
        );
        self.spawn("etcd", &flags).await?;
        let flags = format!(
            "--etcd-servers={etcd} --bind-address={host} --advertise-address={host} --secure-port={port}
             --allow-privileged --authorization-mode=Node,RBAC --feature-gates=HPAScaleToZero=true {more}
             --tls-cert-file=apiserver.crt --tls-private-key-file=apiserver.key --client-ca-file=ca.crt
             --service-account-issuer=https://kubernetes.default.svc --service-account-key-file=service-accounts.crt
             --service-account-signing-key-file=service-accounts.key
             --requestheader-client-ca-file=front-proxy-ca.crt --requestheader-allowed-names={FRONT_PROXY_NAME}
             --requestheader-username-headers=X-Remote-User --requestheader-group-headers=X-Remote-Group
             --requestheader-extra-headers-prefix=X-Remote-Extra-
             --proxy-client-cert-file=front-proxy.crt --proxy-client-key-file=front-proxy.key
             --audit-policy-file=audit.json --audit-log-path=audit.log"
        );
        self.api_server_flags = flags;
        self.spawn_api_server().await
    }

    /// Kills the API server, and starts it again with a front-proxy certificate from a new CA.
    pub async fn restart_api_server(&mut self) -> anyhow::Result<()> {
        self.processes.retain(|process| process.name() != "kube-apiserver");
        self.front_proxy_authority = Authority::new("lab front proxy, renewed")?;
        self.write_front_proxy_files()?;
        self.spawn_api_server().await
    }

    fn write_front_proxy_files(&self) -> anyhow::Result<()> {
        fs::write(self.folder().join("front-proxy-ca.crt"), self.front_proxy_authority.pem())?;
        self.front_proxy_authority
            .issue(FRONT_PROXY_NAME, None, &[])?
            .write(self.folder(), "front-proxy")
            .map(drop)
    }

    async fn spawn_api_server(&mut self) -> anyhow::Result<()> {
        self.spawn("kube-apiserver", &self.api_server_flags.clone()).await?;
        until_unless_ended("the API server", &mut self.processes, async || {
            self.admin.get("/readyz").await
        })
        .await
        .map(drop)
    }

    async fn start_controllers(&mut self, timing: HpaTiming, more: &str) -> anyhow::Result<()> {
        let (period, window) = (timing.period.as_secs(), timing.scale_down_window.as_secs());
        self.kubeconfig("system:kube-controller-manager", None)?;
        self.kubeconfig("system:kube-scheduler", None)?;
        let flags = format!(
            "--kubeconfig=system:kube-controller-manager.kubeconfig --leader-elect=false --secure-port=0
             --use-service-account-credentials --root-ca-file=ca.crt --flex-volume-plugin-dir=flex
             --kube-api-qps=200 --kube-api-burst=400 {more}
             --horizontal-pod-autoscaler-sync-period={period}s
             --horizontal-pod-autoscaler-downscale-stabilization={window}s"
        );
        self.spawn("kube-controller-manager", &flags).await?;
        let flags =
            "--kubeconfig=system:kube-scheduler.kubeconfig --leader-elect=false --secure-port=0";
        self.spawn("kube-scheduler", flags).await?;
        let account =
            async || self.admin.get("/api/v1/namespaces/default/serviceaccounts/default").await;
        until_unless_ended("the controller manager", &mut self.processes, account).await.map(drop)
    }
}

pub(crate) fn write_kubeconfig(
    folder: &Path,
    name: &str,
    cluster: Value,
    user: Value,
) -> anyhow::Result<PathBuf> {
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "lab",
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": "lab", "user": user}],
    });
    let path = folder.join(format!("{name}.kubeconfig"));
    fs::write(&path, config.to_string())?;
    Ok(path)
}
