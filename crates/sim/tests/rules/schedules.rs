//! Floors by the clock. Times are seconds.

use gpuscale_sim::engine::Size;
use jiff::Timestamp;
use serde_json::Value;

use super::site::{POD_START, Site};
use super::*;

/// A tenth and 5 s more than a start.
const LEAD: u32 = 71;

fn floor(start: &str, end: &str, replicas: u32) -> Value {
    json!({"start": start, "end": end, "minReplicas": replicas})
}

fn in_berlin(start: &str, end: &str) -> Value {
    json!({"start": start, "end": end, "minReplicas": 3, "timeZone": "Europe/Berlin"})
}

fn site(mut spec: Value, beginning: &str, schedules: &[Value]) -> Site {
    spec["schedules"] = schedules.into();
    Site::from(beginning, spec, Routing::Gateway)
}

/// The times at which the Ready pods changed, to the minute after, and their number.
fn ready_pods(site: &mut Site, hours: u32) -> Vec<String> {
    let mut changes = Vec::new();
    for _ in 0..hours * 60 {
        let before = site.ready();
        site.run(60);
        if site.ready() != before {
            // Those that go take some seconds.
            let late = if site.ready() < before { 60_000 } else { 0 };
            let time = Timestamp::from_millisecond(site.wall() - late).unwrap();
            changes.push(format!("{} {}", time.strftime("%a %H:%M"), site.ready()));
        }
    }
    changes
}

#[test]
fn its_pods_are_ordered_one_start_ahead_and_drained_afterwards_under_either_goal() {
    for goal in [objective(), target(4.0)] {
        let mut site = site(goal, "2027-01-04T07:50Z", &[floor("0 8 * * 1-5", "5 8 * * 1-5", 4)]);
        site.run(600 - LEAD - 1);
        assert_eq!(site.scalings(), [0_u32; 0]);
        site.run(2 + POD_START);
        assert_eq!(site.ready(), 4);
        assert_eq!(site.status().history[0].reason, "at 4, for a schedule");
        site.run(LEAD - POD_START + 297);
        assert_eq!(site.ready(), 4);
        site.world.send(site.world.now, Size::lasting(20.0));
        site.run(40);
        assert!(site.ready() <= 2 && site.world.record.cuts.is_empty());
        site.run(300);
        assert_eq!(site.ready(), 1);
    }
}

#[test]
fn the_load_may_ask_for_more_and_keeps_what_it_needs_afterwards() {
    let mut site = site(target(4.0), "2027-01-04T08:01Z", &[floor("0 8 * * *", "20 8 * * *", 2)]);
    site.rate = 2.0;
    site.run(1500);
    assert!(site.fewest_ready >= 1 && site.ready() >= 5, "{:?}", site.scalings());
}

#[test]
fn a_sleeping_workload_wakes_for_it_stays_awake_without_requests_and_sleeps_at_its_end() {
    let spec = sleep::sleepy(objective());
    let mut site = site(spec, "2027-01-04T07:00Z", &[floor("0 8 * * *", "0 9 * * *", 3)]);
    assert_eq!(ready_pods(&mut site, 3)[1..], ["Mon 08:00 3", "Mon 09:00 0"]);
    assert_eq!(site.scalings(), [0, 3, 0]);
    assert_eq!(site.status().history[1].reason, "woken to 3: a schedule begins");
}

#[test]
fn it_does_not_end_a_users_pause() {
    let spec = sleep::sleepy(objective());
    let mut site = site(spec, "2027-01-04T07:55Z", &[floor("0 8 * * *", "0 9 * * *", 3)]);
    site.run(10);
    site.world.scale(0, "by hand");
    site.run(900);
    assert_eq!(site.scalings(), [0]);
}

#[test]
fn the_highest_floor_holds_and_a_window_may_span_midnight_or_touch_the_next() {
    let schedules = [
        floor("0 22 * * *", "0 2 * * *", 2),
        floor("30 23 * * *", "30 0 * * *", 5),
        floor("0 2,3 * * *", "0 3,4 * * *", 3),
    ];
    let mut site = site(objective(), "2027-01-04T21:00Z", &schedules);
    assert_eq!(
        ready_pods(&mut site, 8),
        ["Mon 22:00 2", "Mon 23:30 5", "Tue 00:30 2", "Tue 02:00 3", "Tue 04:00 1"]
    );
    assert_eq!(site.scalings(), [2, 5, 2, 3, 1]);
}

#[test]
fn a_leader_that_starts_in_mid_window_keeps_the_floor_and_ends_it_on_time() {
    let mut site = site(objective(), "2027-01-06T12:00Z", &[floor("0 8 * * 1", "0 13 * * 3", 3)]);
    site.run(3590);
    site.leader.hand_over();
    site.run(9);
    assert_eq!(site.scalings(), [3]);
    site.run(60);
    assert_eq!(site.scalings(), [3, 1]);
}

