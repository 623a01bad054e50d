//! Which pod gets a request, while some fail, refuse or are full.

use super::*;

#[test]
fn a_failing_pod_is_tried_ever_more_rarely_and_has_its_share_again_once_it_is_well() {
    let mut rig = Rig::new(&["a", "b"], None);
    let only_b = |pod: &str| if pod == "a" { 500 } else { 200 };
    assert_eq!(rig.run(64, only_b), 8);
    assert_eq!(rig.run(320, only_b), 10);
    assert!(rig.pool.page(rig.now).backends["a"].is_resting);
    rig.run(40, |_| 200);
    assert_eq!(rig.run(10, |_| 200), 50);
}

#[test]
fn requests_that_would_fail_anywhere_rest_no_pod() {
    for status in [400, 401, 500, 501] {
        let mut rig = Rig::new(&["a", "b", "c"], None);
        assert_eq!(rig.run(30, |_| status), 100);
        assert_eq!(rig.pool.open_pods().count(), 3);
    }
}

#[test]
fn a_resting_pod_is_used_once_it_is_the_last() {
    let mut rig = Rig::new(&["a", "b"], None);
    rig.run(64, |pod| if pod == "a" { 500 } else { 200 });
    rig.pool.remove_pod(rig.now, "b");
    assert_eq!(rig.run(1, |_| 200), 10);
}

#[test]
fn a_hung_pod_rests_before_any_client_has_given_up() {
    let mut rig = Rig::new(&["a", "b"], None);
    rig.run(1, |_| 200);
    assert_eq!(rig.ask().unwrap().1, "a");
    rig.wait(4500 * MILLISECOND);
    assert!(!rig.pool.is_open("a"));
}

#[test]
fn a_thousand_requests_for_a_loading_pod_make_ten_tries_a_second_and_all_go_once_it_serves() {
    let mut rig = Rig::new(&["a"], None);
    for _ in 0..1000 {
        let (request, _) = rig.ask().unwrap();
        assert!(rig.pool.take_back(rig.now, request, 503));
    }
    for _ in 0..600 {
        let [(request, _)] = rig.wait(100 * MILLISECOND)[..] else { panic!() };
        assert!(rig.pool.take_back(rig.now, request, 503));
    }
    assert_eq!(rig.pool.page(rig.now).taken_back, 1000.0);
    assert_eq!(rig.wait(1500 * MILLISECOND).len(), 1000);
}

#[test]
fn one_callers_429_holds_up_no_other_and_is_in_the_end_its_answer() {
    let mut rig = Rig::new(&["a"], Some(2));
    let (limited, _) = rig.ask().unwrap();
    let mut tries = 1;
    while rig.pool.take_back(rig.now, limited, 429) {
        let (other, _) = rig.ask().unwrap();
        rig.answer(other, Answer::whole(200));
        assert_eq!(rig.sent(), [(limited, "a".into())]);
        tries += 1;
    }
    assert_eq!(tries, 9);
}

#[test]
fn a_request_that_was_held_for_a_cold_start_is_tried_again_after_its_first_429() {
    let mut rig = Rig::new(&[], Some(1));
    assert_eq!(rig.ask(), None);
    rig.wait(60 * SECOND);
    rig.pool.set_pod(rig.now, &"a".into(), true);
    let [(request, _)] = rig.sent()[..] else { panic!() };
    assert!(rig.pool.take_back(rig.now, request, 429));
}

#[test]
fn requests_that_are_always_refused_keep_no_other_from_its_next_try() {
    let mut rig = Rig::new(&["a"], None);
    let refused = Vec::from_iter((0..30).map(|_| rig.ask().unwrap().0));
    refused.iter().for_each(|request| assert!(rig.pool.take_back(rig.now, *request, 429)));
    let mut tried = Vec::new();
    for _ in 0..31 {
        for (request, _) in rig.wait(100 * MILLISECOND) {
            assert!(rig.pool.take_back(rig.now, request, 429));
            tried.push(request);
        }
    }
    assert!(refused.iter().all(|request| tried.contains(request)));
    let (last, _) = rig.wait(30 * SECOND)[0];
    refused.iter().filter(|it| **it != last).for_each(|it| rig.answer(*it, Answer::default()));
    assert!(!rig.pool.take_back(rig.now, last, 429));
}

#[test]
fn a_pod_that_serves_nothing_does_not_swallow_the_queue_of_the_full_ones() {
    for status in [404, 500] {
        let mut rig = Rig::new(&["a", "b", "c"], Some(1));
        let mut sent = Vec::from_iter((0..90).filter_map(|_| rig.ask()));
        rig.wait(3 * SECOND);
        (86..=90).for_each(|impatient| drop(rig.pool.end(rig.now, impatient, Answer::default())));
        let mut lost = 0;
        for _ in 0..600 {
            while let Some(at) = sent.iter().position(|(_, pod)| pod == "a") {
                rig.answer(sent.remove(at).0, Answer::whole(status));
                sent.extend(rig.sent());
                lost += 1;
            }
            sent.extend(rig.wait(100 * MILLISECOND));
        }
        assert!(lost < 30, "{status}: {lost}");
    }
}

#[test]
fn gateway_pods_that_are_parted_split_the_slots() {
    let mut rig = Rig::new(&["a"], Some(8));
    rig.pool.set_gateway_pods(0, 2);
    assert_eq!((0..8).filter_map(|_| rig.ask()).count(), 0);
    assert_eq!(rig.wait(SECOND).len(), 4);
    rig.pool.add_follower(rig.now, 1);
    assert_eq!((rig.sent().len(), rig.wait(SECOND).len()), (0, 4));
}
