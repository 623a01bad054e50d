//! How pods are closed and opened, and how a sleep ends.

use super::*;

fn plan_to_remove(pod: &str, replicas_left: u32) -> Orders {
    let asleep_since = (replicas_left == 0).then(|| "noon".into());
    let replicas_before = replicas_left + 1;
    Orders {
        plan: 7,
        replicas_before,
        replicas_left,
        draining: vec![pod.into()],
        asleep_since,
        ..Orders::default()
    }
}

#[test]
fn a_closed_pod_that_is_needed_opens_only_when_the_replicas_show_that_it_stays() {
    let mut rig = Rig::new(&["a"], None);
    rig.pool.set_orders(0, &plan_to_remove("a", 0));
    assert_eq!(rig.pool.page(0).plan, Some((7, Stage::Closed)));
    assert_eq!(rig.ask(), None);
    assert_eq!(rig.wait(60 * SECOND), []);
    assert_eq!(rig.pool.page(rig.now).plan, Some((7, Stage::Withdrawn)));
    // The write may have come after this reading.
    rig.pool.note_scale(9 * SECOND, rig.now, &Scale::Up(1));
    assert_eq!(rig.sent(), []);
    rig.pool.note_scale(11 * SECOND, rig.now, &Scale::Up(1));
    assert_eq!(rig.sent().len(), 1);
}

#[test]
fn with_the_controller_gone_a_closed_pod_opens_unless_the_replicas_were_lowered() {
    for (replicas, is_open) in [(1, false), (2, true)] {
        let mut rig = Rig::new(&["a", "b"], None);
        rig.pool.set_orders(0, &plan_to_remove("a", 1));
        rig.wait(90 * SECOND);
        assert!(rig.pool.awaits_replicas());
        rig.pool.note_scale(rig.now, rig.now, &Scale::Up(replicas));
        assert_eq!(rig.pool.is_open("a"), is_open);
    }
}

#[test]
fn with_the_autoscaler_made_anew_a_closed_pod_opens_unless_the_replicas_were_lowered() {
    for (replicas, is_open) in [(1, false), (2, true)] {
        let mut rig = Rig::new(&["a", "b", "canary"], None);
        rig.pool.set_orders(0, &plan_to_remove("a", 1));
        rig.pool.set_orders(0, &Orders { author: Some("anew".into()), ..Orders::default() });
        rig.pool.note_scale(0, 0, &Scale::Up(2));
        assert!(!rig.pool.is_open("a"));
        rig.wait(11 * SECOND);
        rig.pool.note_scale(rig.now, rig.now, &Scale::Up(replicas));
        assert_eq!(rig.pool.is_open("a"), is_open);
    }
}

#[test]
fn a_mark_that_only_a_lagging_watch_still_shows_wakes_nothing() {
    for (orders, at_zero) in [(None, AtZero::Wake), (Some(Orders::default()), AtZero::Refuse)] {
        let mut rig = Rig::new(&[], None);
        rig.pool.set_orders(0, &plan_to_remove("a", 0));
        assert_eq!(rig.ask(), None);
        assert_eq!(rig.pool.note_scale(0, 0, &Scale::Zero(orders)), Some(at_zero));
    }
}

#[test]
fn a_sleep_ends_by_the_replicas_and_not_by_a_pod_that_comes_or_goes() {
    let mut rig = Rig::new(&["a"], None);
    rig.pool.set_orders(0, &plan_to_remove("a", 0));
    rig.pool.remove_pod(0, "a");
    rig.pool.note_scale(0, 0, &Scale::Up(1));
    rig.pool.note_scale(0, 0, &Scale::Zero(None));
    rig.pool.set_pod(0, &"hook".into(), false);
    assert!(rig.pool.would_wake() && rig.pool.awaits_replicas());
    rig.pool.note_scale(0, 0, &Scale::Up(1));
    assert_eq!((rig.pool.would_wake(), rig.pool.page(0).plan), (false, Some((7, Stage::Woken))));
}
