//! What one gateway pod says of its own requests. The gateway writes it, and the server reads it.

use std::collections::BTreeMap;
use std::fmt;

use super::counters::Histogram;
use super::decode::decode;
use super::exposition::{self, Series, escape};
use super::page::PageError;
use crate::catalog::field;

const PREFIX: &str = "gpuscale_gateway_";
/// Twice the pods that a Service's old Endpoints object could list.
const BACKEND_LIMIT: usize = 2000;
const BUCKET_LIMIT: usize = 100;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct GatewayPage {
    /// The requests that wait for a pod.
    pub held: f64,
    /// Counters. The requests that are neither held nor forwarded were refused or given up.
    pub arrived: f64,
    pub forwarded: f64,
    /// Of all that are no longer held.
    pub waits: Histogram,
    pub wait_seconds: f64,
    /// Since it last had a request, or else since it started.
    pub idle_seconds: f64,
    /// Whether it would wake the workload from 0 replicas.
    pub would_wake: bool,
    /// By the pod's name.
    pub backends: BTreeMap<String, Backend>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Backend {
    pub in_flight: f64,
    /// A counter.
    pub completed: f64,
    /// Whether it gets no new requests, because it is about to go.
    pub is_draining: bool,
}

impl GatewayPage {
    /// A page that lacks a figure, or has an impossible one, is not used at all.
    pub fn read(bytes: &[u8], limit: usize) -> Result<Self, PageError> {
        let text = decode(bytes, limit)?;
        let mut page = Self::default();
        let mut figures = BTreeMap::new();
        let lines = exposition::parse_only(&text, |name| name.starts_with(PREFIX.as_bytes()));
        for (number, line) in lines {
            let series = line.map_err(|error| unusable(format_args!("line {number}: {error}")))?;
            let Some(name) = series.name.strip_prefix(PREFIX) else { continue };
            let value = field::check_counter(series.value)
                .map_err(|fault| unusable(format_args!("line {number}: {fault}")))?;
            match name {
                "backend_requests" => page.backend(&series)?.in_flight = value,
                "backend_completed_total" => page.backend(&series)?.completed = value,
                "backend_draining" => page.backend(&series)?.is_draining = value > 0.0,
                "wait_seconds_bucket" => page.add_bucket(&series)?,
                _ => drop(figures.insert(name, value)),
            }
        }
        let figure = |name: &str| {
            let missing = || unusable(format_args!("it has no {PREFIX}{name}"));
            figures.get(name).copied().ok_or_else(missing)
        };
        Ok(Self {
            held: figure("requests_held")?,
            arrived: figure("requests_total")?,
            forwarded: figure("requests_forwarded_total")?,
            wait_seconds: figure("wait_seconds_sum")?,
            idle_seconds: figure("idle_seconds")?,
            would_wake: figure("would_wake")? > 0.0,
            ..page
        })
    }

    fn backend(&mut self, series: &Series<'_>) -> Result<&mut Backend, PageError> {
        if self.backends.len() > BACKEND_LIMIT {
            return Err(unusable(format_args!("it has over {BACKEND_LIMIT} backends")));
        }
        let name = label(series, "backend").filter(|name| name.len() <= 253);
        Ok(self.backends.entry(name.ok_or_else(|| unusable("a backend has no name"))?).or_default())
    }

    fn add_bucket(&mut self, series: &Series<'_>) -> Result<(), PageError> {
        let (last_bound, last_count) = self.waits.last().copied().unwrap_or((-1.0, 0.0));
        let follows = |bound: &f64| *bound > last_bound && series.value >= last_count;
        let bound = label(series, "le").and_then(|text| text.parse().ok()).filter(follows);
        let bound = bound.filter(|_| self.waits.len() < BUCKET_LIMIT);
        self.waits.push((bound.ok_or_else(|| unusable("its histogram is unsound"))?, series.value));
        Ok(())
    }
}

fn label(series: &Series<'_>, wanted: &str) -> Option<String> {
    series.labels().find(|(name, _)| *name == wanted).map(|(_, value)| value.into_owned())
}

fn unusable(why: impl fmt::Display) -> PageError {
    PageError::NotOfGateway(why.to_string())
}

/// The figures that every page has come last, so a page that is cut short is not believed.
impl fmt::Display for GatewayPage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_backends(f, "backend_requests", "Requests in flight.", |it| it.in_flight)?;
        self.write_backends(f, "backend_completed_total", "Requests ended.", |it| it.completed)?;
        let help = "Whether it gets no new requests, because it is about to go.";
        self.write_backends(f, "backend_draining", help, |it| it.is_draining.into())?;
        self.write_waits(f)?;
        for (name, help, value) in [
            ("requests_total", "Requests that have arrived, without passive ones.", self.arrived),
            ("requests_forwarded_total", "Requests that were sent to a pod.", self.forwarded),
            ("idle_seconds", "The time since it last had a request.", self.idle_seconds),
            ("would_wake", "Whether the workload is marked as asleep.", self.would_wake.into()),
            ("requests_held", "Requests that wait for a pod.", self.held),
        ] {
            write_head(f, name, help)?;
            writeln!(f, "{PREFIX}{name} {value}")?;
        }
        Ok(())
    }
}

impl GatewayPage {
    fn write_backends(
        &self,
        f: &mut fmt::Formatter<'_>,
        name: &str,
        help: &str,
        figure: fn(&Backend) -> f64,
    ) -> fmt::Result {
        write_head(f, name, help)?;
        for (pod, backend) in &self.backends {
            writeln!(f, "{PREFIX}{name}{{backend=\"{}\"}} {}", escape(pod), figure(backend))?;
        }
        Ok(())
    }

    fn write_waits(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "# HELP {PREFIX}wait_seconds The time for which requests were held.")?;
        writeln!(f, "# TYPE {PREFIX}wait_seconds histogram")?;
        for (bound, count) in &self.waits {
            let bound = bound.to_string().replace("inf", "+Inf");
            writeln!(f, "{PREFIX}wait_seconds_bucket{{le=\"{bound}\"}} {count}")?;
        }
        writeln!(f, "{PREFIX}wait_seconds_sum {}", self.wait_seconds)?;
        writeln!(f, "{PREFIX}wait_seconds_count {}", self.waits.last().map_or(0.0, |all| all.1))
    }
}

fn write_head(f: &mut fmt::Formatter<'_>, name: &str, help: &str) -> fmt::Result {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    writeln!(f, "# HELP {PREFIX}{name} {help}\n# TYPE {PREFIX}{name} {kind}")
}
