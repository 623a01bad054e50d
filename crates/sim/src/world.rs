//! The parts of the world, and the order in which they move.

use std::sync::Arc;

use crate::engine::{self, MILLISECOND, Size};
use crate::front::Front;
use crate::kubernetes::Kubernetes;
use crate::limits::Limits;
use crate::outage::Outages;
use crate::record::{Cut, Record, Scaling};
use crate::time::{SECOND, Timing};

pub trait Scaler {
    /// At each tick.
    fn act(&mut self, world: &mut World);
}

pub struct World {
    pub now: u64,
    pub timing: Timing,
    pub outages: Outages,
    pub kubernetes: Kubernetes,
    pub front: Front,
    pub record: Record,
}

impl World {
    pub fn new(kubernetes: Kubernetes, front: Front, timing: Timing, limits: Limits) -> Self {
        let record = Record::new(limits);
        let outages = Outages::default();
        let mut world = Self { now: 0, timing, outages, kubernetes, front, record };
        world.follow_changes();
        world.pay();
        world
    }

    pub fn next_tick(&self) -> u64 {
        self.now + self.timing.tick
    }

    /// Requests come in order of time, before the next tick.
    pub fn send(&mut self, time: u64, size: Size) {
        self.send_prompt(time, size, None, false);
    }

    /// See `Request`.
    pub fn send_prompt(
        &mut self,
        time: u64,
        size: Size,
        block_ids: Option<Arc<[u32]>>,
        is_batch: bool,
    ) {
        let id = self.record.strains.len() as u32;
        self.record.strains.push(f32::INFINITY);
        if is_batch {
            self.record.batch_waits.push((id, f32::INFINITY));
        } else if !self.kubernetes.workload.pods.iter().any(|pod| pod.is_ready()) {
            self.record.cold.push(id);
        }
        let request =
            engine::Request { id, arrived: time * MILLISECOND, size, block_ids, is_batch };
        self.front.route(request, &mut self.kubernetes, &mut self.record);
    }

    pub fn tick(&mut self, scaler: &mut (impl Scaler + ?Sized)) {
        self.now = self.next_tick();
        self.front.advance(self.now * MILLISECOND, &mut self.kubernetes, &mut self.record);
        if let Some(patience) = self.timing.patience.filter(|_| self.is_at(0)) {
            self.front.give_up(self.now, patience, &mut self.kubernetes);
        }
        self.reconcile();
        self.follow_changes();
        let scalings = self.record.scalings.len();
        scaler.act(self);
        if self.record.scalings.len() > scalings {
            self.reconcile();
        }
        self.follow_changes();
        if self.is_at(0) {
            self.pay();
        }
    }

    /// Whether the present tick is this far into a second.
    pub fn is_at(&self, offset: u64) -> bool {
        self.now % SECOND == offset
    }

    pub fn scale(&mut self, to: u32, why: impl ToString) {
        let from = std::mem::replace(&mut self.kubernetes.workload.replicas, to);
        if from != to {
            self.record.scalings.push(Scaling { time: self.now, from, to, why: why.to_string() });
        }
    }

    /// What is left runs to its end, and is not paid for.
    pub fn finish(mut self) -> Record {
        self.front.finish(self.next_tick(), &mut self.kubernetes, &mut self.record);
        self.record
    }

    fn reconcile(&mut self) {
        if self.is_at(0) && !self.outages.stop_controllers() {
            self.kubernetes.reconcile(self.now, &self.outages);
        }
    }

    fn follow_changes(&mut self) {
        for stopped in std::mem::take(&mut self.kubernetes.workload.stopped) {
            let requests = self.front.cut(self.now, &stopped, &mut self.kubernetes);
            let cut = Cut { time: self.now, requests, cause: stopped.cause };
            self.record.cuts.extend((requests > 0).then_some(cut));
        }
        if let Front::Gateway(gateway) = &mut self.front {
            self.kubernetes.publish(self.now);
            gateway.watch(self.now, &self.timing, &self.outages, &self.kubernetes);
            gateway.dispatch(self.now * MILLISECOND, &mut self.kubernetes, &mut self.record);
            gateway.share_out_held(&mut self.kubernetes);
        }
    }

    fn pay(&mut self) {
        let workload = &self.kubernetes.workload;
        let pods = workload.pods.iter().chain(&workload.terminating);
        let pods = pods.filter(|pod| pod.has_node != Some(false)).count() as u32;
        let seconds = self.timing.tick.div_ceil(SECOND) as usize;
        self.record.pods.extend(std::iter::repeat_n(pods, seconds));
        if let Some(tenancy) = &self.kubernetes.tenancy {
            let gpus = tenancy.nodes.borrow().billed_gpus();
            self.record.billed.extend(std::iter::repeat_n(gpus, seconds));
        }
    }
}
