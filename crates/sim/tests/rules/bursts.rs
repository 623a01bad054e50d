//! Bursts that are over before a pod could start. Times are seconds.

use gpuscale_api::autoscaler::{Bursts, Rhythm};
use gpuscale_sim::engine::{Model, Size};
use gpuscale_sim::fault::{Fault, Faults, Kind};
use gpuscale_sim::kubernetes::Lie;
use gpuscale_sim::record::Scaling;
use gpuscale_sim::{Outage, SECOND};

use super::site::Site;
use super::*;

const PERIOD: u32 = 900;
/// Requests a second, for 15 s. Beside the usual one a second, that takes about 12 pods.
const JOB: f64 = 8.0;

impl Site {
    /// After a pause that completes the gap.
    fn job_after(&mut self, gap: u32, rate: f64) {
        self.run(gap - 15);
        self.rate += rate;
        self.run(15);
        self.rate -= rate;
    }

    fn jobs(&mut self, count: u32, period: u32) {
        (0..count).for_each(|_| self.job_after(period, JOB));
    }

    fn bursts(&self) -> Bursts {
        self.status().bursts.clone().unwrap_or_default()
    }

    /// The percentage of requests that are late meanwhile, and the mean of the pods.
    fn score(&mut self, play: impl FnOnce(&mut Self)) -> (f64, f64) {
        let (requests, seconds) = (self.world.record.strains.len(), self.world.record.pods.len());
        play(self);
        let strains = &self.world.record.strains[requests..];
        let late = strains.iter().filter(|it| it.is_finite() && **it > 1.0).count();
        let pods = &self.world.record.pods[seconds..];
        let mean = f64::from(pods.iter().sum::<u32>()) / pods.len() as f64;
        (100.0 * late as f64 / strains.len() as f64, mean)
    }

    fn orders(&self) -> usize {
        let is_order = |it: &&Scaling| it.to > it.from + 2 && it.why.contains("a burst every");
        self.world.record.scalings.iter().filter(is_order).count()
    }
}

fn busy(routing: Routing) -> Site {
    let mut site = Site::from("2027-01-04T09:00:15Z", objective(), routing);
    site.rate = 1.0;
    site
}

/// Its last burst began at 11:00, and has just stopped arriving.
fn learned() -> Site {
    let mut site = busy(Routing::Gateway);
    site.jobs(8, PERIOD);
    site
}

#[test]
fn a_job_every_15_minutes_finds_its_pods_ready_and_they_go_in_between() {
    let mut site = learned();
    let (late, pods) = site.score(|site| site.jobs(8, PERIOD));
    assert!(late < 0.5 && pods < 5.0, "{late}% late on {pods} pods");
    assert!(site.world.record.cuts.is_empty());

    site.run(120);
    let expected = site.bursts().expected;
    let (text, pods) = expected[0].split_once(" and needs ").unwrap();
    assert_eq!((text, expected.len()), ("a burst every 15m; the next is due at 13:15 UTC", 1));
    assert!(("10 pods"..="14 pods").contains(&pods), "{pods}");
    let history = &site.status().history;
    assert!(
        history
            .iter()
            .any(|it| it.reason.contains("for a burst every 15m; the next is due at 13:00"))
    );
}

#[test]
fn routing_at_random_takes_more_pods_and_it_finds_that_out() {
    let mut site = busy(Routing::Random);
    site.jobs(12, PERIOD);
    let (late, _) = site.score(|site| site.jobs(24, PERIOD));
    assert!(late < 1.0, "{late}");
}

#[test]
fn a_new_leader_goes_on_from_the_status_whenever_it_takes_over() {
    for since_the_last in [400, PERIOD - 75, PERIOD - 20, PERIOD - 10] {
        let mut site = learned();
        let (late, pods) = site.score(|site| {
            for second in 0..PERIOD {
                site.rate = if second < PERIOD - 15 { 1.0 } else { 1.0 + JOB };
                if second == since_the_last {
                    site.leader.hand_over();
                }
                site.run(1);
            }
            site.rate = 1.0;
            site.jobs(5, PERIOD);
        });
        assert!(late < 0.5 && pods < 6.5, "{since_the_last}: {late}% late on {pods} pods");
        assert_eq!((site.bursts().rhythms.len(), site.bursts().strays.len()), (1, 0));
    }
}

#[test]
fn pages_that_are_read_every_15_s_are_enough_to_learn_a_job_and_to_forget_it() {
    for (spec, period, rate) in
        [(objective(), PERIOD, 1.0), (sleep::sleepy(objective()), 3600, 0.0)]
    {
        let mut site = Site::from("2027-01-04T09:00Z", spec, Routing::Gateway);
        (site.rate, site.read_every) = (rate, 15);
        site.jobs(8, period + 2);
        let (late, pods) = site.score(|site| site.jobs(6, period + 2));
        assert!(late < 1.0 && pods < 6.0, "{late}% late on {pods} pods: {:?}", site.bursts());
        site.run(9 * period);
        assert_eq!(site.bursts().expected, [""; 0]);
    }
}

