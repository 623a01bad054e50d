//! From the answers of the query API to the lines of a page.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Write;

use gpuscale_core::catalog::PodKey;
use gpuscale_core::parse::PageError;
use gpuscale_core::parse::decode::unpack;
use gpuscale_core::parse::exposition::escape;
use gpuscale_promapi::{CLUSTER_LABELS, NOT_THE_API, Reply};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::collect::http::response::FetchError;

#[derive(Default, Deserialize)]
struct Data {
    result: Vec<Line>,
}

/// A series' newest sample.
#[derive(Default, Deserialize)]
#[serde(from = "Series")]
pub struct Line {
    /// As `/federate` would print it.
    text: String,
    /// Of a series that names both: its pod and its cluster.
    place: Option<(PodKey, String)>,
}

#[derive(Deserialize)]
struct Series {
    metric: BTreeMap<String, String>,
    #[serde(default)]
    values: Vec<(f64, String)>,
}

impl From<Series> for Line {
    fn from(Series { mut metric, values }: Series) -> Self {
        let (Some(name), Some((seconds, value))) = (metric.remove("__name__"), values.last())
        else {
            return Self::default();
        };
        let mut text = format!("{{\"{}\"", escape(&name));
        // Writing to a String cannot fail.
        for (label, value) in &metric {
            let _ = write!(text, ",\"{}\"=\"{}\"", escape(label), escape(value));
        }
        let _ = writeln!(text, "}} {} {:.0}", value.parse().unwrap_or(f64::NAN), seconds * 1000.0);
        Self { text, place: place(&metric) }
    }
}

fn place(labels: &BTreeMap<String, String>) -> Option<(PodKey, String)> {
    let first = |names: &[&str]| names.iter().find_map(|name| labels.get(*name)).cloned();
    let cluster = first(&CLUSTER_LABELS)?;
    let namespace = first(&["exported_namespace", "namespace", "kubernetes_namespace"])?;
    let pod = first(&["exported_pod", "pod", "kubernetes_pod_name", "pod_name"])?;
    Some(((namespace, pod), cluster))
}

pub fn lines(body: &[u8], limit: usize) -> Result<Vec<Line>, FetchError> {
    Ok(data::<Data>(body, limit)?.result)
}

pub fn data<T: DeserializeOwned + Default>(body: &[u8], limit: usize) -> Result<T, FetchError> {
    let reply: Reply<T> = serde_json::from_slice(&unpack(body, limit).map_err(PageError::from)?)
        .map_err(|_| FetchError::Other(NOT_THE_API.into()))?;
    reply.data().map_err(FetchError::Other)
}

/// Leaves out the pods that have a namesake in another cluster, since either might be this one's.
/// Says whether there were any.
pub fn page(lines: &[Line]) -> (String, bool) {
    let mut clusters = HashMap::new();
    let places = lines.iter().filter_map(|line| line.place.as_ref());
    let twice = places.filter(|(pod, cluster)| *clusters.entry(pod).or_insert(cluster) != cluster);
    let namesakes: HashSet<&PodKey> = twice.map(|(pod, _)| pod).collect();
    let is_plain =
        |line: &&Line| line.place.as_ref().is_none_or(|(pod, _)| !namesakes.contains(pod));
    (lines.iter().filter(is_plain).map(|line| line.text.as_str()).collect(), !namesakes.is_empty())
}

pub fn has_several_clusters(lines: &[Line]) -> bool {
    let mut clusters = lines.iter().filter_map(|line| Some(&line.place.as_ref()?.1));
    clusters.next().is_some_and(|first| clusters.any(|other| other != first))
}
