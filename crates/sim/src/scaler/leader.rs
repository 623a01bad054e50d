//! The server that leads, with the real control step. It is told only the GpuAutoscaler, and sees
//! only the objects and the pages.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use gpuscale_api::autoscaler::{GpuAutoscaler, Status};
use gpuscale_control::{
    Controller, Exchange, Input, Now, Options, Outcome, Output, Rescale, Scale, Snapshot, Update,
};

use super::Scaler;
use super::server::{Server, Signal};
use crate::outage::Outage;
use crate::world::World;

pub struct Leader {
    pub server: Server,
    pub options: Options,
    /// What the API server says in place of the target's scale, and to a write.
    pub scale_failure: Option<&'static str>,
    pub write_failure: Option<Outcome>,
    /// If this is set, it gets what the leader does.
    pub log: Option<Log>,
    /// With its name there, where several worlds are one namespace.
    pub exchange: Option<(String, Rc<RefCell<Exchange>>)>,
    last_written: Option<Rc<GpuAutoscaler>>,
    /// `None` until it has taken over.
    controller: Option<Controller>,
    /// The write that is on its way, and when it lands.
    write: Option<(u64, Rescale)>,
}

#[derive(Default)]
pub struct Log {
    pub rescales: Vec<Rescale>,
    /// Each with its time.
    pub updates: Vec<(u64, Update)>,
}

impl Leader {
    /// With the chart's default settings.
    pub fn new(signal: Option<Signal>) -> Self {
        Self {
            server: Server::new(signal),
            options: Options { deletion_cost: true },
            scale_failure: None,
            write_failure: None,
            log: None,
            exchange: None,
            last_written: None,
            controller: None,
            write: None,
        }
    }

    pub fn last_status(&self) -> Option<Status> {
        self.last_written.as_ref()?.status.clone()
    }

    /// Another replica of the server takes over, from what is stored.
    pub fn hand_over(&mut self) {
        self.controller = None;
    }

    fn step(&mut self, world: &mut World) {
        let objects = &world.kubernetes;
        self.server.watch_autoscaler(&objects.autoscaler);
        let scale = Scale {
            replicas: objects.workload.replicas,
            existing: objects.workload.existing(),
            selector: self.server.selector().clone(),
            failure: None,
        };
        let mut target = match self.scale_failure {
            Some(why) => Err(why.to_owned()),
            None => Ok(Snapshot::take(self.server.view(world.now), &objects.autoscaler, &scale)),
        };
        if let Some(((name, exchange), target)) = self.exchange.as_ref().zip(target.as_mut().ok()) {
            let site = |node: &str| self.server.cluster.nodes.site(node);
            target.trade = exchange.borrow_mut().trade(world.now as f64 / 1000.0, name, site);
        }
        let input =
            Input { now: now(&self.server, world), autoscaler: &objects.autoscaler, target };
        let controller =
            self.controller.get_or_insert_with(|| Controller::new(input.autoscaler, self.options));
        let before = controller.latest_burst();
        let output = controller.step(&input);
        if let Some(burst) = controller.latest_burst().filter(|it| Some(*it) != before) {
            let ago = (input.now.wall - (burst.start * 1000.0) as i64).unsigned_abs();
            let start = world.now.saturating_sub(ago);
            world.record.bursts.push(start..start + (burst.seconds * 1000.0) as u64);
        }
        match output {
            Output::Update(update) => self.update(world, update),
            Output::Rescale(rescale) => {
                self.write = Some((world.now + world.timing.write_takes, rescale));
            }
        }
    }

    /// A write that is on its way lands though its leader has died.
    fn land_write(&mut self, world: &mut World) {
        let Some((_, rescale)) = self.write.take_if(|(time, _)| world.now >= *time) else { return };
        let outcome = self.write_failure.clone().unwrap_or_else(|| write(world, &rescale));
        if let Some(controller) = &mut self.controller {
            let autoscaler = &world.kubernetes.autoscaler;
            let input =
                Input { now: now(&self.server, world), autoscaler, target: Err(String::new()) };
            let update = controller.rescaled(&input, &rescale, outcome);
            self.update(world, update);
        }
        if let Some(log) = &mut self.log {
            log.rescales.push(rescale);
        }
    }

    fn update(&mut self, world: &mut World, update: Update) {
        if let Some(((name, exchange), controller)) =
            self.exchange.as_ref().zip(self.controller.as_mut())
        {
            exchange.borrow_mut().post(world.now as f64 / 1000.0, name, controller.take_stake());
        }
        if let Some(log) = &mut self.log {
            log.updates.push((world.now, update.clone()));
        }
        let sets_costs = !world.outages.has(Outage::CostWrites) && !world.outages.cut_off_server();
        for change in update.cost_changes.iter().filter(|_| sets_costs) {
            let pod = world.kubernetes.pods_mut().find(|pod| pod.object.name == change.pod);
            pod.into_iter().for_each(|pod| pod.edit(|it| it.deletion_cost = change.cost));
        }
        let is_lost = world.outages.has(Outage::StatusWrites) || world.outages.cut_off_server();
        if let Some(status) = update.status.filter(|_| !is_lost) {
            world.kubernetes.set_status(status);
            self.last_written = Some(world.kubernetes.autoscaler.clone());
        }
    }
}

impl Scaler for Leader {
    fn act(&mut self, world: &mut World) {
        if !world.outages.has(Outage::Leader) {
            self.server.collect(world);
            let is_free = self.write.is_none() && !world.outages.cut_off_server();
            if is_free && world.is_at(world.timing.steps_at) {
                self.step(world);
            }
        } else if self.controller.take().is_some() {
            self.server = Server::new(self.server.signal);
        }
        self.land_write(world);
    }
}

fn now(server: &Server, world: &World) -> Now {
    Now { wall: server.wall(world.now), steady: Duration::from_millis(world.now) }
}

fn write(world: &mut World, rescale: &Rescale) -> Outcome {
    let timeout = || Outcome::Refused("timeout".into());
    if world.outages.cut_off_server() {
        return timeout();
    }
    if world.kubernetes.workload.replicas != rescale.from {
        return Outcome::Superseded;
    }
    world.scale(rescale.to(), rescale.decision);
    if world.outages.has(Outage::WriteAnswers) { timeout() } else { Outcome::Written }
}