/// Berlin's clocks go from 2:00 to 3:00 at 1:00 UTC.
#[test]
fn a_time_that_the_clocks_skip_is_the_moment_at_which_they_do() {
    for (start, end, expected) in [
        ("0 1 * * *", "0 4 * * *", &["Sun 00:00 3", "Sun 02:00 1"][..]),
        ("30 2 * * *", "0 4 * * *", &["Sun 01:00 3", "Sun 02:00 1"]),
        ("0 1 * * *", "30 2 * * *", &["Sun 00:00 3", "Sun 01:00 1"]),
        ("30 2 * * *", "0 3 * * *", &[]),
    ] {
        let mut site = site(objective(), "2027-03-27T23:00Z", &[in_berlin(start, end)]);
        assert_eq!(ready_pods(&mut site, 5), expected, "{start} to {end}");
    }
}

/// They go from 3:00 to 2:00 at 1:00 UTC.
#[test]
fn a_time_that_comes_twice_begins_a_window_at_its_first_and_ends_one_at_its_last() {
    for (start, end, expected) in [
        ("0 1 * * *", "0 4 * * *", ["Sat 23:00 3", "Sun 03:00 1"]),
        ("30 2 * * *", "0 4 * * *", ["Sun 00:30 3", "Sun 03:00 1"]),
        ("0 1 * * *", "30 2 * * *", ["Sat 23:00 3", "Sun 01:30 1"]),
        ("15 2 * * *", "45 2 * * *", ["Sun 00:15 3", "Sun 01:45 1"]),
    ] {
        let mut site = site(objective(), "2027-10-30T22:00Z", &[in_berlin(start, end)]);
        let mut changes = ready_pods(&mut site, 3);
        site.leader.hand_over();
        changes.extend(ready_pods(&mut site, 3));
        assert_eq!(changes, expected, "{start} to {end}");
    }
}

#[test]
fn an_ordered_stateful_set_gets_the_time_for_one_start_after_another() {
    let mut site = site(objective(), "2027-01-04T07:50Z", &[floor("0 8 * * *", "0 9 * * *", 4)]);
    site.world.kubernetes.workload.kind = gpuscale_sim::kubernetes::Kind::StatefulSet;
    site.edit_spec(|spec| spec.scale_target_ref.kind = "StatefulSet".into());
    site.run(600 - 4 * POD_START);
    assert_eq!(site.scalings(), [0_u32; 0]);
    site.run(4 * POD_START);
    assert_eq!(site.ready(), 4);
}

#[test]
fn a_bad_schedule_is_named_and_the_others_go_on() {
    let good = floor("0 8 * * *", "0 9 * * *", 3);
    let in_zone = |zone| json!({"start": "0 8 * * *", "end": "0 9 * * *", "minReplicas": 9, "timeZone": zone});
    for (bad, complaint) in [
        (floor("0 8 * *", "0 9 * * *", 9), r#"start "0 8 * *" is no cron expression"#),
        (floor("0 8 * * *", "0 0 9 * * *", 9), r#"end "0 0 9 * * *" is no cron expression"#),
        (floor("0 8 * * mun", "0 9 * * *", 9), "is no cron expression"),
        (floor("*/0 8 * * *", "0 9 * * *", 9), "is no cron expression"),
        (floor("0 8 * * *", "0 9 30 2 *", 9), "is on a day that no year has"),
        (floor("@daily", "0 0 * * *", 9), "start and end are the same"),
        (floor("0 8 * * *", "0 9 * * *", 21), "21, is not from 1 to 20"),
        (in_zone("Europe/Bonn"), r#"timeZone "Europe/Bonn" is not"#),
        (in_zone("Local"), r#"timeZone "Local" is not"#),
    ] {
        let mut site = site(objective(), "2027-01-04T08:30Z", &[good.clone(), bad]);
        site.run(5);
        let valid = site.status().condition(&ConditionKind::SchedulesValid).unwrap();
        assert_eq!(valid.reason, ConditionReason::InvalidSchedule, "{complaint}");
        assert!(
            valid.message.starts_with("schedules[1] ") && valid.message.contains(complaint),
            "{valid:?}"
        );
        assert_eq!(site.scalings(), [3]);

        site.edit_spec(|spec| spec.schedules.truncate(1));
        site.run(5);
        assert!(site.status().holds(&ConditionKind::SchedulesValid));
    }
}

#[test]
fn its_very_first_step_goes_by_the_starts_that_the_pods_show() {
    let mut site = site(target(4.0), "2027-01-04T07:59:20Z", &[floor("0 8 * * *", "5 8 * * *", 4)]);
    let pod = &mut site.world.kubernetes.workload.pods[0];
    pod.edit(|it| it.created = it.ready_changed.unwrap() - 10_000);
    site.run(20);
    assert_eq!(site.scalings(), [0_u32; 0]);
    site.run(5);
    assert_eq!(site.scalings(), [4]);
}
