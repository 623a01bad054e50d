//! Spare GPUs go to whoever waits, within one namespace. Each controller says what it wants and what it
//! can do without, and is told what to give up. It does that by a plan, like any other removal.
//!
//! Nothing is promised: who gives what is worked out anew, from the newest stakes. Times are seconds.

mod round;
mod stake;

use std::collections::BTreeMap;

use gpuscale_core::cluster::Site;
use gpuscale_fleet::tuning;

use self::round::{Departure, Past};
pub use self::stake::{Gift, Stake, Trade};

/// Between two rounds. Each controller asks once a second.
const SHORTEST_PAUSE: f64 = 0.5;

#[derive(Default)]
pub struct Exchange {
    /// By the GpuAutoscaler's name, each with its time.
    stakes: BTreeMap<String, (f64, Stake)>,
    /// By giver and taker: when that last happened.
    given: BTreeMap<(String, String), f64>,
    /// By taker: the givers that it has yet to hear of.
    news: BTreeMap<String, Vec<String>>,
    /// By node.
    departures: BTreeMap<String, Departure>,
    /// By giver, as of the last round.
    gifts: BTreeMap<String, Gift>,
    /// Those whose pods then waited.
    waiting: Vec<String>,
    last_round: Option<f64>,
}

impl Exchange {
    /// Before a step.
    pub fn trade(&mut self, now: f64, name: &str, site: impl Fn(&str) -> Site) -> Trade {
        if self.last_round.is_none_or(|time| now - time >= SHORTEST_PAUSE) {
            self.last_round = Some(now);
            self.forget_the_old(now);
            let waiting = self.stakes.iter().filter(|(_, (_, stake))| !stake.waiting.is_empty());
            self.waiting = waiting.map(|(name, _)| name.clone()).collect();
            let stakes = self.stakes.iter().map(|(name, (_, stake))| (name.as_str(), stake));
            let past = Past {
                now,
                given: &self.given,
                departures: &mut self.departures,
                gifts: &self.gifts,
            };
            self.gifts = round::settle(stakes.collect(), past, &site);
        }
        Trade {
            gift: self.gifts.get(name).cloned(),
            is_contested: self.waiting.iter().any(|other| other != name),
            givers: self.news.remove(name).unwrap_or_default(),
        }
    }

    /// After it.
    pub fn post(&mut self, now: f64, name: &str, mut stake: Stake) {
        let Gift { takers, nodes, .. } = stake.has_given.take().unwrap_or_default();
        let departure = Departure { began: now, last_seen: now };
        self.departures.extend(nodes.into_iter().map(|node| (node, departure)));
        for taker in takers {
            self.gifts.remove(name);
            self.news.entry(taker.clone()).or_default().push(name.to_owned());
            self.given.insert((name.to_owned(), taker), now);
        }
        if stake.waiting.is_empty() && stake.spare == 0 && stake.idle.is_none() {
            self.stakes.remove(name);
        } else {
            self.stakes.insert(name.to_owned(), (now, stake));
        }
    }

    fn forget_the_old(&mut self, now: f64) {
        self.stakes.retain(|_, (time, _)| now - *time <= tuning().moment);
        self.departures.retain(|_, it| now - it.last_seen <= tuning().settling);
        self.given.retain(|_, time| now - *time <= tuning().slow_start);
        self.news.retain(|name, _| self.given.keys().any(|(_, taker)| taker == name));
    }
}
