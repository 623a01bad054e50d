//! What the cluster says about one autoscaler's target.

use gpuscale_core::cluster::blames_gpus;
use serde_json::Value;

use super::check::{Check, Link};
use super::installation::Installation;
use super::shortage;
use crate::autoscaler::{Autoscaler, Metric};
use crate::cluster::{Cluster, Failure, condition, encode, text};
use crate::top::rows;

pub struct Findings<'a> {
    pub cluster: &'a Cluster,
    pub installation: &'a Installation,
    pub autoscaler: &'a Autoscaler,
    pub target: Value,
    pub selector: String,
    pub pods: Vec<Value>,
    /// The namespace's GPU workloads, where a metric depends on that.
    pub workloads: usize,
    /// The name of the target's engine.
    pub engine: Option<String>,
    pub network_policies: Vec<Value>,
    /// What to do, if some of its pods find no GPU.
    pub shortage_fix: Option<String>,
    /// Of the target itself.
    pub checks: Vec<Check>,
}

struct Target {
    object: Value,
    scale: Value,
    plural: String,
}

impl<'a> Findings<'a> {
    /// Fails with the check that ends the walk.
    pub async fn gather(
        cluster: &'a Cluster,
        installation: &'a Installation,
        autoscaler: &'a Autoscaler,
    ) -> Result<Self, Check> {
        let target = read_target(cluster, autoscaler).await;
        let target = target.map_err(|why| unreadable_target(autoscaler, why))?;
        let mut checks = vec![check_replicas(autoscaler, &target)?];

        let namespace = Some(autoscaler.namespace.as_str());
        let selector = text(&target.scale["status"]["selector"]).to_owned();
        // Listing has the server contact the pods, so it is done only for the metric that needs it.
        let workloads = async {
            if !autoscaler.metrics.iter().any(Metric::describes_exporter) {
                return 0;
            }
            rows(cluster, namespace, "gpuworkloads", "").await.map_or(0, |all| all.len())
        };
        let (pods, policies, pod_rows, workloads) = futures::join!(
            cluster.pods(&autoscaler.namespace, &selector),
            cluster.list("/apis/networking.k8s.io/v1", namespace, "networkpolicies", ""),
            rows(cluster, namespace, "gpupods", &selector),
            workloads,
        );
        if let Err(why) = &pods {
            checks.push(Check::unchecked(Link::Scheduling, "list its pods", why));
        }
        let pods = pods.unwrap_or_default();
        let shortage_fix = match pods.iter().find(|pod| lacks_gpus(pod)) {
            Some(pending) => {
                Some(shortage::fix(cluster, autoscaler, &target.object, pending).await)
            }
            None => None,
        };
        Ok(Self {
            cluster,
            installation,
            autoscaler,
            target: target.object,
            selector,
            pods,
            workloads,
            engine: pod_rows.into_iter().flatten().find_map(|row| row.engine),
            network_policies: policies.unwrap_or_default(),
            shortage_fix,
            checks,
        })
    }

    pub fn pending_for_gpus(&self) -> usize {
        self.pods.iter().filter(|pod| lacks_gpus(pod)).count()
    }
}

fn lacks_gpus(pod: &Value) -> bool {
    blames_gpus(text(&condition(pod, "PodScheduled")["message"]))
}

async fn read_target(cluster: &Cluster, autoscaler: &Autoscaler) -> Result<Target, Failure> {
    let Autoscaler { namespace, target, target_api_version, .. } = autoscaler;
    let (root, plural) = cluster.locate(target_api_version, &target.kind).await?;
    let path = format!("{root}/namespaces/{namespace}/{plural}/{}", encode(&target.name));
    let scale = cluster.get(&format!("{path}/scale")).await?;
    Ok(Target { object: cluster.get(&path).await?, scale, plural })
}

fn describe_target(autoscaler: &Autoscaler) -> String {
    format!("{} {}", autoscaler.target.kind, autoscaler.target.name)
}

fn unreadable_target(autoscaler: &Autoscaler, why: Failure) -> Check {
    let what = describe_target(autoscaler);
    match why {
        Failure::NotFound(why) => {
            let fix = format!("Mend scaleTargetRef:\n{}", autoscaler.edit_command());
            Check::broken(Link::Target, "NoTarget", format!("{what} cannot be scaled: {why}"), fix)
        }
        other => {
            let what = format!("read {what}, which the other links depend on");
            Check::unchecked(Link::Target, &what, &other)
        }
    }
}

fn check_replicas(autoscaler: &Autoscaler, target: &Target) -> Result<Check, Check> {
    let what = describe_target(autoscaler);
    match target.scale["spec"]["replicas"].as_u64().unwrap_or(0) {
        0 if autoscaler.is_asleep() => Ok(Check::ok(Link::Target, format!("{what} is asleep"))),
        0 => {
            let message = format!("{what} has 0 replicas, and no reading can wake it");
            let fix = format!(
                "kubectl scale -n {} {}/{} --replicas=1",
                autoscaler.namespace, target.plural, autoscaler.target.name
            );
            Err(Check::broken(Link::Target, "ScaledToZero", message, fix))
        }
        1 => Ok(Check::ok(Link::Target, format!("{what} has 1 replica"))),
        replicas => Ok(Check::ok(Link::Target, format!("{what} has {replicas} replicas"))),
    }
}
