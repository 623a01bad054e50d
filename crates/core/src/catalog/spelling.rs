//! The names under which other adapters serve what gpuscale has a field for.

use super::engine::{ENGINES, Role};
use super::field;
use super::metric::{Asked, Metric};

/// GKE's own, for the time that a GPU is busy.
const DUTY_CYCLES: [&str; 2] = [
    "kubernetes.io|container|accelerator|duty_cycle",
    "container.googleapis.com|container|accelerator|duty_cycle",
];
/// The longest that a series' name may be.
const NAME_LIMIT: usize = 200;

/// Whether two names are one series'. Collectors turn a colon into an underscore, and clients of
/// the external metrics API send lower case.
pub fn is_same_series(a: &[u8], b: &[u8]) -> bool {
    let plain = |byte: &u8| if *byte == b':' { b'_' } else { byte.to_ascii_lowercase() };
    a.len() == b.len() && a.iter().map(plain).eq(b.iter().map(plain))
}

/// The series in a name of Google Cloud Monitoring. Any other name stays as it is.
pub(super) fn without_bars(name: &str) -> &str {
    match name.split('|').collect::<Vec<_>>()[..] {
        ["prometheus.googleapis.com", series, _kind] => series,
        ["external.googleapis.com", "prometheus", series] => series,
        ["custom.googleapis.com" | "workload.googleapis.com", series] => series,
        _ => name,
    }
}

pub(super) fn resolve(name: &str) -> Option<Asked> {
    let series = without_bars(name);
    let for_each_pod = |metric| Asked { metric, total: false };
    if DUTY_CYCLES.contains(&name) {
        Some(for_each_pod(Metric::utilization()))
    } else if series.starts_with("dcgm_fi_") && !series.ends_with("_sum") {
        Metric::named(&series.to_uppercase()).map(for_each_pod)
    } else {
        let of_gpus = Metric::named(series).filter(|metric| metric.preferred_field().is_dcgm());
        of_gpus.map(for_each_pod).or_else(|| of_engine(series))
    }
}

/// Whatever a pod's own page has under this name. An object has the total, as with an adapter.
pub(super) fn on_page(name: &str) -> Option<Asked> {
    let series = without_bars(name);
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == ':';
    let is_series = series.len() <= NAME_LIMIT
        && series.starts_with(|c: char| !c.is_ascii_digit())
        && series.chars().all(is_allowed);
    is_series.then(|| Asked { metric: Metric::on_page(series), total: true })
}

/// One of an engine's gauges, in the engine's own unit.
fn of_engine(name: &str) -> Option<Asked> {
    let (field, factor) = match role_of(name)? {
        Role::Running | Role::Admitted => (field::RUNNING, 1.0),
        Role::Waiting | Role::Unadmitted => (field::WAITING, 1.0),
        Role::InFlight => (field::IN_FLIGHT, 1.0),
        Role::KvCache => (field::KV_CACHE, 0.01),
        _ => return None,
    };
    Some(Asked { metric: Metric::also_on_page(name, field, factor), total: true })
}

/// In the known engine that has a series of this name, whatever its labels.
pub fn role_of(name: &str) -> Option<Role> {
    let mut all = ENGINES.iter().flat_map(|engine| engine.series);
    all.find(|(_, known)| is_same_series(known.as_bytes(), name.as_bytes())).map(|(role, _)| *role)
}
