//! Classes, callers' turns, and who goes from a full hold.

use gpuscale_gateway::pool::{BatchTerms, Message};
use gpuscale_gateway::request::{Caller, Class};
use gpuscale_gateway::shares::{Amount, Holder, Measure, Shares};

use super::*;

const BATCH: Caller = Caller { class: Class::Batch, credentials: 0 };

fn person(credentials: u64) -> Caller {
    Caller { class: Class::Interactive, credentials }
}

impl Rig {
    fn line_up_for(&mut self, caller: Caller, count: usize) -> Vec<RequestId> {
        self.now += MILLISECOND;
        let one = |_| {
            let request = self.pool.arrive(self.now, Request { caller, ..Request::default() });
            self.pool.line_up(self.now, request);
            request
        };
        (0..count).map(one).collect()
    }

    /// After a second. Gives the request that has its slot then.
    fn finish(&mut self, request: RequestId) -> RequestId {
        assert!(self.wait(SECOND).is_empty());
        self.answer(request, Answer::whole(200));
        self.sent()[0].0
    }
}

#[test]
fn callers_with_one_slot_take_turns_however_much_each_asks() {
    let mut rig = Rig::new(&["a"], Some(1));
    let flood = rig.line_up_for(person(1), 40);
    let mut running = rig.sent()[0].0;
    let [second, third] = [2, 3].map(|caller| rig.line_up_for(person(caller), 2));
    for expected in [second[0], third[0], flood[1], second[1], third[1], flood[2], flood[3]] {
        running = rig.finish(running);
        assert_eq!(running, expected);
    }
}

#[test]
fn a_caller_gets_its_share_of_the_slots_from_one_whose_answers_are_long() {
    let mut rig = Rig::new(&["a", "b"], Some(2));
    let flood = rig.line_up_for(person(1), 40);
    assert_eq!(rig.sent().len(), 4);
    let other = rig.line_up_for(person(2), 9);
    assert_eq!([rig.finish(flood[0]), rig.finish(flood[1])], other[..2]);
    assert_eq!([rig.finish(other[0]), rig.finish(flood[2])], [other[2], flood[4]]);
}

#[test]
fn batch_requests_get_one_slot_after_30_s_with_none() {
    let mut rig = Rig::new(&["a"], Some(1));
    rig.line_up_for(person(0), 100);
    let mut running = rig.sent()[0].0;
    let batch = rig.line_up_for(BATCH, 9);
    let served = (1..70).filter(|_| {
        running = rig.finish(running);
        batch.contains(&running)
    });
    assert_eq!(Vec::from_iter(served), [30, 61]);
}

#[test]
fn batch_requests_leave_one_of_several_pods_that_have_one_slot() {
    let mut rig = Rig::new(&["a", "b", "c"], Some(1));
    rig.line_up_for(BATCH, 9);
    assert_eq!(rig.sent().len(), 2);
    assert!(rig.ask().is_some());
}

#[test]
fn a_followers_requests_have_their_class_and_their_turn() {
    let mut rig = Rig::new(&["a"], Some(1));
    rig.pool.add_follower(-SECOND, 1);
    let flood = rig.line_up_for(person(1), 3);
    rig.pool.next_action(rig.now);
    for line in ["open a trusted", "waiting 7 batch:0 900000000 0", "waiting 8 interactive:2 0 0"] {
        rig.pool.receive(rig.now, 1, Message::parse(line).unwrap());
    }
    rig.pool.end(SECOND, flood[0], Answer::whole(200));
    let message = Message::Granted { request: 8, pod: "a".into() };
    assert_eq!(rig.pool.next_action(SECOND), Some(Action::Send { link: 1, message }));
}

#[test]
fn batch_requests_are_outside_the_objective_and_say_how_many_slots_they_need() {
    let mut rig = Rig::new(&["a"], None);
    let batch = BatchTerms { wait: 1000 * SECOND, limit: Some(2), cold_start: 100 * SECOND };
    let deadlines = Some(Deadlines { held: Some(SECOND), ..Deadlines::default() });
    rig.pool.set_orders(0, &Orders { batch, deadlines, ..Orders::default() });
    let requests = rig.line_up_for(BATCH, 402);
    assert_eq!(rig.sent().len(), 2);
    let batch = |rig: &Rig, seconds: Moment| rig.pool.page(rig.now + seconds * SECOND).batch;
    // Until one has ended, they take as long as those that run have.
    assert_eq!([50, 500, 1200].map(|age| batch(&rig, age).request_seconds), [50.0, 500.0, 1200.0]);
    assert_eq!([50, 500, 1200].map(|age| batch(&rig, age).due_rate), [0.5, 1.0, 4.0]);
    assert_eq!([1000, 1001].map(|age| batch(&rig, age).overdue), [0.0, 400.0]);
    rig.wait(SECOND);
    let late = rig.finish(requests[0]);
    rig.finish(late);
    assert_eq!(rig.pool.page(rig.now).verdicts, Some(Default::default()));
}

#[test]
fn a_full_hold_takes_from_the_workload_that_has_most() {
    let holder = |workload, caller, number| Holder { workload, caller, number };
    let limits = Amount { requests: 3, bytes: 1000 };
    let mut shares = Shares::default();
    let all = [holder(1, BATCH, 1), holder(2, person(1), 2), holder(2, person(1), 3)];
    all.iter().for_each(|it| shares.set(*it, Amount { requests: 1, bytes: 100 }));
    for (new, bytes, expected) in [
        (holder(3, person(1), 4), 1, (all[2], Measure::Requests)),
        (holder(1, person(1), 4), 1, (all[0], Measure::Requests)),
        (holder(2, person(2), 4), 1, (all[2], Measure::Requests)),
    ] {
        shares.set(new, Amount { requests: 1, bytes });
        assert_eq!(shares.next_to_go(limits, new), Some(expected));
        shares.set(new, Amount::default());
    }
    shares.set(all[1], Amount { requests: 1, bytes: 900 });
    assert_eq!(shares.next_to_go(limits, all[1]), Some((all[1], Measure::Bytes)));
}
