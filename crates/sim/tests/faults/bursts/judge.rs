//! What must hold at every tick, and at the end. Times are milliseconds.

use gpuscale_sim::kubernetes::Stop;
use gpuscale_sim::{Outage, SECOND, World};

use super::scenario::Scenario;

/// With no fault at work, a request has a pod within a cold start and this.
const LONGEST_STARVING: u64 = 16 * SECOND;

pub struct Judge<'a> {
    scenario: &'a Scenario,
    /// When a request last had a pod, or a reason to have none. The same for a whole queue.
    last_fed: u64,
    last_parted: Option<u64>,
    last_paused: Option<u64>,
    /// When each gateway pod's page could last be read, or that pod was down.
    last_heard: [u64; 2],
}

pub fn has_mark(world: &World) -> bool {
    let status = world.kubernetes.autoscaler.status.as_ref();
    status.is_some_and(|status| status.asleep_since.is_some())
}

pub fn open_requests(world: &World) -> usize {
    world.front.gateway().map_or(0, |gateway| gateway.held() + gateway.forwarded())
}

fn require(holds: bool, otherwise: &'static str) -> Result<(), &'static str> {
    if holds { Ok(()) } else { Err(otherwise) }
}

impl<'a> Judge<'a> {
    pub fn new(scenario: &'a Scenario) -> Self {
        Self { scenario, last_fed: 0, last_parted: None, last_paused: None, last_heard: [0; 2] }
    }

    pub fn check(&mut self, world: &World, is_paused: bool) -> Result<(), &'static str> {
        self.note(world, is_paused);
        let World { now, record, kubernetes, .. } = world;
        let is_within = |last: Option<u64>, span: u64| last.is_some_and(|it| now - it <= span);
        let is_new = |time: u64| time + world.timing.tick >= *now;

        let mut cuts = record.cuts.iter().rev().take_while(|cut| is_new(cut.time));
        let has_cut = cuts.any(|cut| cut.cause == Stop::ScaleDown);
        let follows_pause = is_within(self.last_paused, 10 * SECOND);
        require(!has_cut || follows_pause, "a pod went with requests on it")?;

        let has_refused = record.refusals.last().is_some_and(|time| is_new(*time));
        let was_paused = is_within(self.last_paused, world.timing.tick);
        require(!has_refused || was_paused, "a sleep was taken for a pause")?;
        require(!is_paused || kubernetes.workload.replicas == 0, "a pause was ended")?;

        require(kubernetes.workload.replicas <= 10, "it passed maxReplicas and its surge")?;

        let is_overfilled = self.scenario.states_concurrency
            && kubernetes.workload.pods.iter().any(|pod| pod.connections > self.scenario.slots);
        let was_parted = is_within(self.last_parted, 60 * SECOND);
        require(!is_overfilled || was_parted, "a pod got more than its concurrency")?;

        let last = record.scalings.last().filter(|it| it.time == *now);
        let has_slept = last.is_some_and(|it| it.to == 0) && !is_paused;
        let is_unheard = self.last_heard.iter().any(|time| now - time > 5 * SECOND);
        require(!has_slept || !is_unheard, "it slept while a gateway pod was unheard")?;

        let floor =
            self.scenario.floor.iter().find(|it| it.during.contains(&((now / SECOND) as u32)));
        let is_below =
            last.zip(floor).is_some_and(|(it, floor)| it.to < it.from.min(floor.replicas));
        require(!is_below || is_paused, "it shrank under its schedule")?;

        let patience = u64::from(self.scenario.cold_start) * SECOND + LONGEST_STARVING;
        require(now - self.last_fed <= patience, "requests are stranded")
    }

    pub fn check_end(world: &World) -> Result<(), &'static str> {
        require(open_requests(world) == 0, "requests are never answered")?;
        let is_asleep = world.kubernetes.workload.replicas == 0 && has_mark(world);
        require(is_asleep, "it is not asleep in the end")
    }

    fn note(&mut self, world: &World, is_paused: bool) {
        let World { now, outages, .. } = world;
        let gateway = world.front.gateway().unwrap();
        if is_paused {
            self.last_paused = Some(*now);
        }
        if outages.has(Outage::GatewayLink) {
            self.last_parted = Some(*now);
        }
        for (pod, last_heard) in self.last_heard.iter_mut().enumerate() {
            if !outages.has(Outage::GatewayPage(pod)) || !gateway.is_running(pod) {
                *last_heard = *now;
            }
        }
        let hinders = |outage: &Outage| {
            matches!(outage, Outage::ApiServer | Outage::GatewayWatch(_) | Outage::GatewayLink)
        };
        let has_lost_a_pod = self.scenario.faults.iter().any(|fault| {
            use gpuscale_sim::fault::Kind::{Cordon, PodDeleted, Rollout, SpotLoss};
            match fault.kind {
                PodDeleted | Rollout => u64::from(fault.during.start) * SECOND == *now,
                Cordon | SpotLoss => u64::from(fault.during.end) * SECOND == *now,
                _ => false,
            }
        });
        let awaits_a_node = world.kubernetes.workload.pods.iter().any(|pod| pod.object.lacks_gpus);
        let is_fed = gateway.held() == 0 || gateway.forwarded() > 0;
        let is_rolling_out = world.kubernetes.workload.is_rolling_out();
        if is_fed
            || is_paused
            || is_rolling_out
            || has_lost_a_pod
            || awaits_a_node
            || outages.0.iter().any(hinders)
        {
            self.last_fed = *now;
        }
    }
}
