//! A Deployment or an ordered StatefulSet, with pods that go through the states that a kubelet and
//! the node controller write. Times are seconds.

use std::sync::Arc;

use gpuscale_core::cluster::{self, Phase, Reference};
use gpuscale_replay::engine::{Engine, Model, SECOND};

/// How long a node is silent before its pods are marked unready.
const NODE_GRACE: u32 = 40;
/// A client that has waited this long gives up.
const PATIENCE: u64 = 120 * SECOND;
const EPOCH: i64 = 1_790_000_000_000;

pub fn wall(second: u32) -> i64 {
    EPOCH + i64::from(second) * 1000
}

#[derive(Clone, Copy, PartialEq)]
pub struct Template {
    pub revision: u32,
    pub model: Model,
    /// How many times as much as the scenario's pods each can do.
    pub size: u32,
    pub can_start: bool,
    pub clock_ahead: i64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Life {
    Unscheduled,
    Loading {
        until: u32,
    },
    Ready,
    /// Its readiness probe fails, and it works on what it has.
    Unready {
        until: u32,
    },
    Crashing {
        until: u32,
    },
    NodeDead {
        since: u32,
        until: u32,
    },
}

pub struct Pod {
    /// As the API server has it. Each change makes a new one.
    pub object: Arc<cluster::Pod>,
    pub template: Template,
    pub life: Life,
    pub engine: Engine,
    pub is_hung: bool,
    /// What its engine had counted before the run began.
    pub ended_before: f64,
    ordinal: u32,
}

/// What the rest of the world does to a workload in one second.
#[derive(Clone, Copy)]
pub struct Conditions {
    pub now: u32,
    pub cold_start: u32,
    pub has_free_gpus: bool,
    pub may_create: bool,
}

pub struct Deployment {
    pub name: &'static str,
    pub is_ordered: bool,
    pub replicas: u32,
    pub template: Template,
    pub pods: Vec<Pod>,
    /// In place of the cold start, for the next pod.
    pub next_start: Option<u32>,
    created: u32,
}

impl Pod {
    pub fn gets_requests(&self) -> bool {
        self.life == Life::Ready
    }

    pub fn has_page(&self) -> bool {
        matches!(self.life, Life::Ready | Life::Unready { .. })
    }

    /// In nanoseconds.
    pub fn advance(&mut self, now: u64) {
        if !self.is_hung {
            self.engine.advance(now, |_| ());
        }
        self.engine.give_up(now.saturating_sub(PATIENCE));
    }

    pub fn edit(&mut self, change: impl FnOnce(&mut cluster::Pod)) {
        change(Arc::make_mut(&mut self.object));
    }

    fn set_ready(&mut self, ready: bool, now: u32) {
        let time = wall(now) + self.template.clock_ahead;
        if self.object.ready != ready {
            self.edit(|it| (it.ready, it.ready_changed) = (ready, Some(time)));
        }
    }

    fn start_container(&mut self, now: u32, takes: u32) {
        let ahead = self.template.clock_ahead;
        self.life = Life::Loading { until: now + takes };
        self.edit(|it| {
            it.phase = Phase::Running;
            (it.started, it.clock_ahead) = (wall(now) + ahead, ahead);
            it.ready_changed = it.ready_changed.or(Some(it.started));
            (it.all_containers_running, it.cannot_start, it.lacks_gpus) = (true, false, false);
        });
    }

    pub fn crash(&mut self, now: u32, until: u32) {
        self.life = Life::Crashing { until };
        self.engine = Engine::new(self.template.model);
        self.is_hung = false;
        self.ended_before = 0.0;
        self.set_ready(false, now);
        let loops = until > now + 10;
        self.edit(|it| {
            it.restarts += if loops { 3 } else { 1 };
            (it.all_containers_running, it.cannot_start) = (false, loops);
        });
    }

    pub fn fail_probe(&mut self, now: u32, until: u32) {
        self.life = Life::Unready { until };
        self.set_ready(false, now);
    }

    /// The kubelet's part, and the node controller's.
    fn live(&mut self, conditions: Conditions, start: &mut Option<u32>) {
        let Conditions { now, cold_start, .. } = conditions;
        match self.life {
            Life::Unscheduled if !conditions.has_free_gpus && self.object.lacks_gpus => {}
            Life::Unscheduled if !conditions.has_free_gpus => self.edit(|it| it.lacks_gpus = true),
            Life::Unscheduled if !self.template.can_start => {
                self.life = Life::Crashing { until: u32::MAX };
                self.edit(|it| (it.cannot_start, it.lacks_gpus) = (true, false));
            }
            Life::Unscheduled => self.start_container(now, start.take().unwrap_or(cold_start)),
            Life::Crashing { until } if now >= until => self.start_container(now, cold_start),
            Life::Loading { until } | Life::Unready { until } if now >= until => {
                self.life = Life::Ready;
                self.set_ready(true, now);
            }
            Life::NodeDead { since, .. } if now == since + NODE_GRACE => {
                self.edit(|it| {
                    (it.ready, it.ready_changed, it.node_lost) = (false, Some(wall(now)), true)
                });
            }
            _ => {}
        }
    }
}

impl Deployment {
    /// Its pods have served for a day.
    pub fn new(name: &'static str, is_ordered: bool, replicas: u32, template: Template) -> Self {
        let pods = Vec::new();
        let mut it =
            Self { name, is_ordered, replicas, template, pods, next_start: None, created: 0 };
        for ordinal in 0..replicas {
            it.create(0, ordinal);
        }
        for pod in &mut it.pods {
            pod.start_container(0, 0);
            pod.life = Life::Ready;
            pod.ended_before = 100_000.0;
            pod.edit(|it| {
                (it.created, it.started) = (wall(0) - 2 * 86_400_000, wall(0) - 2 * 86_400_000);
                (it.ready, it.ready_changed) = (true, Some(wall(0) - 86_400_000));
            });
        }
        it
    }

