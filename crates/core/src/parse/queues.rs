//! Which of an engine's series are about the same queue, and which are to be added up.

use super::identity::LabelSet;

/// Labels that are known to tell one queue from another.
const QUEUE_LABELS: [&str; 6] =
    ["engine", "engine_type", "dp_rank", "model_name", "model", "version"];
/// Labels that tell two scrapes of one page apart.
const SCRAPE_LABELS: [&str; 9] = [
    "job",
    "instance",
    "service",
    "container",
    "cluster",
    "prometheus",
    "prometheus_replica",
    "__replica__",
    "receive_replica",
];
/// Of the ranks, only these have a queue each.
const DATA_PARALLEL_RANKS: [&str; 3] = ["dp_rank", "attn_dp_rank", "data_parallel_rank"];
/// Beside its parts under this label, SGLang has their total without it.
const BREAKDOWN: &str = "priority";

/// Where one series stands among the others of its role.
#[derive(Clone)]
pub(super) struct Place {
    /// Equal for the series that say the same again. Any others are added up.
    pub queue: String,
    /// Of a part: the `queue` that its total has.
    pub total: Option<String>,
    /// Of the series with the same `known`, those of one `scrape` count. A pod's own page has neither.
    pub known: Option<String>,
    pub scrape: Option<String>,
}

impl Place {
    /// `is_of_queue` says that each worker process may repeat it.
    pub fn of(labels: &LabelSet<'_>, is_of_queue: bool, is_scraped: bool) -> Self {
        let tells_apart = |name: &str| !(repeats(name) || (is_of_queue && name == "pid"));
        let is_part = labels.first(&[BREAKDOWN]).is_some();
        // Counters may have an `endpoint` of their own, and so have BentoML's gauges.
        let has_own_endpoint = !is_of_queue || labels.first(&["service_name"]).is_some();
        let is_of_scrape =
            |name: &str| SCRAPE_LABELS.contains(&name) || (name == "endpoint" && !has_own_endpoint);
        Self {
            queue: labels.key(tells_apart),
            total: is_part.then(|| labels.key(|name| tells_apart(name) && name != BREAKDOWN)),
            known: is_scraped.then(|| labels.key(|name| QUEUE_LABELS.contains(&name))),
            scrape: is_scraped.then(|| labels.key(is_of_scrape)),
        }
    }
}

fn repeats(label: &str) -> bool {
    let is_rank = label == "rank" || label.ends_with("_rank");
    ["le", "job", "instance"].contains(&label) || (is_rank && !DATA_PARALLEL_RANKS.contains(&label))
}
