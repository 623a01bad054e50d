//! `/metrics`: the workloads' values and the server's own health, for Prometheus.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use axum::Extension;
use axum::extract::State as Shared;
use axum::response::IntoResponse;
use gpuscale_core::absence::Absence;
use gpuscale_core::overview::{Row, SourceHealth};
use gpuscale_core::selector::Selector;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::{ApiGroup, App, Failure};
use crate::auth::{Access, User};

/// Past these, the smallest workloads and the healthy sources are left out, and counted.
const WORKLOAD_LIMIT: usize = 1000;
const SOURCE_LIMIT: usize = 2500;

/// Each metric of a row, with its name here and its help.
const VALUES: [(&str, &str, &str); 6] = [
    ("gpu_utilization", "gpu_utilization_percent", "Mean GPU utilization of the serving pods"),
    ("gpu_memory_used_mib", "gpu_memory_used_mib", "GPU memory that the serving pods use"),
    ("DCGM_FI_DEV_POWER_USAGE", "power_watts", "Power that the serving pods' GPUs draw"),
    ("requests_running", "requests_running", "Requests that the inference servers are working on"),
    ("requests_waiting", "requests_waiting", "Requests in the inference servers' queues"),
    (
        "kv_cache_utilization",
        "kv_cache_utilization_percent",
        "Mean use of the inference servers' KV caches",
    ),
];

type Labels = Vec<(&'static str, String)>;

pub struct Telemetry {
    requests: Family<Labels, Histogram, fn() -> Histogram>,
    absences: Family<Labels, Counter>,
}

impl Telemetry {
    pub fn new() -> Self {
        let histogram: fn() -> Histogram = || Histogram::new(exponential_buckets(0.0005, 2.5, 11));
        Self { requests: Family::new_with_constructor(histogram), absences: Family::default() }
    }

    pub fn count_request(&self, path: &str, status: StatusCode, took: Duration) {
        let group = path.strip_prefix("/apis/").and_then(|rest| rest.split('/').next());
        let api = ApiGroup::ALL
            .into_iter()
            .find(|it| Some(it.name()) == group)
            .map_or("other", ApiGroup::name);
        let labels = vec![("api", api.into()), ("code", status.as_str().into())];
        self.requests.get_or_create(&labels).observe(took.as_secs_f64());
    }

    pub fn count_absence(&self, absence: &Absence) {
        self.absences.get_or_create(&vec![("reason", absence.code().into())]).inc();
    }
}

/// Gauges that are made anew for each scrape, so that nothing outlives its object.
#[derive(Default)]
struct Page {
    registry: Registry,
    families: BTreeMap<String, Family<Labels, Gauge<f64, AtomicU64>>>,
}

impl Page {
    fn add(&mut self, name: &str, help: &str, labels: &Labels, value: f64) {
        let family = self.families.entry(name.into()).or_insert_with(|| {
            let family = Family::default();
            self.registry.register(format!("gpuscale_{name}"), help, family.clone());
            family
        });
        family.get_or_create(labels).inc_by(value);
    }

    fn add_workload(&mut self, row: &Row) {
        let labels = vec![
            ("namespace", plain(&row.namespace)),
            ("kind", plain(&row.kind)),
            ("workload", plain(&row.name)),
        ];
        self.add("workload_pods", "Pods that hold or wait for GPUs", &labels, row.pods as f64);
        self.add(
            "workload_serving_pods",
            "Pods that are Ready or overloaded",
            &labels,
            row.serving as f64,
        );
        self.add(
            "workload_gpus",
            "GPUs, slices or shares that the pods hold",
            &labels,
            row.gpus.into(),
        );
        for (metric, name, help) in VALUES {
            row.values
                .get(metric)
                .inspect(|value| self.add(&format!("workload_{name}"), help, &labels, **value));
        }
        match &row.reason {
            None => self.add(
                "workload_idle_gpus",
                "GPUs of pods under 1% for a minute",
                &labels,
                row.idle_gpus.into(),
            ),
            Some(reason) => {
                let labels = [labels, vec![("reason", reason.code.clone())]].concat();
                self.add(
                    "workload_absent",
                    "A workload with no GPU utilization, and why",
                    &labels,
                    1.0,
                );
            }
        }
    }

    fn add_source(&mut self, source: &SourceHealth) {
        let labels = vec![("kind", source.kind.into()), ("source", plain(&source.name))];
        // In a rollout a node has two sources of one kind for a moment.
        if self.families.get("source_up").is_none_or(|family| family.get(&labels).is_none()) {
            self.add("source_up", "Whether the source gives values", &labels, source.up.into());
            let help = "Time since the last successful read";
            source.age_seconds.inspect(|age| self.add("source_age_seconds", help, &labels, *age));
        }
    }
}

/// The encoder escapes nothing, and a tenant can give an owner reference any name.
fn plain(text: &str) -> String {
    text.chars()
        .take(253)
        .map(|c| if c.is_ascii_alphanumeric() || "-._:[]".contains(c) { c } else { '_' })
        .collect()
}

pub(super) async fn page(
    Shared(app): Shared<App>,
    Extension(user): Extension<User>,
) -> Result<impl IntoResponse, Failure> {
    app.gate.authorize(&user, Access::path("/metrics")).await?;
    let (mut workloads, all) = (Vec::new(), Selector::default());
    let each = app.state.view_each(None, |view, namespace| {
        workloads.extend(view.workload_rows(&view.gpu_pods(namespace, &all), app.state.window));
    });
    each.await;
    let mut sources = app.state.view(|view| Vec::from_iter(view.source_health()));
    let mut page = Page::default();
    for source in &sources {
        let labels = vec![("kind", source.kind.into()), ("up", source.up.to_string())];
        page.add("sources", "Sources, by whether they give values", &labels, 1.0);
    }
    sources.retain(|source| !source.name.is_empty());
    sources.sort_by(|a, b| (a.up, &a.name).cmp(&(b.up, &b.name)));
    sources.iter().take(SOURCE_LIMIT).for_each(|source| page.add_source(source));
    workloads.sort_by_key(|row| std::cmp::Reverse(row.gpus));
    workloads.iter().take(WORKLOAD_LIMIT).for_each(|row| page.add_workload(row));
    for (what, count, limit) in
        [("workloads", workloads.len(), WORKLOAD_LIMIT), ("sources", sources.len(), SOURCE_LIMIT)]
    {
        let help = "What this page leaves out, to bound its size";
        page.add("omitted", help, &vec![("what", what.into())], count.saturating_sub(limit) as f64);
    }
    let tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks();
    page.add("tasks", "Readers, watches and connections", &Vec::new(), tasks as f64);
    let (mut registry, mut text) = (page.registry, String::new());
    registry.register(
        "gpuscale_request_duration_seconds",
        "Time to answer a request",
        app.telemetry.requests.clone(),
    );
    registry.register(
        "gpuscale_absences",
        "Queries that got no value, and why",
        app.telemetry.absences.clone(),
    );
    prometheus_client::encoding::text::encode(&mut text, &registry)
        .map_err(|error| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}