    /// As pods do that have been Ready ever since they started.
    pub fn show_starts_of(&mut self, seconds: u32) {
        for pod in &mut self.pods {
            pod.edit(|it| it.ready_changed = Some(it.created + i64::from(seconds) * 1000));
        }
    }

    pub fn reference(&self) -> Reference {
        Reference::new(if self.is_ordered { "StatefulSet" } else { "Deployment" }, self.name)
    }

    pub fn is_rolling_out(&self) -> bool {
        self.pods.iter().any(|pod| pod.template != self.template)
    }

    /// Whether one of its `first` pods is not there yet.
    pub fn keeps_a_pod_waiting(&self, first: u32) -> bool {
        let is_there = |ordinal| {
            let is_alive = |pod: &Pod| !matches!(pod.life, Life::NodeDead { .. });
            self.pods.iter().any(|pod| pod.ordinal == ordinal && is_alive(pod))
        };
        self.is_ordered && !(0..first.min(self.replicas)).all(is_there)
    }

    pub fn reconcile(&mut self, conditions: Conditions) {
        let now = conditions.now;
        self.pods.retain(|pod| !matches!(pod.life, Life::NodeDead { until, .. } if now >= until));
        if self.is_ordered {
            self.reconcile_in_order(conditions);
        } else {
            self.reconcile_at_once(conditions);
        }
        self.pods.iter_mut().for_each(|pod| pod.live(conditions, &mut self.next_start));
    }

    /// With the default surge and unavailability of 25% each.
    fn reconcile_at_once(&mut self, conditions: Conditions) {
        let (replicas, template) = (self.replicas as usize, self.template);
        let current = |pods: &[Pod]| pods.iter().filter(|pod| pod.template == template).count();
        let most = replicas + if self.is_rolling_out() { replicas.div_ceil(4) } else { 0 };
        while conditions.may_create && self.pods.len() < most && current(&self.pods) < replicas {
            self.create(conditions.now, self.created);
        }
        // Like the ReplicaSet controller: those that are not Ready first, then those with a cost, and then the newest.
        let first_to_go = |pods: &[Pod], outdated: bool| {
            let candidates =
                (0..pods.len()).filter(|at| (pods[*at].template != template) == outdated);
            candidates.max_by_key(|at| {
                (!pods[*at].object.ready, pods[*at].object.deletion_cost.is_some(), *at)
            })
        };
        while current(&self.pods) > replicas {
            self.pods.remove(first_to_go(&self.pods, false).unwrap());
        }
        while let Some(at) = first_to_go(&self.pods, true) {
            let ready = self.pods.iter().filter(|pod| pod.object.ready).count();
            if self.pods[at].object.ready && ready <= replicas - replicas / 4 {
                break;
            }
            self.pods.remove(at);
        }
    }

    /// One pod at a time, and none while one before it is not Ready.
    fn reconcile_in_order(&mut self, conditions: Conditions) {
        // Someone deletes the pods that a bad template left behind, as Kubernetes' manual says to.
        self.pods.retain(|pod| pod.template.can_start || !self.template.can_start);
        for ordinal in 0..self.replicas {
            match self.pods.iter().find(|pod| pod.ordinal == ordinal) {
                Some(pod) if pod.object.ready => continue,
                None if conditions.may_create => self.create(conditions.now, ordinal),
                _ => {}
            }
            return;
        }
        let goes = |at: &usize| {
            self.pods[*at].ordinal >= self.replicas || self.pods[*at].template != self.template
        };
        if let Some(at) = (0..self.pods.len()).filter(goes).max_by_key(|at| self.pods[*at].ordinal)
        {
            self.pods.remove(at);
        }
    }

    fn create(&mut self, now: u32, ordinal: u32) {
        self.created += 1;
        let revision = format!("{}{}", self.name, self.template.revision);
        let (key, controller) = match self.is_ordered {
            true => ("controller-revision-hash", self.reference()),
            false => ("pod-template-hash", Reference::new("ReplicaSet", self.name)),
        };
        let name = format!("{}-{ordinal}", self.name);
        let object = cluster::Pod {
            namespace: "n".into(),
            node: name.clone(),
            name,
            labels: Arc::new([("app".into(), "llm".into()), (key.into(), revision)].into()),
            controller: Some(controller),
            gpus: vec![("main".into(), 1)],
            created: wall(now),
            started: wall(now),
            ..cluster::Pod::default()
        };
        self.pods.push(Pod {
            object: object.into(),
            template: self.template,
            life: Life::Unscheduled,
            engine: Engine::new(self.template.model),
            is_hung: false,
            ended_before: 0.0,
            ordinal,
        });
    }
}
