//! `/metrics`: the workloads' values, the GpuAutoscalers and the server's own health, for Prometheus.

mod autoscalers;
mod gpu_seconds;
mod page;

use axum::Extension;
use axum::extract::State as Shared;
use axum::response::IntoResponse;
use gpuscale_api::metrics::Row;
use gpuscale_api::reason::SourceKind;
use gpuscale_core::query::View;
use gpuscale_core::selector::Selector;
use gpuscale_core::store::SourceHealth;
use http::StatusCode;
use http::header::CONTENT_TYPE;

use self::page::{Page, WORKLOAD_LIMIT, plain, workload_labels};
use crate::serve::app::App;
use crate::serve::auth::{Access, User};
use crate::serve::failure::Failure;

/// Past this, the healthy sources are left out, and counted.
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

impl Page {
    fn add_workload(&mut self, row: &Row) {
        let labels = workload_labels(&row.namespace, &row.kind, &row.name);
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
                let labels = [labels, vec![("reason", reason.code.to_string())]].concat();
                self.add(
                    "workload_absent",
                    "A workload with no GPU utilization, and why",
                    &labels,
                    1.0,
                );
            }
        }
    }

    fn add_source(&mut self, source: &SourceHealth, now: i64) {
        let labels = vec![("kind", kind_label(source)), ("source", plain(source.id.location()))];
        // In a rollout a node has two sources of one kind for a moment.
        if self.has("source_up", &labels) {
            return;
        }
        self.add("source_up", "Whether the source gives values", &labels, source.up.into());
        if let Some(read) = source.last_read {
            let age = (now - read).max(0) as f64 / 1000.0;
            self.add("source_age_seconds", "Time since the last successful read", &labels, age);
        }
    }

    /// Counts them all, and gives a series to each but the engines.
    fn add_sources(&mut self, mut sources: Vec<SourceHealth>, now: i64) {
        for source in &sources {
            let labels = vec![("kind", kind_label(source)), ("up", source.up.to_string())];
            self.add("sources", "Sources, by whether they give values", &labels, 1.0);
        }
        sources.retain(|source| source.id.kind() != SourceKind::Engine);
        sources.sort_by(|a, b| (a.up, a.id.location()).cmp(&(b.up, b.id.location())));
        sources.iter().take(SOURCE_LIMIT).for_each(|source| self.add_source(source, now));
        self.add_omitted("sources", sources.len().saturating_sub(SOURCE_LIMIT));
    }

    fn add_workloads(&mut self, mut workloads: Vec<Row>) {
        workloads.sort_by_key(|row| std::cmp::Reverse(row.gpus));
        workloads.iter().take(WORKLOAD_LIMIT).for_each(|row| self.add_workload(row));
        self.add_omitted("workloads", workloads.len().saturating_sub(WORKLOAD_LIMIT));
    }
}

fn kind_label(source: &SourceHealth) -> String {
    source.id.kind().to_string().to_lowercase()
}

pub async fn page(
    Shared(app): Shared<App>,
    Extension(user): Extension<User>,
) -> Result<impl IntoResponse, Failure> {
    app.gate.authorize(&user, Access::path("/metrics")).await?;
    let mut workloads = Vec::new();
    let add = |view: View<'_>, namespace: &str| {
        let pods = view.gpu_pods(namespace, &Selector::default());
        workloads.extend(view.workload_rows(&pods, app.state.window));
    };
    app.state.view_each(None, add).await;
    let (sources, now) = app.state.view(|view| (view.store.health(view.now).collect(), view.now));

    let mut page = Page::default();
    page.add_sources(sources, now);
    page.add_workloads(workloads);
    gpu_seconds::add(&mut page, &app.state.meter);
    autoscalers::add(&mut page, app.state.autoscalers.all());
    let tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks();
    page.add("tasks", "Readers, watches and connections", &Vec::new(), tasks as f64);
    app.statistics.add_to(&mut page.registry);
    let help = "Times that the controller has looked at a GpuAutoscaler";
    page.registry.register("gpuscale_controller_steps", help, app.state.autoscalers.steps.clone());
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &page.registry)
        .map_err(|error| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}
