//! Plays the clients and the user. Times are milliseconds.

use fastrand::Rng;
use gpuscale_api::autoscaler::Plan;
use gpuscale_sim::engine::Size;
use gpuscale_sim::fault::Faults;
use gpuscale_sim::{Outage, SECOND, World};

use super::judge::{Judge, has_mark, open_requests};
use super::scenario::{IDLE_TIMEOUT, LAST_EVENT, LAST_RUN, Scenario};

pub struct Run {
    /// The first thing that was.
    pub wrong: Option<String>,
    pub last_steps: String,
    pub sleeps: usize,
    pub shrinks: usize,
    /// For a job's burst.
    pub orders: usize,
    /// Requests that came between the closing of the pods for a sleep and their end.
    pub close_calls: usize,
}

/// A burst fades, so that the workload also shrinks while it has requests.
struct Bursts {
    random: Rng,
    until: u64,
    /// Requests a tick.
    rate: f64,
    next: Option<u64>,
    close_calls: usize,
}

pub fn run(scenario: &Scenario) -> Run {
    let mut world = scenario.world();
    let mut leader = scenario.leader();
    let mut faults = Faults::new(&scenario.faults, scenario.template(), scenario.seed);
    let random = Rng::with_seed(!scenario.seed);
    let mut bursts = Bursts { random, until: 0, rate: 0.0, next: None, close_calls: 0 };
    let mut judge = Judge::new(scenario);
    let mut log = Log::default();
    let mut is_paused = false;
    let mut verdict = Ok(());
    while world.now < u64::from(scenario.length()) * SECOND && verdict.is_ok() {
        bursts.send(scenario, &mut world);
        faults.apply(&mut world);
        pause_or_resume(scenario, &mut world, &mut is_paused);
        world.tick(&mut leader);
        log.follow(&world);
        verdict = judge.check(&world, is_paused);
    }
    let verdict = verdict.and_then(|()| Judge::check_end(&world));
    let falls = || world.record.scalings.iter().filter(|it| it.to < it.from);
    Run {
        wrong: verdict.err().map(|what| format!("at {} ms, {what}", world.now)),
        last_steps: log.lines[log.lines.len().saturating_sub(25)..].join("\n  "),
        sleeps: falls().filter(|it| it.to == 0).count(),
        shrinks: falls().filter(|it| it.to > 0).count(),
        orders: world.record.scalings.iter().filter(|it| it.why.contains("a burst every")).count(),
        close_calls: bursts.close_calls,
    }
}

/// A 0 cannot be told from a sleep while the status has a mark, nor by a GpuAutoscaler that is new.
fn pause_or_resume(scenario: &Scenario, world: &mut World, is_paused: &mut bool) {
    let is_new = world.kubernetes.autoscaler.status.is_none();
    let is_wanted = !is_new && scenario.pause.contains(&((world.now / SECOND) as u32));
    if is_wanted == *is_paused || (world.outages.has(Outage::ApiServer) && !is_new) {
        return;
    }
    let is_seen_awake = !has_mark(world)
        && world.front.gateway().unwrap().pools().all(|pool| !pool.would_wake())
        && world.kubernetes.workload.replicas > 0;
    if is_seen_awake || !is_wanted {
        *is_paused = is_wanted;
        world.scale(u32::from(!is_wanted), "by hand");
    }
}

impl Bursts {
    fn send(&mut self, scenario: &Scenario, world: &mut World) {
        let now = world.now;
        if let Some(job) = scenario.job {
            let second = (now / SECOND) as u32;
            let is_due = self.random.f64() < 0.05 * f64::from(scenario.slots).max(2.0);
            if is_due && job.runs_at(second) && second < LAST_RUN {
                self.send_one(world);
            }
            return;
        }
        if now >= self.until && self.next.is_none() && open_requests(world) == 0 {
            let most = self.random.choice([8, 8, 60]).unwrap() * SECOND;
            self.next = Some(now + u64::from(IDLE_TIMEOUT) * SECOND + self.random.u64(..most));
        }
        let begins = self.next.take_if(|time| now >= *time).is_some();
        if begins {
            self.until = now + self.random.choice([1, 1, 20 * SECOND, 300 * SECOND]).unwrap();
            self.rate = 0.05 * f64::from(scenario.slots);
            let has_pods = world.kubernetes.workload.pods.iter().any(|pod| pod.is_ready());
            self.close_calls += usize::from(has_pods && has_mark(world));
        }
        self.rate *= 0.999;
        let is_due = begins || (now < self.until && self.random.f64() < self.rate);
        if is_due && now < u64::from(LAST_EVENT) * SECOND {
            self.send_one(world);
        }
    }

    fn send_one(&mut self, world: &mut World) {
        world.send(world.now, Size::lasting(1.0 + 20.0 * self.random.f64().powi(3)));
    }
}

/// The scalings, and what the status has told the gateway.
#[derive(Default)]
struct Log {
    lines: Vec<String>,
    scalings: usize,
    orders: (Option<Plan>, Option<Vec<String>>, Option<String>),
}

impl Log {
    fn follow(&mut self, world: &World) {
        for it in &world.record.scalings[self.scalings..] {
            self.lines.push(format!("{:7}  {} to {}: {}", it.time, it.from, it.to, it.why));
        }
        self.scalings = world.record.scalings.len();
        if let Some(status) = &world.kubernetes.autoscaler.status
            && (status.plan, &status.draining, &status.asleep_since)
                != (self.orders.0, &self.orders.1, &self.orders.2)
        {
            self.orders = (status.plan, status.draining.clone(), status.asleep_since.clone());
            self.lines.push(format!("{:7}  status: {:?}", world.now, self.orders));
        }
    }
}
