//! The requests at a gateway. Behind one the pods see only what they have room for, so it alone
//! shows how much is asked of them.

use super::average::Average;
use super::traffic::{Flow, Rates};
use crate::input::{Gateway, GatewayLoad, Look, Verdicts};

/// In seconds.
const LASTING: f64 = 5.0;
const MEMORY: f64 = 120.0;
const FEWEST_COMPLETIONS: f64 = 20.0;
/// Where the pods end more than this many requests for each of the gateway's, many go past it.
const MOST_FOR_EACH: f64 = 1.25;

/// What the gateway's pods say together.
#[derive(Clone, Default)]
pub struct Held {
    pub requests: f64,
    /// The seconds since it last held none.
    pub lasting: f64,
    /// As in `Gateway`.
    pub concurrency: Option<f64>,
    pub stands_in: bool,
    /// From when no pod serves until the requests of that time have been passed on.
    pub is_waking: bool,
    /// Since the last look. `None` unless it judges the requests, and they come through it.
    pub verdicts: Option<Verdicts>,
}

#[derive(Default)]
pub struct HeldWatch {
    held: Held,
    records: Vec<Record>,
    /// Requests that end each second, as the pods and as the gateway count them. An engine leaves
    /// out such as those to /tokenize.
    ended_at_pods: Average,
    ended_at_gateway: Average,
}

/// One gateway pod's last sample, and its requests a second before that.
#[derive(Default)]
struct Record {
    id: u64,
    time: f64,
    counts: Counts,
    verdicts: Option<Verdicts>,
    rates: Counts,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    arrived: f64,
    forwarded: f64,
    completed: f64,
}

impl HeldWatch {
    /// Adds the gateway's part to the pods' flow.
    pub fn look(&mut self, look: &Look<'_>, flow: &mut Flow) -> &Held {
        let Some(gateway) = &look.gateway else {
            *self = Self::default();
            return &self.held;
        };
        let requests = gateway.pods.iter().map(|pod| pod.held).sum();
        let is_judging = gateway.pods.iter().any(|pod| pod.verdicts.is_some());
        let Held { lasting, is_waking, requests: before, .. } = self.held;
        self.held = Held {
            requests,
            lasting: if requests > 0.0 { lasting + look.seconds() } else { 0.0 },
            concurrency: gateway.concurrency.filter(|_| gateway.is_in_path),
            stands_in: gateway.stands_in,
            is_waking: look.census.serving == 0 || (is_waking && before > 0.0),
            verdicts: (is_judging && gateway.is_in_path).then(Verdicts::default),
        };
        // What an unheard pod judges meanwhile counts once it is heard again.
        self.records.retain_mut(|record| {
            let is_heard = gateway.pods.iter().any(|pod| pod.id == record.id);
            record.rates = if is_heard { record.rates } else { Counts::default() };
            is_heard || !gateway.is_all_heard
        });
        gateway.pods.iter().for_each(|pod| self.add_sample(pod));

        flow.waiting += requests;
        if let Some(rates) = &mut flow.rates {
            rates.arrivals = self.arrivals(gateway, *rates, look.seconds());
        }
        &self.held
    }

    fn add_sample(&mut self, pod: &GatewayLoad) {
        let GatewayLoad { id, time, arrived, forwarded, completed, verdicts, .. } = *pod;
        let counts = Counts { arrived, forwarded, completed };
        let mut new = Record { id, time, counts, verdicts, rates: Counts::default() };
        let Some(old) = self.records.iter_mut().find(|record| record.id == id) else {
            return self.records.push(new);
        };
        if time == old.time {
            return;
        }
        // A counter that has fallen is of a new process.
        if time > old.time && arrived >= old.counts.arrived {
            let rate = |count: fn(&Counts) -> f64| {
                (count(&counts) - count(&old.counts)).max(0.0) / (time - old.time)
            };
            new.rates = Counts {
                arrived: rate(|it| it.arrived),
                forwarded: rate(|it| it.forwarded),
                completed: rate(|it| it.completed),
            };
            if let (Some(sum), Some(old), Some(new)) =
                (&mut self.held.verdicts, old.verdicts, verdicts)
            {
                sum.add_rise(&old, &new);
            }
        }
        *old = new;
    }

    /// Clients that give up are counted too, as they are nowhere else.
    fn arrivals(&mut self, gateway: &Gateway<'_>, at_pods: Rates, seconds: f64) -> f64 {
        let sum =
            |rate: fn(&Counts) -> f64| self.records.iter().map(|it| rate(&it.rates)).sum::<f64>();
        let arrived = sum(|it| it.arrived);
        let kept_back = (arrived - sum(|it| it.forwarded)).max(0.0);
        let ended_at_gateway = self.ended_at_gateway.add(sum(|it| it.completed), seconds, MEMORY);
        let ended_at_pods = self.ended_at_pods.add(at_pods.completions, seconds, MEMORY);

        let is_known =
            ended_at_pods.max(ended_at_gateway) * self.ended_at_pods.weight() >= FEWEST_COMPLETIONS;
        let for_each = if is_known { ended_at_pods / ended_at_gateway } else { 1.0 };
        let sees_all = gateway.is_all_heard && gateway.is_in_path && for_each <= MOST_FOR_EACH;
        if sees_all { arrived * for_each } else { at_pods.arrivals + kept_back }
    }
}

impl Held {
    /// A queue that is no chance.
    pub fn is_lasting(&self) -> bool {
        self.lasting >= LASTING
    }
}
