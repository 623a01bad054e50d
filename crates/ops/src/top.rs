//! The rows of `top`.

use std::collections::{BTreeMap, BTreeSet};

use gpuscale_api::metrics::Row;
use gpuscale_core::catalog::sharing::is_gpu_resource;
use gpuscale_core::cluster::Reference;
use serde::Serialize;
use serde_json::Value;

use crate::autoscaler::{Autoscaler, Autoscalers};
use crate::cluster::{Cluster, Failure, OWN_API, printable, text};

#[derive(Clone, Copy, PartialEq)]
pub enum Subject {
    Pods,
    Workloads,
    Nodes,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Line {
    #[serde(flatten)]
    pub row: Row,
    /// Of a workload: each one's goal and bounds. `None` if they may not be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub autoscalers: Option<Vec<String>>,
    /// Of a node. `None` if it offers no GPU resource, or may not be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub free_gpus: Option<u32>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub cordoned: bool,
}

/// The selector is on the labels of the pods, or of the nodes.
pub async fn lines(
    cluster: &Cluster,
    subject: Subject,
    selector: &str,
) -> Result<Vec<Line>, Failure> {
    let with_engines = async |resource: &str| {
        let parameters = [("labelSelector", selector), ("withoutGpus", "true")];
        rows_of(
            &cluster
                .list_with(OWN_API, cluster.namespace.as_deref(), resource, &parameters)
                .await?,
        )
    };
    let rows = match subject {
        Subject::Pods => with_engines("gpupods").await,
        Subject::Workloads => with_engines("gpuworkloads").await,
        Subject::Nodes => rows(cluster, None, "gpunodes", "").await,
    };
    let rows = match (rows, cluster.get(OWN_API).await) {
        (Err(_), Err(Failure::NotFound(_))) => Err(Failure::Other(
            "gpuscale is not installed in this cluster; run gpuscale doctor".into(),
        )),
        (Err(_), Err(why)) => {
            Err(Failure::Other(format!("gpuscale does not answer ({why}); run gpuscale doctor")))
        }
        (rows, _) => rows,
    }?;
    let rows = rows.into_iter().map(|row| Row {
        kind: printable(&row.kind),
        name: printable(&row.name),
        pending: row.pending.as_deref().map(printable),
        ..row
    });
    if subject == Subject::Nodes {
        return node_lines(cluster, rows.collect(), selector).await;
    }
    let mut autoscalers = None;
    if subject == Subject::Workloads {
        let Autoscalers { hpas, own } = cluster.autoscalers().await;
        autoscalers = hpas
            .ok()
            .map(|hpas| hpas.into_iter().chain(own.unwrap_or_default()).collect::<Vec<_>>());
    }
    let line = |row: Row| {
        let workload = Reference { kind: row.kind.clone(), name: row.name.clone() };
        let own = |all: &Vec<Autoscaler>| {
            let own =
                all.iter().filter(|it| it.namespace == row.namespace && it.target.is(&workload));
            own.map(|it| printable(&it.summary())).collect()
        };
        let autoscalers = autoscalers.as_ref().map(own);
        Line { row, autoscalers, ..Line::default() }
    };
    Ok(rows.map(line).collect())
}

/// The server may not watch the nodes, so what they offer is read here.
async fn node_lines(
    cluster: &Cluster,
    rows: Vec<Row>,
    selector: &str,
) -> Result<Vec<Line>, Failure> {
    let line = |row: Row| (row.name.clone(), Line { row, ..Line::default() });
    let mut lines: BTreeMap<String, Line> = rows.into_iter().map(line).collect();
    let nodes = match cluster.list("/api/v1", None, "nodes", selector).await {
        Err(Failure::Forbidden(_)) if selector.is_empty() => Vec::new(),
        nodes => nodes?,
    };
    let name = |node: &Value| printable(text(&node["metadata"]["name"]));
    if !selector.is_empty() {
        let selected = BTreeSet::from_iter(nodes.iter().map(name));
        lines.retain(|name, _| selected.contains(name));
    }
    for node in &nodes {
        let Some(offered) = allocatable_gpus(node) else { continue };
        let unseen = || Row { kind: "Node".into(), name: name(node), ..Row::default() };
        let line =
            lines.entry(name(node)).or_insert_with(|| Line { row: unseen(), ..Line::default() });
        line.free_gpus = Some(offered.saturating_sub(line.row.gpus));
        line.cordoned = node["spec"]["unschedulable"] == true;
    }
    Ok(lines.into_values().collect())
}

pub(crate) fn allocatable_gpus(node: &Value) -> Option<u32> {
    gpus_among(&node["status"]["allocatable"])
}

pub(crate) fn gpus_among(resources: &Value) -> Option<u32> {
    let counts = resources.as_object()?.iter().filter(|(name, _)| is_gpu_resource(name));
    counts.filter_map(|(_, count)| text(count).parse().ok()).reduce(u32::saturating_add)
}

/// Of the pods that hold or wait for GPUs.
pub(crate) async fn rows(
    cluster: &Cluster,
    namespace: Option<&str>,
    resource: &str,
    selector: &str,
) -> Result<Vec<Row>, Failure> {
    rows_of(&cluster.list(OWN_API, namespace, resource, selector).await?)
}

fn rows_of(items: &[Value]) -> Result<Vec<Row>, Failure> {
    let row = |item: &Value| serde::Deserialize::deserialize(&item["status"]);
    let rows: Result<_, _> = items.iter().map(row).collect();
    rows.map_err(|error| Failure::Other(format!("gpuscale's answer cannot be read: {error}")))
}
