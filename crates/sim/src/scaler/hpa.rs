//! Kubernetes' HPA with the default `behavior`, and the two ways in which it gets its metric.

use std::collections::VecDeque;
use std::time::Duration;

use gpuscale_core::catalog::Absence;
use gpuscale_core::cluster::{Autoscaler, Phase, Question, Sizing};
use gpuscale_core::query::{self, Query, Subject, Values, Which};
use gpuscale_core::selector::Selector;

use super::Scaler;
use super::server::{Server, Signal};
use crate::kubernetes::{Life, NAMESPACE, Pod};
use crate::time::SECOND;
use crate::world::World;

pub const PERIOD: u64 = 15 * SECOND;
pub const DEFAULT_WINDOW: u64 = 300 * SECOND;
const TOLERANCE: f64 = 0.1;
/// Through Prometheus, it acts on a period's mean that is this many periods old.
const LAG: usize = 2;

pub trait Metric {
    /// At each tick.
    fn collect(&mut self, world: &World);

    /// The replicas that it asks for at one sync, unless it has no value.
    fn propose(&mut self, world: &World) -> Option<u32>;
}

pub struct Hpa<M> {
    metric: M,
    scale_down_window: u64,
    /// Each with its time.
    proposals: VecDeque<(u64, u32)>,
}

impl<M: Metric> Hpa<M> {
    pub fn new(metric: M, scale_down_window: u64) -> Self {
        Self { metric, scale_down_window, proposals: VecDeque::new() }
    }
}

impl<M: Metric> Scaler for Hpa<M> {
    fn act(&mut self, world: &mut World) {
        let replicas = world.kubernetes.workload.replicas;
        if world.now == world.timing.tick {
            self.proposals.push_back((0, replicas));
        }
        self.metric.collect(world);
        if !world.now.is_multiple_of(PERIOD) || world.outages.cut_off_server() {
            return;
        }
        let Some(proposal) = self.metric.propose(world) else { return };
        self.proposals.push_back((world.now, proposal));
        let is_old = |(time, _): &mut (u64, u32)| world.now - *time > self.scale_down_window;
        while self.proposals.pop_front_if(is_old).is_some() {}
        let highest = self.proposals.iter().map(|(_, count)| *count).max().unwrap_or(proposal);
        let wanted = proposal.max(highest.min(replicas));
        world.scale(world.kubernetes.within_bounds(wanted), "");
    }
}

/// One sync on a Pods metric, before the scale-down window. `values` are those of the pods that
/// have one.
pub fn propose(replicas: u32, values: &[f64], target: f64) -> u32 {
    propose_for_pods(replicas, (replicas as usize).saturating_sub(values.len()), 0, values, target)
}

/// A pod with no value counts as 0 on the way up. On the way down it counts as the target, unless it
/// is Pending.
fn propose_for_pods(
    replicas: u32,
    missing: usize,
    pending: usize,
    values: &[f64],
    target: f64,
) -> u32 {
    let read = values.len() as f64;
    let total = values.iter().sum::<f64>() / target;
    let is_rising = total > read;
    let counted = read + (missing + if is_rising { pending } else { 0 }) as f64;
    let needed = if is_rising { total } else { total + missing as f64 };
    let wanted = needed.ceil() as u32;
    let is_reversed = is_rising != (needed > counted) || is_rising != (wanted > replicas);
    if values.is_empty()
        || (needed / counted - 1.0).abs() <= TOLERANCE
        || (counted > read && is_reversed)
    {
        return replicas;
    }
    within_rate(wanted, replicas)
}

fn within_rate(wanted: u32, replicas: u32) -> u32 {
    wanted.min(replicas.saturating_mul(2).max(replicas.saturating_add(4)))
}

/// A Pods metric behind an exporter and a Prometheus, with no gpuscale.
pub struct ThroughPrometheus {
    figure: fn(&Pod) -> u32,
    target: f64,
    /// For each period, newest last, and each pod in the order of their ids.
    periods: VecDeque<Vec<Samples>>,
}

#[derive(Clone, Copy)]
struct Samples {
    pod: u32,
    sum: u32,
    count: u32,
}

