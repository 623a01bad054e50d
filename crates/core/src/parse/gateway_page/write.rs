//! From a gateway pod's figures to its page.

use std::collections::BTreeMap;
use std::fmt::{self, Write};

use strum::VariantArray;

use super::{
    AUTOSCALER_LABEL, Batch, GATEWAY_PROTOCOL, GatewayPage, Models, PREFIX, Verdict, Warmth,
};
use crate::parse::exposition::escape;

/// Gathers series, so that those of one name stand together. Names are without the prefix.
#[derive(Default)]
pub struct GatewaySheet {
    /// Whose the next series are, on a shared gateway's page.
    pub autoscaler: Option<String>,
    families: BTreeMap<&'static str, String>,
}

impl GatewaySheet {
    pub fn add(&mut self, name: &'static str, help: &str, labels: &[(&str, &str)], value: f64) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        self.begin_family(name, help, kind);
        self.add_line(name, "", labels, value);
    }

    /// Each bucket has its bound, and all that are up to it.
    pub fn add_histogram(
        &mut self,
        name: &'static str,
        help: &str,
        buckets: &[(String, f64)],
        sum: f64,
    ) {
        self.begin_family(name, help, "histogram");
        for (bound, count) in buckets {
            self.add_line(name, "_bucket", &[("le", bound)], *count);
        }
        self.add_line(name, "_sum", &[], sum);
        self.add_line(name, "_count", &[], buckets.last().map_or(0.0, |(_, all)| *all));
    }

    /// In place of a workload's page.
    pub fn add_obstacle(&mut self, why: &str) {
        self.add("obstacle", "Why it cannot serve the workload.", &[("why", why)], 1.0);
    }

    pub fn add_page(&mut self, page: &GatewayPage) {
        self.add_backends(page);
        self.add_models(page);
        for (verdict, counts) in Verdict::VARIANTS.iter().zip(page.verdicts.iter().cycle()) {
            let labels = [("verdict", &*verdict.to_string())];
            self.add("verdicts_total", "Requests, by the objective.", &labels, counts[*verdict]);
        }
        if let Some((id, stage)) = page.plan {
            let labels = [("stage", &*stage.to_string())];
            self.add("plan", "The id of the last plan that it has seen.", &labels, id as f64);
        }
        let Warmth { prompts, warm_prompts, bytes, warm_bytes } = page.warmth;
        self.add_plain([
            ("prompts_total", "Prompts that were routed by prefix, and answered.", prompts),
            ("warm_prompts_total", "Those whose pod had lately had most of them.", warm_prompts),
            ("prompt_bytes_total", "The size of those prompts.", bytes),
            ("warm_prompt_bytes_total", "The part that their pods had lately had.", warm_bytes),
            ("requests_taken_back", "Held requests that a pod has refused.", page.taken_back),
            ("requests_total", "Requests that have arrived, without passive ones.", page.arrived),
            ("requests_forwarded_total", "Requests that were sent to a pod.", page.forwarded),
            ("idle_seconds", "The time since it last had a request.", page.idle_seconds),
            ("would_wake", "Whether the workload is marked as asleep.", page.would_wake.into()),
            ("requests_held", "Requests that wait for a pod.", page.held),
        ]);
        let Batch { held, overdue, in_flight, arrived, completed, due_rate, request_seconds } =
            page.batch;
        if arrived > 0.0 {
            self.add_plain([
                ("batch_held", "Batch requests that wait for a pod.", held),
                ("batch_in_flight", "Batch requests that pods have.", in_flight),
                ("batch_requests_total", "Batch requests that have arrived.", arrived),
                ("batch_completed_total", "Batch requests that have ended at a pod.", completed),
                ("batch_due_rate", "How many must begin a second, to keep batchWait.", due_rate),
                ("batch_request_seconds", "For how long one runs, on average.", request_seconds),
                ("batch_overdue", "Held ones that have waited for over batchWait.", overdue),
            ]);
        }
    }

    fn add_backends(&mut self, page: &GatewayPage) {
        for (pod, it) in &page.backends {
            let queued = "Requests that seem to wait in its own queue.";
            let figures = [
                ("backend_requests", "Requests in flight.", it.in_flight),
                ("backend_completed_total", "Requests ended.", it.completed),
                ("backend_draining", "Whether it is closed, to go.", it.is_draining.into()),
                ("backend_resting", "Whether it rests, for failing.", it.is_resting.into()),
            ];
            let queued = it.queued.map(|count| ("backend_queued", queued, count));
            for (name, help, value) in figures.into_iter().chain(queued) {
                self.add(name, help, &[("backend", pod)], value);
            }
        }
    }

    fn add_models(&mut self, page: &GatewayPage) {
        if let Some(models) = &page.models {
            let is_private = f64::from(*models == Models::Private);
            self.add("models_private", "Whether the list needs a key.", &[], is_private);
        }
        if let Some(Models::Public(names)) = &page.models {
            for name in names {
                self.add("model", "What the pods list to anyone.", &[("model", name)], 1.0);
            }
        }
        for name in &page.unlisted_models {
            self.add("model_unlisted", "What only the pods' pages name.", &[("model", name)], 1.0);
        }
        for (name, by) in &page.taken_models {
            let help = "A name that leads to an older GpuAutoscaler's workload.";
            self.add("model_taken", help, &[("model", name), ("by", by)], 1.0);
        }
    }

    pub fn add_plain(
        &mut self,
        figures: impl IntoIterator<Item = (&'static str, &'static str, f64)>,
    ) {
        figures.into_iter().for_each(|(name, help, value)| self.add(name, help, &[], value));
    }

    fn begin_family(&mut self, name: &'static str, help: &str, kind: &str) {
        let head = || format!("# HELP {PREFIX}{name} {help}\n# TYPE {PREFIX}{name} {kind}\n");
        self.families.entry(name).or_insert_with(head);
    }

    fn add_line(&mut self, name: &'static str, suffix: &str, labels: &[(&str, &str)], value: f64) {
        let text = self.families.entry(name).or_default();
        text.extend([PREFIX, name, suffix]);
        let own = self.autoscaler.as_deref().map(|name| (AUTOSCALER_LABEL, name));
        let mut separator = "{";
        for (label, word) in own.iter().chain(labels) {
            text.extend([
                std::mem::replace(&mut separator, ","),
                label,
                "=\"",
                &escape(word),
                "\"",
            ]);
        }
        let end = if separator == "," { "}" } else { "" };
        let _ = writeln!(text, "{end} {value}");
    }
}

/// The version comes last, so a page that is cut short is not believed.
impl fmt::Display for GatewaySheet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut last = Self::default();
        let help = "The version of what it says to the server.";
        last.add("protocol", help, &[], GATEWAY_PROTOCOL.into());
        self.families.values().chain(last.families.values()).try_for_each(|it| f.write_str(it))
    }
}
