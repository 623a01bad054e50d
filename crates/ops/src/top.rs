//! The rows of `top`.

use gpuscale_api::metrics::Row;
use gpuscale_core::cluster::Reference;
use serde::Serialize;

use crate::autoscaler::{Autoscaler, Autoscalers};
use crate::cluster::{Cluster, Failure, OWN_API, printable, text};

#[derive(Clone, Copy, PartialEq)]
pub enum Subject {
    Pods,
    Workloads,
    Nodes,
}

#[derive(Serialize)]
pub struct Line {
    #[serde(flatten)]
    pub row: Row,
    /// Of a workload: each one's goal and bounds. `None` if they may not be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub autoscalers: Option<Vec<String>>,
}

/// The selector is on the labels of the pods, or of the nodes.
pub async fn lines(
    cluster: &Cluster,
    subject: Subject,
    selector: &str,
) -> Result<Vec<Line>, Failure> {
    let rows = match subject {
        Subject::Pods => rows(cluster, cluster.namespace.as_deref(), "gpupods", selector).await,
        Subject::Workloads => {
            rows(cluster, cluster.namespace.as_deref(), "gpuworkloads", selector).await
        }
        Subject::Nodes => rows(cluster, None, "gpunodes", "").await,
    };
    let mut rows = match (rows, cluster.get(OWN_API).await) {
        (Err(_), Err(Failure::NotFound(_))) => Err(Failure::Other(
            "gpuscale is not installed in this cluster; run gpuscale doctor".into(),
        )),
        (Err(_), Err(why)) => {
            Err(Failure::Other(format!("gpuscale does not answer ({why}); run gpuscale doctor")))
        }
        (rows, _) => rows,
    }?;
    if subject == Subject::Nodes && !selector.is_empty() {
        let nodes = cluster.list("/api/v1", None, "nodes", selector).await?;
        rows.retain(|row| nodes.iter().any(|node| text(&node["metadata"]["name"]) == row.name));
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
        Line {
            row: Row { kind: printable(&row.kind), name: printable(&row.name), ..row },
            autoscalers,
        }
    };
    Ok(rows.into_iter().map(line).collect())
}

pub(crate) async fn rows(
    cluster: &Cluster,
    namespace: Option<&str>,
    resource: &str,
    selector: &str,
) -> Result<Vec<Row>, Failure> {
    let row = |item: &serde_json::Value| serde::Deserialize::deserialize(&item["status"]);
    let rows: Result<_, _> =
        cluster.list(OWN_API, namespace, resource, selector).await?.iter().map(row).collect();
    rows.map_err(|error| Failure::Other(format!("gpuscale's answer cannot be read: {error}")))
}
