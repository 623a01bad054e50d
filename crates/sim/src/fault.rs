//! What can happen to a world, and how each thing begins and ends.

use std::cmp::Reverse;
use std::ops::Range;

use fastrand::Rng;
use gpuscale_fleet::Fate;

use crate::kubernetes::nodes::{End, Nodes};
use crate::kubernetes::{self, Kubernetes, Lie, Life, Pod, Template, Workload};
use crate::outage::Outage;
use crate::time::SECOND;
use crate::world::World;

pub const CANARIES: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Outage(Outage),
    /// Of one pod's page.
    Lie(Lie),
    BusiestPagesStall,
    Rollout,
    /// A rollout whose pods cannot start, and its undoing.
    BadImage,
    /// A rollout, to nodes whose clocks are 10 minutes ahead.
    ClockAhead,
    /// The autoscaler is pointed to another workload, which has this many replicas.
    NewTarget(u32),
    /// The pods are deleted, and no new one finds a GPU.
    PodsLost,
    PodDeleted,
    /// A pod is deleted, and the next takes the fault's length to start.
    SlowStart,
    /// A pod is deleted, and no new one is created.
    Quota,
    /// For as long as the fault lasts, or once.
    CrashLoop,
    Restart,
    /// Its pods are evicted at the fault's end.
    NodeDies,
    /// The engine is restarted at the fault's end.
    Hang,
    /// One pod fails its readiness probe and runs on, or several do.
    ReadinessFlap,
    StaysUnready,
    /// Pods of another Deployment have the same labels.
    Canary,
    /// So has a pod that never serves, such as a chart's hook.
    StrayPod,
    Edit,
    /// The GpuAutoscaler is made anew, as from a backup.
    Restore,
    /// These need nodes, and strike one pod's. It is drained at the fault's end.
    Cordon,
    CordonWithdrawn,
    /// Its end is announced, and comes at the fault's end.
    SpotLoss,
    /// It is lost, and no new one comes.
    SlowNodes,
}

#[derive(Clone, Debug)]
pub struct Fault {
    pub kind: Kind,
    /// In seconds.
    pub during: Range<u32>,
    /// Of the serving pods, for a kind that strikes several.
    pub share: f64,
}

impl Kind {
    pub fn replaces_pods(self) -> bool {
        matches!(self, Self::Rollout | Self::NewTarget(_) | Self::BadImage | Self::ClockAhead)
    }

    fn outage(self) -> Option<Outage> {
        match self {
            Self::Outage(outage) => Some(outage),
            Self::PodsLost => Some(Outage::Gpus),
            Self::SlowNodes => Some(Outage::NewNodes),
            Self::Quota => Some(Outage::Quota),
            _ => None,
        }
    }

    fn lie(self) -> Option<Lie> {
        match self {
            Self::Lie(lie) => Some(lie),
            Self::BusiestPagesStall => Some(Lie::Stall),
            _ => None,
        }
    }
}

/// Some faults, as they come over one world.
pub struct Faults<'a> {
    faults: &'a [Fault],
    /// That of a rollout, or of a new target.
    next_template: Template,
    /// By fault: the ids of the pods that it struck.
    struck: Vec<Vec<u32>>,
    /// By fault: the node of the first of those.
    nodes: Vec<String>,
    /// The pods that they have taken out of service.
    pub lost: u32,
    random: Rng,
}

impl<'a> Faults<'a> {
    pub fn new(faults: &'a [Fault], next_template: Template, seed: u64) -> Self {
        Self {
            faults,
            next_template: Template { revision: 2, ..next_template },
            struck: vec![Vec::new(); faults.len()],
            nodes: vec![String::new(); faults.len()],
            lost: 0,
            random: Rng::with_seed(seed),
        }
    }

    /// Begins and ends those that do so at the next tick.
    pub fn apply(&mut self, world: &mut World) {
        let now = world.next_tick();
        let second = (now / SECOND) as u32;
        let has_edge = |it: &Fault| it.during.start == second || it.during.end == second;
        if !now.is_multiple_of(SECOND) || !self.faults.iter().any(has_edge) {
            return;
        }
        for (number, fault) in self.faults.iter().enumerate() {
            if second == fault.during.start {
                self.struck[number] = self.victims(fault, &world.kubernetes.workload);
                self.begin(number, now, world);
            } else if second == fault.during.end {
                self.end(number, now, world);
            }
        }
        let at_work =
            || self.faults.iter().zip(&self.struck).filter(|(it, _)| it.during.contains(&second));
        world.outages.0 = at_work().filter_map(|(fault, _)| fault.kind.outage()).collect();
        for pod in &mut world.kubernetes.workload.pods {
            let its_own = at_work().filter(|(_, struck)| struck.contains(&pod.id));
            pod.lies = its_own.filter_map(|(fault, _)| fault.kind.lie()).collect();
        }
    }

