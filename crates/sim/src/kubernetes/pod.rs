//! A pod, which goes through the states that a kubelet and the node controller write.

use std::sync::Arc;

use gpuscale_core::cluster::{self, Phase};

use crate::engine::{Ended, Engine, Event, Model};
use crate::outage::{Outage, Outages};
use crate::time::{SECOND, USUAL_BEGINNING};

/// How long a node is silent before its pods are marked unready.
const NODE_GRACE: u64 = 40 * SECOND;

#[derive(Clone, Copy, PartialEq)]
pub struct Template {
    pub revision: u32,
    pub model: Model,
    pub gpus: u32,
    /// Behind a Service, its engine refuses any more.
    pub most_requests: u32,
    pub cold_start: u64,
    pub can_start: bool,
    /// With one, a terminating pod ends its requests. Without, it cuts them.
    pub has_pre_stop: bool,
    /// When the world begins, in milliseconds since the epoch, and how far the nodes' clocks are off.
    pub beginning: i64,
    pub clock_ahead: i64,
}

impl Template {
    pub fn new(model: Model, cold_start: u64) -> Self {
        Self {
            revision: 1,
            model,
            gpus: 1,
            most_requests: u32::MAX,
            cold_start,
            can_start: true,
            has_pre_stop: true,
            beginning: USUAL_BEGINNING,
            clock_ahead: 0,
        }
    }

    pub fn wall(&self, time: u64) -> i64 {
        self.beginning + time as i64
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Life {
    Unscheduled,
    Loading {
        until: u64,
    },
    Ready {
        since: u64,
    },
    /// Its readiness probe fails, and it works on what it has.
    Unready {
        until: u64,
    },
    Crashing {
        until: u64,
    },
    NodeDead {
        since: u64,
        until: u64,
    },
    Terminating,
}

/// What is wrong with a pod's page.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lie {
    /// Reads of it get no answer.
    Stall,
    Running(f64),
    Waiting(f64),
    Counters(f64),
}

pub struct Pod {
    /// No other pod of its workload has had it.
    pub id: u32,
    /// As the API server has it. Each change makes a new one.
    pub object: Arc<cluster::Pod>,
    pub template: Template,
    pub life: Life,
    pub engine: Engine,
    pub is_hung: bool,
    pub lies: Vec<Lie>,
    /// What its engine had counted before the world began.
    pub counted_before: f64,
    /// The requests that a gateway has open to it, and its part of those that the gateway holds.
    pub connections: u32,
    pub held: u32,
    /// `None` unless there are nodes to place it on.
    pub(crate) has_node: Option<bool>,
    pub(super) ordinal: u32,
}

impl Pod {
    pub(super) fn new(id: u32, ordinal: u32, object: cluster::Pod, template: Template) -> Self {
        Self {
            id,
            object: object.into(),
            template,
            life: Life::Unscheduled,
            engine: Engine::new(template.model),
            is_hung: false,
            lies: Vec::new(),
            counted_before: 0.0,
            connections: 0,
            held: 0,
            has_node: None,
            ordinal,
        }
    }

    pub fn is_ready(&self) -> bool {
        matches!(self.life, Life::Ready { .. })
    }

    /// Whether its engine takes a connection.
    pub fn listens(&self) -> bool {
        matches!(self.life, Life::Ready { .. } | Life::Unready { .. } | Life::Terminating)
    }

    /// As `requests_in_flight` has them.
    pub fn in_flight(&self) -> u32 {
        self.engine.running() + self.engine.waiting() + self.held
    }

    pub fn edit(&mut self, change: impl FnOnce(&mut cluster::Pod)) {
        change(Arc::make_mut(&mut self.object));
    }

    pub fn fail_probe(&mut self, now: u64, until: u64) {
        self.life = Life::Unready { until };
        self.set_ready(false, now);
    }

    /// In nanoseconds.
    pub(crate) fn advance(&mut self, now: u64, ended: impl FnMut(&Ended)) {
        if !self.is_hung {
            self.engine.advance(now, ended);
        }
    }

    pub(crate) fn watch_until(&mut self, now: u64, watch: impl FnMut(Event)) {
        if !self.is_hung {
            self.engine.watch_until(now, watch);
        }
    }

    pub(crate) fn next_change(&self) -> Option<u64> {
        self.engine.next_change().filter(|_| !self.is_hung)
    }

    pub(super) fn crash(&mut self, now: u64, until: u64) {
        self.life = Life::Crashing { until };
        self.engine = Engine::new(self.template.model);
        self.is_hung = false;
        self.counted_before = 0.0;
        self.set_ready(false, now);
        let loops = until > now + 10 * SECOND;
        self.edit(|it| {
            it.restarts += if loops { 3 } else { 1 };
            it.all_containers_running = false;
            it.cannot_start = loops;
        });
    }

    /// The kubelet's part, and the node controller's. `next_start` stands in for one cold start.
    pub(super) fn live(&mut self, now: u64, outages: &Outages, next_start: &mut Option<u64>) {
        let cold_start = self.template.cold_start;
        let has_gpu = || self.has_node.unwrap_or_else(|| !outages.has(Outage::Gpus));
        match self.life {
            Life::Unscheduled if !has_gpu() && self.object.lacks_gpus => {}
            Life::Unscheduled if !has_gpu() => self.edit(|it| it.lacks_gpus = true),
            Life::Unscheduled if !self.template.can_start => {
                self.life = Life::Crashing { until: u64::MAX };
                self.edit(|it| (it.cannot_start, it.lacks_gpus) = (true, false));
            }
            Life::Unscheduled => self.start_container(now, next_start.take().unwrap_or(cold_start)),
            Life::Crashing { until } if now >= until => self.start_container(now, cold_start),
            Life::Loading { until } | Life::Unready { until } if now >= until => {
                self.life = Life::Ready { since: now };
                self.set_ready(true, now);
            }
            Life::NodeDead { since, .. } if now >= since + NODE_GRACE && !self.object.node_lost => {
                let time = self.template.wall(now);
                self.edit(|it| {
                    (it.ready, it.ready_changed, it.node_lost) = (false, Some(time), true)
                });
            }
            _ => {}
        }
    }

    pub(super) fn start_container(&mut self, now: u64, takes: u64) {
        let ahead = self.template.clock_ahead;
        let time = self.template.wall(now) + ahead;
        self.life = Life::Loading { until: now + takes };
        self.edit(|it| {
            it.phase = Phase::Running;
            it.started = time;
            it.clock_ahead = ahead;
            it.ready_changed = it.ready_changed.or(Some(it.started));
            (it.all_containers_running, it.cannot_start, it.lacks_gpus) = (true, false, false);
        });
    }

    fn set_ready(&mut self, ready: bool, now: u64) {
        let time = self.template.wall(now) + self.template.clock_ahead;
        if self.object.ready != ready {
            self.edit(|it| (it.ready, it.ready_changed) = (ready, Some(time)));
        }
    }
}