#[test]
fn a_job_that_stops_is_waited_for_four_times() {
    let mut site = learned();
    site.jobs(4, PERIOD);
    let before = site.orders();
    site.run(12 * PERIOD);
    assert_eq!((site.orders() - before, site.bursts().expected), (4, vec![]));
}

#[test]
fn a_job_that_moves_or_is_back_from_a_pause_is_late_once() {
    for gap in [PERIOD + 300, PERIOD - 300, 20 * PERIOD + 300] {
        let mut site = learned();
        site.job_after(gap, JOB);
        site.run(200);
        let (late, _) = site.score(|site| {
            site.job_after(PERIOD - 200, JOB);
            site.jobs(3, PERIOD);
        });
        assert!(late < 0.5, "{gap}: {late}");
    }
}

#[test]
fn a_job_that_runs_half_as_often_gets_half_as_many_orders() {
    let mut site = learned();
    site.jobs(14, 2 * PERIOD);
    let before = site.orders();
    site.jobs(6, 2 * PERIOD);
    assert_eq!(site.orders() - before, 6, "{:?}", site.bursts().expected);
}

#[test]
fn one_run_that_is_ten_times_as_large_does_not_double_the_next_orders() {
    let mut site = learned();
    site.jobs(8, PERIOD);
    site.run(120);
    let before = site.bursts().rhythms[0].pods;
    site.job_after(PERIOD - 120, 10.0 * JOB);
    site.run(600);
    assert!(site.bursts().rhythms[0].pods < 1.2 * before);
}

#[test]
fn a_job_that_grows_or_shrinks_for_good_has_its_new_size_after_two_runs() {
    for (rate, pods) in [(JOB / 2.0, 5..=8), (1.7 * JOB, 16..=21)] {
        let mut site = learned();
        (0..2).for_each(|_| site.job_after(PERIOD, rate));
        site.run(PERIOD - 20);
        assert!(pods.contains(&site.ready()), "{}", site.ready());
    }
}

#[test]
fn after_a_rollout_to_smaller_pods_one_run_gives_the_new_size() {
    let mut site = learned();
    site.run(100);
    let template = &mut site.world.kubernetes.workload.template;
    (template.revision, template.model) = (2, Model::Slots(4));
    site.job_after(PERIOD - 100, JOB);
    site.run(120);
    assert!(site.bursts().rhythms[0].pods > 15.0, "{:?}", site.bursts());
}

#[test]
fn a_job_that_stops_is_forgotten_though_another_comes_at_its_time() {
    let mut site = learned();
    let hours = |site: &mut Site, count, rate| {
        for _ in 0..count {
            site.jobs(3, PERIOD);
            site.job_after(PERIOD, rate);
        }
    };
    // An hourly one has been learned apart, and has moved onto the other.
    site.run(120);
    let mut bursts = site.bursts();
    bursts.rhythms.push(Rhythm { period_seconds: 3600.0, ..bursts.rhythms[0].clone() });
    site.world.kubernetes.edit_autoscaler().status.as_mut().unwrap().bursts = Some(bursts);
    site.leader.hand_over();
    site.job_after(PERIOD - 120, JOB);
    site.jobs(2, PERIOD);
    site.job_after(PERIOD, 2.0 * JOB);
    hours(&mut site, 4, 2.0 * JOB);
    assert_eq!(site.bursts().expected.len(), 2);
    hours(&mut site, 5, JOB);
    assert_eq!(site.bursts().expected.len(), 1);
}

#[test]
fn runs_that_come_while_nothing_is_read_do_not_end_it() {
    let mut site = learned();
    site.run(120);
    site.world.outages.0.extend([Outage::Pages, Outage::GatewayPage(0)]);
    site.job_after(PERIOD - 120, JOB);
    site.jobs(5, PERIOD);
    site.run(300);
    site.world.outages.0.clear();
    site.run(60);
    assert!(site.bursts().expected[0].contains("due at 12:45"), "{:?}", site.bursts());
}

#[test]
fn a_burst_whose_answers_all_end_at_once_is_counted_in_full() {
    let mut site = busy(Routing::LeastRequests);
    site.edit_spec(|spec| spec.min_replicas = 20);
    site.run(300);
    site.rate = 0.0;
    site.run(600);
    (0..160).for_each(|_| site.world.send(site.world.now, Size::lasting(5.0)));
    site.run(120);
    assert!((140.0..180.0).contains(&site.bursts().strays[0].requests), "{:?}", site.bursts());
}

#[test]
fn two_surges_that_are_hours_apart_get_a_floor_for_80_minutes_at_most() {
    let mut site = busy(Routing::Gateway);
    site.job_after(PERIOD, 3.0 * JOB);
    site.job_after(9000, 3.0 * JOB);
    site.run(90 * 60);
    assert!(site.ready() <= 4, "{}", site.ready());
}