    fn victims(&mut self, fault: &Fault, workload: &Workload) -> Vec<u32> {
        let mut pods = Vec::from_iter(workload.pods.iter().filter(|pod| pod.is_ready()));
        self.random.shuffle(&mut pods);
        let some = (pods.len() as f64 * fault.share).ceil() as usize;
        let count = match fault.kind {
            Kind::PodsLost | Kind::CrashLoop | Kind::Restart | Kind::NodeDies => some,
            Kind::StaysUnready => some.div_ceil(2),
            Kind::BusiestPagesStall => {
                pods.sort_by_key(|pod| Reverse(pod.engine.in_flight()));
                some
            }
            _ => 1,
        };
        pods.iter().take(count).map(|pod| pod.id).collect()
    }

    fn begin(&mut self, number: usize, now: u64, world: &mut World) {
        use Kind::*;
        let Fault { kind, during, .. } = &self.faults[number];
        let until = u64::from(during.end) * SECOND;
        let struck = &self.struck[number];
        let is_struck = |pod: &Pod| struck.contains(&pod.id);
        let next = self.next_template;
        let objects = &mut world.kubernetes;
        let workload = &mut objects.workload;
        let first = workload.pods.iter().find(|pod| is_struck(pod));
        let node = first.map(|pod| pod.object.node.clone()).unwrap_or_default();
        self.lost += match kind {
            Cordon | CordonWithdrawn | SpotLoss | SlowNodes => {
                workload.pods.iter().filter(|pod| pod.object.node == node).count() as u32
            }
            PodsLost | PodDeleted | SlowStart | Quota | CrashLoop | Restart | NodeDies | Hang
            | StaysUnready => struck.len() as u32,
            // It takes a quarter of the pods away, and as many more than that cannot start.
            BadImage => workload.replicas / 4 + workload.replicas.div_ceil(4),
            _ => 0,
        };
        let pods = workload.pods.iter_mut().filter(|pod| is_struck(pod));
        match kind {
            Outage(_) | Lie(_) | BusiestPagesStall => {}
            Rollout => workload.template = next,
            BadImage => workload.template = Template { can_start: false, ..next },
            ClockAhead => workload.template = Template { clock_ahead: 600_000, ..next },
            NewTarget(replicas) => {
                workload.delete(|_| true);
                let stopped = std::mem::take(&mut workload.stopped);
                *workload = Workload::new("next", workload.kind, *replicas, next);
                workload.stopped = stopped;
                workload.show_cold_starts();
                objects.edit_spec(|spec| spec.scale_target_ref.name = "next".into());
            }
            PodsLost | PodDeleted | Quota => workload.delete(is_struck),
            SlowStart => {
                workload.delete(is_struck);
                workload.next_start = Some(until - now);
            }
            CrashLoop | Restart => workload.crash(now, until, is_struck),
            NodeDies => pods.for_each(|pod| pod.life = Life::NodeDead { since: now, until }),
            Hang => pods.for_each(|pod| pod.is_hung = true),
            ReadinessFlap | StaysUnready => pods.for_each(|pod| pod.fail_probe(now, until)),
            Canary => {
                let kind = kubernetes::Kind::Deployment;
                objects.neighbour = Some(Workload::new("canary", kind, CANARIES, next));
            }
            StrayPod => {
                let mut hook = Workload::new("hook", kubernetes::Kind::Deployment, 0, next);
                hook.create(now, 0);
                objects.neighbour = Some(hook);
            }
            Edit => objects.edit_spec(|spec| spec.max_replicas += 1),
            Restore => objects.make_autoscaler_anew(),
            Cordon | CordonWithdrawn | SpotLoss => {
                edit_nodes(objects, |it| it.set_fate(&node, Fate::Going))
            }
            SlowNodes => edit_nodes(objects, |it| it.end(&node, End::Lost)),
        }
        self.nodes[number] = node;
    }

    fn end(&self, number: usize, now: u64, world: &mut World) {
        let objects = &mut world.kubernetes;
        let node = &self.nodes[number];
        match self.faults[number].kind {
            Kind::Cordon => edit_nodes(objects, |it| it.end(node, End::Drained)),
            Kind::CordonWithdrawn => edit_nodes(objects, |it| it.set_fate(node, Fate::Staying)),
            Kind::SpotLoss => edit_nodes(objects, |it| it.end(node, End::Lost)),
            Kind::BadImage => {
                objects.workload.template = Template { revision: 1, ..self.next_template };
            }
            Kind::Canary | Kind::StrayPod => {
                if let Some(mut neighbour) = objects.neighbour.take() {
                    neighbour.delete(|_| true);
                    objects.workload.stopped.append(&mut neighbour.stopped);
                }
            }
            Kind::Hang => {
                objects.workload.crash(now, now + SECOND, |pod| pod.is_hung && pod.listens());
            }
            _ => {}
        }
    }
}

fn edit_nodes(objects: &Kubernetes, change: impl FnOnce(&mut Nodes)) {
    objects.tenancy.as_ref().inspect(|tenancy| change(&mut tenancy.nodes.borrow_mut()));
}
