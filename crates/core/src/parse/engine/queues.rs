//! Which of an engine's series are about the same queue, and which are to be added up.

use crate::parse::identity::LabelSet;

/// Labels that are known to tell one queue from another.
const QUEUE_LABELS: [&str; 6] =
    ["engine", "engine_type", "dp_rank", "model_name", "model", "version"];
/// Labels that tell two scrapes of one page apart.
const SCRAPE_LABELS: [&str; 7] = [
    "job",
    "service",
    "cluster",
    "prometheus",
    "prometheus_replica",
    "__replica__",
    "receive_replica",
];
/// Istio's and KServe's, on which they repeat the app's page.
const MERGING_PORTS: [u16; 2] = [15020, 9088];
/// Of the ranks, only these have a queue each.
const DATA_PARALLEL_RANKS: [&str; 3] = ["dp_rank", "attn_dp_rank", "data_parallel_rank"];
/// Beside its parts under this label, SGLang has their total without it.
const BREAKDOWN: &str = "priority";

/// Where one series stands among the others of its role.
#[derive(Clone)]
pub struct Place {
    /// Equal for the series that say the same again. Any others are added up.
    pub queue: String,
    /// Of a part: the `queue` that its total has.
    pub total: Option<String>,
    /// Of the series with the same `known`, those of one `scrape` count. A pod's own page has neither.
    pub known: Option<String>,
    pub scrape: Option<String>,
    /// Within a scrape, each has an engine of its own.
    pub port: Option<u16>,
}

impl Place {
    /// `is_of_queue` says that each worker process may repeat it.
    pub fn of(labels: &LabelSet<'_>, is_of_queue: bool, is_scraped: bool) -> Self {
        // Counters may have an `endpoint` of their own, and so have BentoML's gauges.
        let has_own_endpoint = !is_of_queue || labels.first(&["service_name"]).is_some();
        let is_of_target =
            |name: &str| name == "container" || (name == "endpoint" && !has_own_endpoint);
        let tells_apart = |name: &str| {
            !(repeats(name) || (is_of_queue && name == "pid") || (is_scraped && is_of_target(name)))
        };
        let is_part = labels.first(&[BREAKDOWN]).is_some();
        let port = labels.instance().rsplit_once(':').and_then(|(_, port)| port.parse().ok());
        let port = port.filter(|port| is_scraped && !MERGING_PORTS.contains(port));
        // With no port to tell two engines apart, two targets may be of one.
        let is_of_scrape = |name: &str| {
            SCRAPE_LABELS.contains(&name)
                || (port.is_none() && (name == "instance" || is_of_target(name)))
        };
        Self {
            queue: labels.key(tells_apart),
            total: is_part.then(|| labels.key(|name| tells_apart(name) && name != BREAKDOWN)),
            known: is_scraped.then(|| labels.key(|name| QUEUE_LABELS.contains(&name))),
            scrape: is_scraped.then(|| labels.key(is_of_scrape)),
            port,
        }
    }
}

fn repeats(label: &str) -> bool {
    let is_rank = label == "rank" || label.ends_with("_rank");
    ["le", "job", "instance"].contains(&label) || (is_rank && !DATA_PARALLEL_RANKS.contains(&label))
}
