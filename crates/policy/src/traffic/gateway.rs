//! The requests at a gateway. Behind one the pods see only what they have room for, so it alone
//! shows how much is asked of them.

use std::collections::BTreeMap;

use gpuscale_core::parse::{Batch, GatewayPage, Verdicts};
use gpuscale_core::sample::seconds;
use gpuscale_core::store::Heard;
use gpuscale_fleet::rates::Average;
use gpuscale_fleet::tuning;

use super::{Flow, Rates};
use crate::input::{Gateway, Workload};

/// What the gateway's pods say together.
#[derive(Clone, Copy, Default)]
pub struct Held {
    pub requests: f64,
    /// Those that it refuses each second, or whose clients give up.
    pub dropped: f64,
    /// The seconds since it last held none.
    pub lasting: f64,
    /// From when no pod serves until the requests of that time have been passed on.
    pub is_waking: bool,
    /// The new ones. `None` unless it judges the requests, and they come through it.
    pub verdicts: Option<Verdicts>,
    /// Whether most of what the prompts lately held was in their pods' caches.
    pub is_warm: bool,
    /// Under an objective. `requests` is then without those that are held.
    pub batch: Batch,
    /// While there are batch requests: the rates of the others.
    others: Option<Rates>,
}

impl Held {
    /// A queue that is no chance.
    pub fn is_lasting(&self) -> bool {
        self.lasting >= tuning().moment
    }

    /// The pods count batch requests like any other, though no objective is about them.
    pub fn without_batch(&self, flow: Flow) -> Flow {
        let running = (flow.running - self.batch.in_flight).max(0.0);
        Flow { running, rates: flow.rates.map(|all| self.others.unwrap_or(all)), ..flow }
    }
}

#[derive(Default)]
pub struct GatewayTraffic {
    has_objective: bool,
    held: Held,
    /// By the gateway pod's id.
    records: BTreeMap<u64, Record>,
    /// Requests that end each second, as the pods and as the gateway count them.
    ended_at_pods: Average,
    ended_at_gateway: Average,
    /// Bytes of prompts a second: those that were cached, less the others.
    warm_excess: Average,
}

/// One gateway pod's last page, and its requests a second before that.
struct Record {
    last: Heard,
    /// Those that it did not pass on, which include the ones whose clients gave up.
    kept_back: f64,
    dropped: f64,
    ended: f64,
    warm_excess: f64,
    arrived: f64,
    batch_arrived: f64,
    batch_ended: f64,
}

impl GatewayTraffic {
    pub fn new(has_objective: bool) -> Self {
        Self { has_objective, ..Self::default() }
    }

    /// Adds the gateway's part to the pods' flow.
    pub fn update(&mut self, workload: &Workload<'_>, flow: &mut Flow, seconds: f64) -> Held {
        let Some(gateway) = workload.gateway else {
            return std::mem::replace(self, Self::new(self.has_objective)).held;
        };
        let batch = if self.has_objective { gateway.batch() } else { Batch::default() };
        let requests = (gateway.held() - batch.held).max(0.0);
        let is_judging = gateway.is_in_path && gateway.pages().any(|page| page.verdicts.is_some());
        self.held = Held {
            requests,
            dropped: 0.0,
            lasting: if requests > 0.0 { self.held.lasting + seconds } else { 0.0 },
            is_waking: workload.pods.is_empty()
                || (self.held.is_waking && self.held.requests > 0.0),
            verdicts: Some(self.read(gateway)).filter(|_| is_judging),
            is_warm: self.warm_excess.value() > 0.0,
            batch,
            others: None,
        };
        let heard = gateway.pods.iter().filter(|pod| pod.heard.is_ok());
        let records = heard.filter_map(|pod| self.records.get(&pod.id));
        let kept_back: f64 = records.clone().map(|record| record.kept_back).sum();
        self.held.dropped = records.clone().map(|record| record.dropped).sum();
        self.warm_excess.add(
            records.clone().map(|it| it.warm_excess).sum(),
            seconds,
            tuning().recent,
        );
        if let Some(rates) = flow.rates {
            self.ended_at_gateway.add(
                records.clone().map(|it| it.ended).sum(),
                seconds,
                tuning().recent,
            );
            self.ended_at_pods.add(rates.completions, seconds, tuning().recent);
        }
        // An engine counts no such request as one to /tokenize, and spends no time on it.
        let is_known = self.ended_at_gateway.events() >= 2.0 * tuning().enough;
        let counted = self.ended_at_pods.value() / self.ended_at_gateway.value();
        let counted = if is_known { counted.min(1.0) } else { 1.0 };
        flow.waiting += requests * counted;
        flow.rates.iter_mut().for_each(|rates| rates.arrivals += kept_back * counted);
        let sum = |rate: fn(&Record) -> f64| records.clone().map(rate).sum::<f64>();
        let has_batch = batch.held + batch.in_flight + sum(|it| it.batch_ended) > 0.0;
        self.held.others = (self.has_objective && has_batch).then(|| Rates {
            arrivals: counted * sum(|it| it.arrived - it.batch_arrived).max(0.0),
            completions: counted * sum(|it| it.ended - it.batch_ended).max(0.0),
        });
        self.held
    }

    /// Gives the new verdicts. What an unheard pod judges meanwhile counts once it is heard again.
    fn read(&mut self, gateway: &Gateway) -> Verdicts {
        self.records.retain(|id, _| gateway.pods.iter().any(|pod| pod.id == *id));
        let mut verdicts = Verdicts::default();
        for pod in &gateway.pods {
            let Ok(new) = &pod.heard else { continue };
            let fresh = || Record {
                last: new.clone(),
                kept_back: 0.0,
                dropped: 0.0,
                ended: 0.0,
                warm_excess: 0.0,
                arrived: 0.0,
                batch_arrived: 0.0,
                batch_ended: 0.0,
            };
            let record = self.records.entry(pod.id).or_insert_with(fresh);
            if record.last.time == new.time {
                continue;
            }
            let old = std::mem::replace(record, fresh()).last;
            // A counter that has fallen is of a new process.
            if new.time > old.time && new.page.arrived >= old.page.arrived {
                let rate = |count: fn(&GatewayPage) -> f64| {
                    (count(&new.page) - count(&old.page)) / seconds(new.time - old.time)
                };
                record.kept_back = rate(|page| page.arrived - page.forwarded);
                record.dropped = rate(|page| page.arrived - page.forwarded - page.held).max(0.0);
                record.ended = rate(GatewayPage::ended).max(0.0);
                record.arrived = rate(|page| page.arrived);
                record.batch_arrived = rate(|page| page.batch.arrived);
                record.batch_ended = rate(|page| page.batch.completed);
                record.warm_excess = rate(|page| 2.0 * page.warmth.warm_bytes - page.warmth.bytes);
                if let Some((old, new)) = old.page.verdicts.zip(new.page.verdicts) {
                    verdicts.add_rise(&old, &new);
                }
            }
        }
        verdicts
    }
}
