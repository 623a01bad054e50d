//! What the server counts of its own answers, for `/metrics`.

use std::time::Duration;

use gpuscale_api::group::ApiGroup;
use gpuscale_core::catalog::Absence;
use http::StatusCode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

pub type Labels = Vec<(&'static str, String)>;

pub struct Statistics {
    requests: Family<Labels, Histogram, fn() -> Histogram>,
    absences: Family<Labels, Counter>,
}

impl Statistics {
    pub fn new() -> Self {
        let histogram: fn() -> Histogram = || Histogram::new(exponential_buckets(0.0005, 2.5, 11));
        Self { requests: Family::new_with_constructor(histogram), absences: Family::default() }
    }

    pub fn count_request(&self, path: &str, status: StatusCode, took: Duration) {
        let group = path.strip_prefix("/apis/").and_then(|rest| rest.split('/').next());
        let api = group.and_then(ApiGroup::named).map_or("other", ApiGroup::name);
        let labels = vec![("api", api.into()), ("code", status.as_str().into())];
        self.requests.get_or_create(&labels).observe(took.as_secs_f64());
    }

    pub fn count_absence(&self, absence: &Absence) {
        self.absences.get_or_create(&vec![("reason", absence.code().to_string())]).inc();
    }

    pub fn add_to(&self, registry: &mut Registry) {
        let help = "Time to answer a request";
        registry.register("gpuscale_request_duration_seconds", help, self.requests.clone());
        let help = "Queries that got no value, and why";
        registry.register("gpuscale_absences", help, self.absences.clone());
    }
}
