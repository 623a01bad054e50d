//! The bill for a day on nodes of 8 GPUs: an HPA behind fewest-requests routing, and then each of
//! gpuscale's parts in turn.

use std::f64::consts::TAU;

use gpuscale_replay::setup::Setup;
use gpuscale_replay::{PolicyName, Run};
use gpuscale_sim::front::Routing;
use gpuscale_sim::kubernetes::nodes::{NodeGroup, Removal};

use crate::{Arguments, Workload};

const DAY: f64 = 86_400.0;
/// The users at night, as a part of those at the peak.
const NIGHT: f64 = 0.25;

/// It begins at the trough.
fn share_of_users(second: f64) -> f64 {
    NIGHT + (1.0 - NIGHT) * (1.0 - (TAU * second / DAY).cos()) / 2.0
}

pub fn print(workload: &Workload, arguments: &Arguments) {
    let peak = workload.rate_of_pod * f64::from(arguments.pods);
    let trace = workload.traffic.trace(peak, DAY, arguments.seeds[0], share_of_users);
    println!(
        "{}: {} requests, {peak:.1} a second at the peak",
        workload.name,
        trace.requests.len()
    );
    let on_nodes = |removal| {
        let run = |policy: PolicyName, routing| {
            let nodes = Some(NodeGroup { gpus: 8, start: 360_000, removal });
            let setup =
                Setup { nodes, max_replicas: 4 * arguments.pods, ..arguments.setup(routing) };
            (routing, policy.run(&trace, &setup, &|| ()))
        };
        let mut runs = Vec::new();
        if !arguments.skip_hpa {
            runs.push(run(PolicyName::HpaRequests, Routing::LeastRequests));
        }
        runs.push(run(PolicyName::Gpuscale, Routing::LeastRequests));
        runs.push(run(PolicyName::Gpuscale, Routing::Prefix));
        (removal, runs)
    };
    let all = std::thread::scope(|scope| {
        [Removal::Empty, Removal::Evict]
            .map(|it| scope.spawn(move || on_nodes(it)))
            .map(|it| it.join())
    });
    for (removal, runs) in all.into_iter().flatten() {
        let billed = |run: &Run| run.outcome.billed_gpu_hours.unwrap_or(f64::NAN);
        for (routing, run @ Run { policy, setting, outcome, .. }) in &runs {
            println!(
                "  {removal:?}, {policy}, {routing}: {:.0} billed ({:.3}), {:.0} in pods, {:.2}% late, {:.0}% cached. {setting}",
                billed(run),
                billed(run) / billed(&runs[0].1),
                outcome.gpu_hours,
                outcome.late_percent,
                outcome.cached_percent.unwrap_or(0.0),
            );
        }
    }
}
