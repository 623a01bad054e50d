//! The last step: what holds whatever the estimates say.

use std::collections::VecDeque;

use crate::decision::{Basis, Decision, Step};
use crate::input::{Look, Settings};
use crate::size::Need;

/// A replica goes only after it has been spare for this many cold starts, since getting it back
/// would cost one.
const HOLD_IN_COLD_STARTS: f64 = 2.5;
const SHORTEST_HOLD: f64 = 60.0;
/// After a longer time between two looks, what the load was in between is not known.
const LONGEST_GAP: f64 = 10.0;

pub struct Guard {
    settings: Settings,
    worth_keeping: Peaks,
}

/// The counts of replicas that suit the load as it is now.
#[derive(Clone, Copy)]
struct Suitable {
    least: u32,
    most: u32,
}

impl Guard {
    pub fn new(settings: Settings) -> Self {
        Self { settings, worth_keeping: Peaks::default() }
    }

    /// `need` is `None` where too few pods are read to tell.
    pub fn decide(&mut self, look: &Look<'_>, need: Option<Need>, cold_start: f64) -> Decision {
        let suitable = suitable(look, need.as_ref());
        let is_blind = need.is_none() || look.census.unread() > 0;
        let hold = (HOLD_IN_COLD_STARTS * cold_start).max(SHORTEST_HOLD);

        let kept = self.replicas_to_keep(look, suitable, is_blind, hold);
        let wanted = suitable.least.max(kept);
        let Settings { min_replicas, max_replicas, .. } = self.settings;
        let replicas = wanted.min(max_replicas).max(min_replicas);

        let rests_at_minimum = replicas == min_replicas
            && suitable.most <= min_replicas
            && look.replicas <= min_replicas
            && !is_blind;
        let step = if wanted > max_replicas {
            Step::AtMaximum { wanted }
        } else if rests_at_minimum {
            Step::AtMinimum
        } else if replicas > look.replicas {
            Step::Up
        } else if replicas < look.replicas {
            Step::Down
        } else if is_blind {
            Step::Blind
        } else if suitable.most < look.replicas {
            Step::Holding { seconds: hold }
        } else {
            Step::Enough
        };
        Decision {
            replicas,
            step,
            basis: need.map_or(Basis::Nothing, |need| need.basis),
            serving: look.census.serving,
            unread: look.census.unread(),
            crashing: look.census.crashing,
        }
    }

    /// The present replicas that were of use at some time in the last `hold` seconds. In doubt, all
    /// of them were.
    fn replicas_to_keep(
        &mut self,
        look: &Look<'_>,
        suitable: Suitable,
        is_blind: bool,
        hold: f64,
    ) -> u32 {
        let follows_gap = look.elapsed.is_none_or(|elapsed| elapsed > LONGEST_GAP);
        let of_use =
            if is_blind || follows_gap { suitable.most.max(look.replicas) } else { suitable.most };
        self.worth_keeping.add(look.now, of_use, hold).min(look.replicas)
    }
}

fn suitable(look: &Look<'_>, need: Option<&Need>) -> Suitable {
    match need {
        Some(need) => Suitable {
            least: with_replacements(need.least, look.census.crashing),
            most: with_replacements(need.most, look.census.crashing),
        },
        None => Suitable { least: 0, most: look.replicas },
    }
}

/// A crashing pod is made up for, but only up to double the need: a bad image must not take the
/// workload to its maximum.
fn with_replacements(need: f64, crashing: u32) -> u32 {
    let whole = need.ceil() as u32;
    whole.saturating_add(crashing.min(whole))
}

/// The highest count in a trailing window. It keeps only the counts that can still be the highest,
/// so they fall from first to last.
#[derive(Default)]
struct Peaks(VecDeque<Peak>);

struct Peak {
    time: f64,
    count: u32,
}

impl Peaks {
    /// Gives the highest count of the last `window` seconds, this one included.
    fn add(&mut self, now: f64, count: u32, window: f64) -> u32 {
        while self.0.pop_back_if(|peak| peak.count <= count).is_some() {}
        while self.0.pop_front_if(|peak| now - peak.time > window).is_some() {}
        self.0.push_back(Peak { time: now, count });
        self.0.front().map_or(count, |peak| peak.count)
    }
}