#[test]
fn a_rise_that_begins_like_a_run_and_lasts_is_answered() {
    let mut site = learned();
    site.run(PERIOD - 15);
    site.rate = 13.0;
    site.run(90);
    assert!(site.world.kubernetes.workload.replicas >= 17);
    site.run(2400);
    assert!(site.ready() >= 17 && site.bursts().strays.is_empty());
}

#[test]
fn bursts_at_no_set_times_get_a_floor_until_they_stop() {
    let mut site = busy(Routing::Gateway);
    let strays =
        |site: &mut Site, gaps: &[u32]| gaps.iter().for_each(|it| site.job_after(*it, JOB));
    strays(&mut site, &[700, 410, 1230, 560, 880]);
    let (late, _) = site.score(|site| strays(site, &[1010, 340, 650, 1500]));
    assert!(late < 1.0, "{late}");
    assert!(site.bursts().expected[0].starts_with("bursts at no set times; it keeps 1"));
    site.run(3 * 3600);
    assert!(site.ready() <= 4 && site.bursts().expected.is_empty());
}

#[test]
fn one_surge_leaves_no_floor_and_no_order() {
    let mut site = busy(Routing::Gateway);
    site.job_after(PERIOD, 3.0 * JOB);
    site.run(1500);
    let (_, pods) = site.score(|site| site.run(2 * 3600));
    assert!(pods < 4.0 && site.orders() == 0, "{pods}");
}

#[test]
fn a_sleeping_workload_wakes_ahead_of_an_hourly_job_however_small() {
    for rate in [0.5, JOB] {
        let mut site =
            Site::from("2027-01-04T09:00Z", sleep::sleepy(objective()), Routing::Gateway);
        (0..2).for_each(|_| site.job_after(3600, rate));
        site.run(1800);
        site.leader.hand_over();
        let (late, pods) = site.score(|site| {
            site.job_after(1800, rate);
            (0..5).for_each(|_| site.job_after(3600, rate));
        });
        assert!(late < 1.0 && pods < 0.1 + 0.12 * rate, "{late}% late on {pods} pods");
        let history = &site.status().history;
        assert!(history.iter().any(|it| it.reason.contains(": a burst every 1h; the next is due")));
    }
}

/// Safety rule 2.
#[test]
fn a_fault_or_a_gap_is_no_burst_though_it_comes_every_15_minutes() {
    for (kind, seconds) in [
        (Kind::Outage(Outage::Pages), 8),
        (Kind::Outage(Outage::Pages), 100),
        (Kind::Outage(Outage::Leader), 40),
        (Kind::Outage(Outage::GatewayPage(0)), 40),
        (Kind::Outage(Outage::ServersLink), 60),
        (Kind::BusiestPagesStall, 60),
        (Kind::Lie(Lie::Waiting(1000.0)), 1),
        (Kind::Lie(Lie::Waiting(1000.0)), 8),
        (Kind::Lie(Lie::Running(60.0)), 5),
        (Kind::Lie(Lie::Counters(0.0)), 5),
        (Kind::Lie(Lie::Counters(1e7)), 5),
        (Kind::PodsLost, 100),
        (Kind::Restart, 1),
        (Kind::Hang, 100),
        (Kind::ReadinessFlap, 10),
        (Kind::Rollout, 1),
    ] {
        for routing in [Routing::Gateway, Routing::Random] {
            let mut site = busy(routing);
            site.rate = 2.0;
            let at = |count| Fault {
                kind,
                during: count * PERIOD..count * PERIOD + seconds,
                share: 0.7,
            };
            let all = [1, 2, 3, 4].map(at);
            let mut faults = Faults::new(&all, site.world.kubernetes.workload.template, 1);
            while site.world.now < 5 * u64::from(PERIOD) * SECOND {
                faults.apply(&mut site.world);
                site.run(1);
            }
            assert!(site.status().bursts.is_none(), "{kind:?} for {seconds} s, {routing}");
        }
    }
}

#[test]
fn its_memory_is_bounded_and_a_status_that_was_edited_to_anything_does_no_harm() {
    let mut site = learned();
    site.run(120);
    let mut bursts = site.bursts();
    let good = bursts.rhythms[0].clone();
    for figure in [0.0, -1.0, 1e300] {
        bursts.rhythms.insert(0, Rhythm { period_seconds: figure, ..good.clone() });
        bursts.rhythms.insert(
            0,
            Rhythm { last: "9000-01-01T00:00:00Z".into(), pods: figure, ..good.clone() },
        );
    }
    let stray = |minute| json!({"time": format!("2027-01-04T08:{:02}:00Z", minute % 60), "seconds": 1, "requests": 1, "pods": 0, "late": 0});
    bursts.strays = serde_json::from_value((0..500).map(stray).collect()).unwrap();
    site.world.kubernetes.edit_autoscaler().status.as_mut().unwrap().bursts = Some(bursts);
    site.leader.hand_over();
    let (late, pods) = site.score(|site| site.job_after(PERIOD - 120, JOB));
    assert!(late < 1.0 && pods < 5.0, "{late}% late on {pods} pods");
    assert_eq!((site.bursts().rhythms.len(), site.bursts().strays.len()), (1, 48));
}
