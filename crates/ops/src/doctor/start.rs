//! Where the time of a pod's start goes, and how to shorten the longest part.

use gpuscale_api::autoscaler::StartPhases;

use super::check::{Check, Link};
use super::findings::Findings;

/// A shorter phase is not worth anyone's work.
const WORTH_SHORTENING: u32 = 30;

struct Phase {
    what: &'static str,
    seconds: fn(&StartPhases) -> u32,
    remedy: &'static str,
}

const PHASES: [Phase; 5] = [
    Phase {
        what: "for the machine",
        seconds: |it| it.machine_seconds,
        remedy: "Have the node autoscaler remove empty nodes later, or keep spare room with pause \
                 pods of a low priority.",
    },
    Phase {
        what: "until it had its node",
        seconds: |it| it.placement_seconds,
        remedy: "On a new node, that is mostly the driver: use a node image that has it. Otherwise \
                 the pod has waited for another's GPU.",
    },
    Phase {
        what: "for the image",
        seconds: |it| it.image_seconds,
        remedy: "Pull the image ahead with a DaemonSet, put it in the node's image, or turn on \
                 image streaming.",
    },
    Phase {
        what: "in init containers",
        seconds: |it| it.init_seconds,
        remedy: "If they download the model, keep it on a volume that outlasts the pod.",
    },
    Phase {
        what: "until it was Ready",
        seconds: |it| it.load_seconds,
        remedy: "That is the engine's own loading. Keep the weights and its compile cache on a \
                 volume, and probe its readiness every few seconds.",
    },
];

pub fn check(findings: &Findings<'_>) -> Vec<Check> {
    let starts = findings.autoscaler.own().and_then(|own| own.status.as_ref()?.starts);
    let starts = starts.unwrap_or_default();
    let kinds = [("a free GPU", starts.on_free_gpu), ("a new node", starts.on_new_node)];
    kinds.into_iter().filter_map(|(kind, phases)| Some(describe(kind, &phases?))).collect()
}

fn describe(kind: &str, phases: &StartPhases) -> Check {
    let took = Vec::from_iter(PHASES.iter().map(|phase| ((phase.seconds)(phases), phase)));
    let total: u64 = took.iter().map(|(seconds, _)| u64::from(*seconds)).sum();
    let parts = took.iter().filter(|(seconds, _)| *seconds > 0);
    let parts = parts.map(|(seconds, phase)| format!(", {seconds} s {}", phase.what));
    let message = format!("on {kind} it took {total} s{}", String::from_iter(parts));
    let longest = took.iter().max_by_key(|(seconds, _)| seconds);
    let advice =
        longest.filter(|(seconds, _)| *seconds >= WORTH_SHORTENING).map(|(seconds, it)| {
            format!("The {seconds} s {} are the most worth shortening.\n{}", it.what, it.remedy)
        });
    Check { fix: advice.unwrap_or_default(), ..Check::ok(Link::Start, message) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_phase_gets_the_advice_unless_it_is_short() {
        let phases = StartPhases { image_seconds: 101, load_seconds: 62, ..Default::default() };
        let Check { message, fix, .. } = describe("a free GPU", &phases);
        assert_eq!(
            message,
            "on a free GPU it took 163 s, 101 s for the image, 62 s until it was Ready"
        );
        assert!(fix.starts_with("The 101 s for the image") && fix.contains("Pull"), "{fix}");
        let quick = StartPhases { load_seconds: 29, ..Default::default() };
        assert_eq!(describe("a free GPU", &quick).fix, "");
    }
}
