//! The real controller, or the simulated HPA on the real totals.

use std::collections::VecDeque;
use std::time::Duration;

use gpuscale_api::autoscaler::GpuAutoscaler;
use gpuscale_control::{Controller, Input, Now, Options, Outcome, Output, Scale, Snapshot};
use gpuscale_core::cluster::{Autoscaler, Question, Reference};
use gpuscale_core::query::{self, Query, Subject};
use gpuscale_core::selector::Selector;
use serde_json::json;

use crate::deployment::{Deployment, wall};
use crate::scenario::{Goal, MAX_REPLICAS, Scenario, Signal, TOKEN_SECONDS};
use crate::server::Server;

const HPA_PERIOD: u32 = 15;
const HPA_WINDOW: u32 = 300;
const HPA_TOLERANCE: f64 = 0.1;
/// From the leader's death until another has the Lease.
const ELECTION: u32 = 12;

pub enum Scaler {
    Ours(Box<Ours>),
    Hpa(Hpa),
}

pub struct Ours {
    pub autoscaler: GpuAutoscaler,
    controller: Controller,
    selector: Selector,
    leads_from: u32,
}

pub struct Hpa {
    metric: String,
    target: f64,
    /// As the server has it.
    watched: Autoscaler,
    /// Each with its time.
    proposals: VecDeque<(u32, u32)>,
}

fn metric(signal: Signal) -> &'static str {
    match signal {
        Signal::Requests => "requests_in_flight",
        Signal::Gpu => "gpu_utilization",
    }
}

impl Scaler {
    pub fn new(scenario: &Scenario, target: Reference, server: &mut Server) -> Self {
        let mut spec = match scenario.goal {
            Goal::Objective => json!({"objective": {"queueWait": "2s"}}),
            Goal::Tokens => {
                json!({"objective": {"firstToken": "2.5s", "timePerToken": format!("{TOKEN_SECONDS}s")}})
            }
            Goal::Target(signal) => {
                json!({"target": {"metric": metric(signal), "averageValue": scenario.target(signal)}})
            }
            Goal::Hpa(signal) => return Self::Hpa(Hpa::new(scenario, signal, target, server)),
        };
        spec["scaleTargetRef"] =
            json!({"apiVersion": "apps/v1", "kind": target.kind, "name": target.name});
        spec["maxReplicas"] = MAX_REPLICAS.into();
        let metadata = json!({"namespace": "n", "name": "llm", "uid": "1", "generation": 1});
        let autoscaler =
            serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap();
        let controller = Controller::new(&autoscaler, Options::default());
        let selector = "app=llm".parse().unwrap();
        Self::Ours(Box::new(Ours { autoscaler, controller, selector, leads_from: 0 }))
    }

    /// The replicas to write, and why.
    pub fn decide(
        &mut self,
        now: u32,
        server: &mut Server,
        workload: &Deployment,
    ) -> Option<(u32, String)> {
        match self {
            Self::Ours(ours) if now >= ours.leads_from => ours.step(now, server, workload),
            Self::Hpa(hpa) if now.is_multiple_of(HPA_PERIOD) => hpa.sync(now, server, workload),
            _ => None,
        }
    }
}

impl Ours {
    pub fn edit(&mut self, change: impl FnOnce(&mut GpuAutoscaler)) {
        change(&mut self.autoscaler);
        self.autoscaler.metadata.generation = self.autoscaler.metadata.generation.map(|it| it + 1);
    }

    pub fn fail_over(&mut self, now: u32) {
        self.controller = Controller::new(&self.autoscaler, Options::default());
        self.leads_from = now + ELECTION;
    }

    fn step(&mut self, now: u32, server: &Server, workload: &Deployment) -> Option<(u32, String)> {
        let scale = Scale {
            replicas: workload.replicas,
            existing: workload.pods.len() as u32,
            selector: self.selector.clone(),
            failure: None,
        };
        let input = Input {
            now: Now { wall: wall(now), steady: Duration::from_secs(now.into()) },
            autoscaler: &self.autoscaler,
            target: Ok(Snapshot::take(server.view(now), &self.autoscaler, &scale)),
        };
        let (report, write) = match self.controller.step(&input) {
            Output::Report(report) => (report, None),
            Output::Rescale(rescale) => {
                let report = self.controller.rescaled(&input, &rescale, Outcome::Written);
                (report, Some((rescale.to(), rescale.decision.to_string())))
            }
        };
        if report.status.is_some() {
            self.autoscaler.status = report.status;
        }
        write
    }
}

impl Hpa {
    fn new(scenario: &Scenario, signal: Signal, workload: Reference, server: &mut Server) -> Self {
        let (metric, target) = (format!("{}_sum", metric(signal)), scenario.target(signal));
        let question = Question {
            metric: metric.clone(),
            selector: Selector::default(),
            is_value: false,
            about: Some(workload.clone()),
            target: Some(target),
        };
        let watched = Autoscaler::hpa(workload, vec![question]);
        server.watch_hpa(&watched);
        Self { metric, target, watched, proposals: VecDeque::new() }
    }

    /// An Object metric with an AverageValue, under the default `behavior`.
    fn sync(
        &mut self,
        now: u32,
        server: &mut Server,
        workload: &Deployment,
    ) -> Option<(u32, String)> {
        let options = query::Options::new(Selector::default(), Duration::from_secs(15)).unwrap();
        let subject = Subject::Target(&workload.reference());
        let query = Query { namespace: "n", subject, metric: &self.metric, options };
        let total = server.view(now).answer(&query).map(|values| values[0].1.value);
        self.watched.lacks_values = total.is_err();
        server.watch_hpa(&self.watched);
        if now == 0 {
            self.proposals.push_back((now, workload.replicas));
        }
        let total = total.ok()?;

        let (replicas, existing) = (workload.replicas, workload.pods.len() as u32);
        let ratio = total / (self.target * f64::from(existing));
        let is_close = (ratio - 1.0).abs() <= HPA_TOLERANCE;
        let proposal = if is_close { existing } else { (total / self.target).ceil() as u32 };
        self.proposals.push_back((now, proposal));
        while self.proposals.pop_front_if(|(time, _)| now - *time > HPA_WINDOW).is_some() {}
        let highest = self.proposals.iter().map(|(_, count)| *count).max().unwrap();
        let most = (2 * replicas).max(replicas + 4).min(MAX_REPLICAS);
        let wanted = proposal.max(highest.min(replicas)).clamp(1, most);
        (wanted != replicas).then(|| (wanted, format!("the total is {total:.0}")))
    }
}