impl Samples {
    fn of(pod: &Pod, period: &[Self]) -> Self {
        let position = period.binary_search_by_key(&pod.id, |it| it.pod);
        position.map_or(Self { pod: pod.id, sum: 0, count: 0 }, |position| period[position])
    }
}

impl ThroughPrometheus {
    pub fn new(figure: fn(&Pod) -> u32, target: f64) -> Self {
        Self { figure, target, periods: [Vec::new()].into() }
    }
}

impl Metric for ThroughPrometheus {
    fn collect(&mut self, world: &World) {
        let pods = &world.kubernetes.workload.pods;
        let Some(period) = self.periods.back_mut() else { return };
        if !pods.iter().map(|pod| pod.id).eq(period.iter().map(|it| it.pod)) {
            *period = pods.iter().map(|pod| Samples::of(pod, period)).collect();
        }
        for (pod, samples) in pods.iter().zip(period) {
            if matches!(pod.life, Life::Ready { since } if since < world.now) {
                samples.sum = samples.sum.saturating_add((self.figure)(pod));
                samples.count += 1;
            }
        }
    }

    fn propose(&mut self, world: &World) -> Option<u32> {
        let workload = &world.kubernetes.workload;
        let old = if self.periods.len() > LAG { self.periods.pop_front() } else { None };
        self.periods.push_back(Vec::new());
        let old = old.unwrap_or_default();
        let read = workload.pods.iter().map(|pod| Samples::of(pod, &old)).filter(|it| it.count > 0);
        let means = Vec::from_iter(read.map(|it| f64::from(it.sum) / f64::from(it.count)));
        Some(propose(workload.replicas, &means, self.target))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    /// An Object metric on the workload's total, with an AverageValue.
    Total,
    Pods,
}

/// A metric that gpuscale's real store and queries serve.
pub struct Served {
    server: Server,
    form: Form,
    target: f64,
    /// As the server has it.
    watched: Autoscaler,
}

impl Served {
    pub fn new(world: &World, signal: Signal, form: Form, target: f64) -> Self {
        let workload = world.kubernetes.workload.reference();
        let question = Question {
            metric: signal.metric().to_owned() + if form == Form::Total { "_sum" } else { "" },
            about: Some(workload.clone()),
            sizing: Some(match form {
                Form::Total => Sizing::AverageValue(target),
                Form::Pods => Sizing::EachPod(target),
            }),
            ..Question::default()
        };
        let watched = Autoscaler::hpa(workload, vec![question]);
        let mut server = Server::new(Some(signal));
        server.watch_hpa(&watched);
        Self { server, form, target, watched }
    }

    fn ask(&self, now: u64) -> Result<Values<'_>, Absence> {
        let selector = self.server.selector();
        let subject = match self.form {
            Form::Total => Subject::Target(&self.watched.target),
            Form::Pods => Subject::Pods(Which::Matching(selector.clone())),
        };
        let options = query::Options::new(Selector::default(), Duration::from_millis(PERIOD));
        let options = options.map_err(|_| Absence::NoneReady)?;
        let metric = &self.watched.metrics[0].metric;
        self.server.view(now).answer(&Query { namespace: NAMESPACE, subject, metric, options })
    }
}

impl Metric for Served {
    fn collect(&mut self, world: &World) {
        self.server.collect(world);
    }

    fn propose(&mut self, world: &World) -> Option<u32> {
        let values =
            self.ask(world.now).map(|it| Vec::from_iter(it.iter().map(|(_, it)| it.value)));
        self.watched.lacks_values = values.is_err();
        self.server.watch_hpa(&self.watched);
        let values = values.ok()?;
        let workload = &world.kubernetes.workload;
        match self.form {
            Form::Total => {
                let existing = workload.pods.len() as u32;
                let needed = values.first()? / self.target;
                let is_close = (needed / f64::from(existing) - 1.0).abs() <= TOLERANCE;
                let wanted = if is_close { existing } else { needed.ceil() as u32 };
                Some(within_rate(wanted, workload.replicas))
            }
            Form::Pods => {
                let pods = || world.kubernetes.pods().filter(|pod| !pod.object.terminating);
                let pending = pods().filter(|pod| pod.object.phase == Phase::Pending).count();
                let missing = pods().count().saturating_sub(values.len() + pending);
                Some(propose_for_pods(workload.replicas, missing, pending, &values, self.target))
            }
        }
    }
}
