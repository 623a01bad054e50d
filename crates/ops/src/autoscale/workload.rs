//! What the cluster says of the workload.

use std::str::FromStr;

use gpuscale_core::cluster::Reference;
use serde_json::Value;

use crate::autoscaler::{Autoscaler, Autoscalers};
use crate::cluster::{Cluster, Failure, OWN_API, encode, items, printable, text};
use crate::engines::Profile;
use crate::top::gpus_among;

/// As kubectl takes it: `deployment/NAME`, `statefulset/NAME`, or `KIND.GROUP/NAME`.
#[derive(Clone)]
pub struct Target {
    group: String,
    kind: String,
    name: String,
}

pub struct Wishes {
    pub min: Option<u32>,
    pub max: Option<u32>,
    /// A shared one's name.
    pub gateway: Option<String>,
}

pub struct Workload {
    pub object: Value,
    pub replicas: u32,
    /// By what the server has read of its pods, or else by their template.
    pub engine: Option<&'static Profile>,
    pub is_engine_read: bool,
    pub hpas: Result<Vec<Autoscaler>, Failure>,
    pub wishes: Wishes,
}

impl FromStr for Target {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let expected = "expected deployment/NAME, statefulset/NAME or KIND.GROUP/NAME";
        let (kind, name) = text.split_once('/').filter(|it| !it.1.is_empty()).ok_or(expected)?;
        let kind = kind.to_lowercase();
        let (kind, group) = match kind.split_once('.').unwrap_or((&kind, "apps")) {
            ("deployment" | "deployments" | "deploy", "apps") => ("Deployment", "apps"),
            ("statefulset" | "statefulsets" | "sts", "apps") => ("StatefulSet", "apps"),
            (_, "apps") => return Err(expected),
            other => other,
        };
        Ok(Self { group: group.into(), kind: kind.into(), name: name.into() })
    }
}

impl Workload {
    pub async fn look_at(
        cluster: &Cluster,
        Target { group, kind, name }: &Target,
        wishes: Wishes,
    ) -> Result<Self, Failure> {
        let namespace = cluster.namespace.as_deref().unwrap_or_default();
        let unreadable = |what: &str, why: Failure| {
            let message =
                format!("cannot read {what}{kind} {name} in namespace {namespace}: {why}");
            Failure::Other(printable(&message))
        };
        let place = cluster.locate(&format!("{group}/"), kind).await;
        let (root, resource) = place.map_err(|why| unreadable("", why))?;
        let path = format!("{root}/namespaces/{}/{resource}/{}", encode(namespace), encode(name));
        let object = cluster.get(&path).await.map_err(|why| unreadable("", why))?;
        let scale = cluster.get(&format!("{path}/scale")).await;
        let scale = scale.map_err(|why| unreadable("the scale of ", why))?;

        let reference = Reference::new(text(&object["kind"]), name);
        let is_its = |it: &Autoscaler| it.target.is(&reference);
        let Autoscalers { hpas, own } = cluster.autoscalers().await;
        let is_replaced = |it: &&Autoscaler| is_its(it) || it.name == *name;
        if let Some(other) = own.iter().flatten().find(is_replaced) {
            return Err(Failure::Other(format!(
                "GpuAutoscaler {} exists, for {} {}; to change it: {}",
                other.name,
                other.target.kind,
                other.target.name,
                other.edit_command()
            )));
        }
        let read = engine_of_pods(cluster, text(&scale["status"]["selector"])).await;
        Ok(Self {
            replicas: scale["spec"]["replicas"].as_u64().unwrap_or(0) as u32,
            engine: read.or_else(|| Profile::of(template_of(&object))),
            is_engine_read: read.is_some(),
            hpas: hpas.map(|all| all.into_iter().filter(is_its).collect()),
            object,
            wishes,
        })
    }

    pub fn name(&self) -> &str {
        text(&self.object["metadata"]["name"])
    }

    pub fn namespace(&self) -> &str {
        text(&self.object["metadata"]["namespace"])
    }

    pub fn template(&self) -> &Value {
        template_of(&self.object)
    }

    pub fn hpa(&self) -> Option<&Autoscaler> {
        self.hpas.as_ref().ok()?.first()
    }

    /// Any claim may be for one.
    pub fn may_have_gpus(&self) -> bool {
        let pod = &self.template()["spec"];
        let has_some = |it: &Value| gpus_among(&it["resources"]["limits"]).is_some_and(|it| it > 0);
        pod.is_null()
            || pod["resourceClaims"].is_array()
            || items(&pod["containers"]).iter().any(has_some)
    }

    /// Whether its engine's page can be read.
    pub fn has_page(&self) -> bool {
        self.missing_switch().is_none()
    }

    pub fn missing_switch(&self) -> Option<&'static str> {
        self.engine.filter(|_| !self.is_engine_read)?.missing_switch(self.template())
    }
}

/// Of a LeaderWorkerSet, that of the pods which take the requests. Null for a kind that has none.
fn template_of(object: &Value) -> &Value {
    let group = &object["spec"]["leaderWorkerTemplate"];
    let all = [&object["spec"]["template"], &group["leaderTemplate"], &group["workerTemplate"]];
    all.into_iter().find(|it| it.is_object()).unwrap_or(&Value::Null)
}

async fn engine_of_pods(cluster: &Cluster, selector: &str) -> Option<&'static Profile> {
    if selector.is_empty() {
        return None;
    }
    let parameters = [("labelSelector", selector), ("withoutGpus", "true")];
    let rows = cluster.list_with(OWN_API, cluster.namespace.as_deref(), "gpupods", &parameters);
    rows.await.ok()?.iter().find_map(|row| Profile::named(text(&row["status"]["server"])))
}
