//! The last step: what holds whatever the estimates say (safety rules 1 and 2).

use crate::decision::{Basis, Decision, Step};
use crate::estimate::Estimates;
use crate::hold::{self, Hold, Sighting};
use crate::input::{Census, Look, Settings};
use crate::size::Need;

/// Pods that are this full may be hiding demand, as a GPU that reads 100 does.
const FULL: f64 = 0.9;

#[derive(Default)]
pub struct Guard {
    hold: Hold,
}

/// The counts of replicas that suit the load as it is now.
#[derive(Clone, Copy)]
struct Suitable {
    least: u32,
    most: u32,
}

impl Guard {
    /// `need` is `None` where too few pods are read to tell.
    pub fn decide(
        &mut self,
        look: &Look<'_>,
        settings: &Settings,
        need: Option<Need>,
        estimates: &Estimates<'_>,
    ) -> Decision {
        let suitable = suitable(look, need.as_ref());
        let doubt = doubt(look, need.as_ref());
        let Estimates { cold_start, is_disturbed, .. } = *estimates;
        let hold = hold::seconds(cold_start);

        // The replicas that make up for failed pods are not held once those are back.
        let of_use = need.map_or(0, |need| with_hung_pods_share(need.most, look));
        let sighting = Sighting { of_use, is_in_doubt: doubt.is_some(), is_disturbed };
        let is_queueing = need.is_some_and(|need| need.is_queueing);
        let kept = match self.hold.look(look, &sighting, hold) {
            Some(held) if !is_queueing => with_replacements(held.into(), look).min(look.replicas),
            _ => look.replicas,
        };

        let wanted = suitable.least.max(kept);
        let Settings { min_replicas, max_replicas, .. } = *settings;
        let replicas = wanted.min(max_replicas).max(min_replicas);
        let rests_at_minimum = replicas == min_replicas
            && suitable.most <= min_replicas
            && look.replicas <= min_replicas
            && doubt != Some(Step::Blind);
        let step = if wanted > max_replicas {
            Step::AtMaximum { wanted }
        } else if rests_at_minimum {
            Step::AtMinimum
        } else if replicas > look.replicas {
            Step::Up
        } else if replicas < look.replicas {
            Step::Down
        } else if let Some(doubt) = doubt {
            doubt
        } else if need.is_some_and(|need| need.is_queueing && need.least > replicas.into()) {
            Step::Draining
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
            failed: look.census.failed,
            cold_start,
            awaits_second_sample: need.is_some_and(|need| need.awaits_second_sample),
            timeliness: estimates.timeliness,
            is_waking: estimates.held.is_waking,
        }
    }
}

/// Why the load may be more than it looks. In doubt, every replica stays.
fn doubt(look: &Look<'_>, need: Option<&Need>) -> Option<Step> {
    let serving = look.census.serving;
    match need {
        _ if look.is_incomplete => Some(Step::Unseen),
        None => Some(Step::Blind),
        Some(_) if look.gateway.is_some_and(|gateway| !gateway.is_all_heard) => Some(Step::Blind),
        Some(_) if look.census.unread() > 0 => Some(Step::Blind),
        Some(need) if serving < look.pods_due && need.most > FULL * f64::from(serving) => {
            Some(Step::ShortOfPods)
        }
        Some(_) => None,
    }
}

fn suitable(look: &Look<'_>, need: Option<&Need>) -> Suitable {
    let Some(need) = need else { return Suitable { least: 0, most: look.replicas } };
    let least = need.least.min(need.most_of_use);
    Suitable {
        // Where pods are unseen, some that it takes for failed may be gone, and replaced already.
        least: if look.is_incomplete {
            least.ceil() as u32
        } else {
            with_replacements(least, look)
        },
        most: with_replacements(with_hung_pods_share(need.most, look).into(), look),
    }
}

/// A hung pod may take as many requests as any other, and no reading shows them.
fn with_hung_pods_share(need: f64, look: &Look<'_>) -> u32 {
    let Census { serving, hung, .. } = look.census;
    (need * (1.0 + f64::from(hung) / f64::from(serving.max(1)))).ceil() as u32
}

/// A pod that has failed is made up for, but only up to double the need, and only where the new
/// pod can be expected to work.
fn with_replacements(need: f64, look: &Look<'_>) -> u32 {
    let Census { failed, failed_untried, hung, .. } = look.census;
    let whole = need.ceil() as u32;
    // A rollout takes a quarter of the replicas away, by default, and each further replica would
    // fail too. So 9 that are needed take 12.
    let for_rollout = failed_untried.min(whole / 3);
    // An ordered workload waits for its failed pod. Only a hung one is still Ready.
    let replaced = if look.is_ordered { hung } else { failed - failed_untried + for_rollout };
    whole.saturating_add(replaced.min(whole))
}
