//! The order that is kept on the pods of a Deployment that an HPA scales.

use gpuscale_api::autoscaler::Mode;
use gpuscale_control::HpaRanker;
use gpuscale_core::cluster::{Autoscaler, Question};
use gpuscale_sim::SECOND;

use super::ranking::{add_tenant, on_nodes};
use super::*;

const HPA: &str = "HorizontalPodAutoscaler/llm";

struct Ranked {
    stage: Stage,
    ranker: HpaRanker,
}

impl Ranked {
    fn new(mut stage: Stage, metric: &str) -> Self {
        stage.spec().mode = Mode::Recommend;
        let mut it = Self { stage, ranker: HpaRanker::default() };
        it.ask_for(metric);
        it
    }

    fn ask_for(&mut self, metric: &str) {
        let question = Question { metric: metric.into(), ..Question::default() };
        let hpa = Autoscaler::hpa(self.stage.workload().reference(), vec![question]);
        self.stage.cluster().set_autoscaler("n", HPA, Some(hpa));
    }

    /// Gives the writes.
    fn run(&mut self, seconds: u32) -> usize {
        let round = |_| {
            self.stage.run(2);
            let now = self.stage.world.now;
            let seconds = (now / SECOND) as f64;
            let view = self.stage.leader.server.view(now);
            let (targets, mut changes) = self.ranker.look(seconds, view, "n");
            changes.extend(targets.into_iter().flat_map(|it| self.ranker.rank(seconds, it)));
            for change in &changes {
                self.stage.edit_pod(&change.pod, |pod| pod.deletion_cost = change.cost);
            }
            changes.len()
        };
        (0..seconds / 2).map(round).sum()
    }

    /// The pods' nodes, in the order in which their ReplicaSet would remove them.
    fn order(&mut self) -> String {
        let mut pods = Vec::from_iter(self.stage.workload().pods.iter().map(|pod| &pod.object));
        pods.sort_by_key(|pod| pod.deletion_cost.unwrap_or(0));
        pods.iter().map(|pod| pod.node.as_str()).collect()
    }

    fn cost(&mut self, pod: &str) -> Option<i32> {
        self.stage.pod(pod).object.deletion_cost
    }
}

#[test]
fn the_order_is_written_once_and_then_only_the_pods_that_move() {
    let mut it = Ranked::new(on_nodes("aaaabbbcc", &[1.0; 9]), "gpu_utilization");
    assert_eq!((it.run(600), it.order().as_str()), (9, "ccbbaaaab"));
    add_tenant(&mut it.stage, "c", 2);
    assert!(it.run(600) <= 4);
    assert_eq!(it.order(), "bbbaaacac");
}

#[test]
fn anothers_cost_stays_and_keeps_its_meaning() {
    for (cost, order) in [(100, "bbaaac"), (-100, "cbaaab")] {
        let mut it = Ranked::new(on_nodes("aaabbc", &[1.0; 6]), "requests_in_flight_sum");
        it.run(10);
        it.stage.edit_pod("p5", |pod| pod.deletion_cost = Some(cost));
        it.run(10);
        assert_eq!((it.cost("p5"), it.order().as_str()), (Some(cost), order));
    }
}

#[test]
fn where_another_has_put_pods_first_and_last_it_takes_its_own_costs_off() {
    let mut it = Ranked::new(on_nodes("aab", &[1.0; 3]), "gpu_utilization");
    it.run(10);
    it.stage.edit_pod("p0", |pod| pod.deletion_cost = Some(-1));
    it.stage.edit_pod("p1", |pod| pod.deletion_cost = Some(1));
    it.run(10);
    assert_eq!(["p0", "p1", "p2"].map(|pod| it.cost(pod)), [Some(-1), Some(1), None]);
}

#[test]
fn an_hpa_on_another_adapters_metric_gets_no_costs_and_one_that_moves_to_it_keeps_none() {
    assert_eq!(Ranked::new(on_nodes("aab", &[1.0; 3]), "sqs_length").run(60), 0);
    let mut it = Ranked::new(on_nodes("aab", &[1.0; 3]), "gpu_utilization");
    assert_eq!(it.run(60), 3);
    it.ask_for("sqs_length");
    assert_eq!((it.run(60), it.cost("p0")), (3, None));
}

#[test]
fn a_pod_with_requests_and_no_pre_stop_goes_after_the_idle_ones() {
    for (has_pre_stop, first) in [(true, 'c'), (false, 'b')] {
        let mut it = Ranked::new(on_nodes("aaabbc", &[0.0; 6]), "requests_in_flight");
        let pods = &mut it.stage.workload().pods;
        pods.iter_mut().for_each(|pod| pod.edit(|it| it.has_pre_stop = has_pre_stop));
        it.run(60);
        it.stage.engine("p5").running = 3.0;
        it.run(30);
        assert_eq!(it.order().chars().next(), Some(first));
    }
}

#[test]
fn a_new_pod_gets_its_load_though_the_others_must_keep_theirs() {
    let mut it = Ranked::new(on_nodes("aaabbb", &[2.0; 6]), "requests_in_flight");
    it.stage.workload().pods.iter_mut().for_each(|pod| pod.edit(|it| it.has_pre_stop = false));
    it.run(60);
    ["p0", "p1", "p2"].into_iter().for_each(|pod| it.stage.engine(pod).running = 9.0);
    assert!(it.run(30) > 0);
    it.stage.create_pod("new");
    it.stage.edit_pod("new", |pod| pod.has_pre_stop = false);
    it.stage.make_ready("new", Engine::running(0.0));
    it.run(60);
    assert!(it.order().starts_with('x'), "{}", it.order());
}

#[test]
fn loads_that_never_rest_cost_under_one_write_a_second_for_a_thousand_pods() {
    let mut it = Ranked::new(on_nodes(&"abcde".repeat(8), &[0.0; 40]), "requests_in_flight");
    it.stage.workload().pods.iter_mut().for_each(|pod| pod.edit(|it| it.has_pre_stop = false));
    assert_eq!(it.run(10), 40);
    let mut random = fastrand::Rng::with_seed(1);
    let round = |_| {
        it.stage.engines.values_mut().for_each(|engine| engine.running = random.u8(..9).into());
        it.run(10)
    };
    let writes: usize = (0..720).map(round).sum();
    assert!((40..7200 * 40 / 1000).contains(&writes), "{writes}");
}
