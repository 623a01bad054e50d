//! Which pod gets a prompt.

use gpuscale_core::parse::KvCache;
use gpuscale_gateway::pool::Message;
use gpuscale_gateway::prompt::{Block, Prompt};

use super::*;

/// So many kilobytes of one user's conversation.
fn chat(user: u32, kilobytes: u32) -> Prompt {
    let block = |at: u32| Block { hash: user << 12 | at, end: 1000 * (at + 1) };
    Prompt { size: 1000 * kilobytes, blocks: (0..kilobytes).map(block).collect() }
}

impl Rig {
    fn offer(&mut self, prompt: Prompt) -> RequestId {
        let request = self.pool.arrive(self.now, Request { prompt, ..Request::default() });
        self.pool.line_up(self.now, request);
        request
    }

    /// Its answer begins, and goes on.
    fn begin(&mut self, prompt: Prompt) -> (RequestId, String) {
        self.offer(prompt);
        let (request, pod) = self.sent().pop().expect("it is held");
        self.pool.begin_answer(self.now, request, 200);
        (request, pod)
    }

    /// Gives its pod.
    fn end_with(&mut self, prompt: Prompt, answer: Answer) -> String {
        self.offer(prompt);
        let (request, pod) = self.sent().pop().expect("it is held");
        self.answer(request, answer);
        pod
    }

    fn serve(&mut self, prompt: Prompt) -> String {
        self.end_with(prompt, Answer::whole(200))
    }

    fn is_warm(&mut self, prompt: Prompt) -> bool {
        let before = self.pool.warmth().warm_prompts;
        self.serve(prompt);
        self.pool.warmth().warm_prompts > before
    }

    fn with_first_token(mut self, limit: u32, seconds: Moment) -> Self {
        let deadlines = Some(Deadlines { held: Some(seconds * SECOND), ..Deadlines::default() });
        self.pool.set_orders(0, &Orders { limit: Some(limit), deadlines, ..Orders::default() });
        self
    }
}

#[test]
fn each_conversation_stays_at_its_pod_and_new_ones_take_turns() {
    let mut rig = Rig::new(&["a", "b", "c"], None);
    let first = Vec::from_iter((0..7).map(|user| rig.serve(chat(user, 4))));
    assert_eq!(first.concat(), "abcabca");
    assert_eq!(Vec::from_iter((0..7).map(|user| rig.serve(chat(user, 6)))), first);
    let warmth = rig.pool.page(0).warmth;
    assert_eq!((warmth.prompts, warmth.warm_prompts), (14.0, 7.0));
    assert_eq!((warmth.bytes, warmth.warm_bytes), (70_000.0, 28_000.0));
}

#[test]
fn a_popular_prompt_spreads_and_a_new_pod_gets_its_share() {
    let mut rig = Rig::new(&["a", "b"], None);
    let count_at = |rig: &mut Rig, requests: usize, pod: &str| {
        (0..requests).filter(|_| rig.begin(chat(1, 130)).1 == pod).count()
    };
    assert_eq!(count_at(&mut rig, 6, "a"), 5);
    assert_eq!(count_at(&mut rig, 34, "a"), 15);
    rig.pool.set_pod(0, &"c".into(), true);
    assert_eq!(count_at(&mut rig, 20, "c"), 20);
}

#[test]
fn a_new_pod_gets_no_flood_of_cold_prompts() {
    let mut rig = Rig::new(&["a"], None);
    (0..30).for_each(|user| drop(rig.begin(chat(user, 20))));
    rig.pool.set_pod(0, &"b".into(), true);
    (0..30).for_each(|user| _ = rig.offer(chat(user, 20)));
    assert_eq!(rig.sent().iter().filter(|(_, pod)| pod == "b").count(), 2);
}

#[test]
fn a_long_prompt_spares_a_pod_that_reads_another_or_has_just_begun_an_answer() {
    let mut rig = Rig::new(&["a", "b"], None);
    rig.offer(chat(1, 100));
    let [(long, _)] = rig.sent()[..] else { panic!() };
    assert_eq!([2, 3].map(|user| rig.begin(chat(user, 10)).1), ["b", "b"]);
    rig.now += SECOND;
    rig.pool.begin_answer(rig.now, long, 200);
    assert_eq!(rig.serve(chat(4, 100)), "b");
    rig.now += SECOND;
    assert_eq!(rig.serve(chat(5, 100)), "a");
}

#[test]
fn a_request_lets_others_pass_until_its_warm_pod_has_room() {
    let mut rig = Rig::new(&["a", "b"], None).with_first_token(1, 10);
    rig.serve(chat(1, 100));
    let [(at_b, _), (at_a, _)] = [2, 3].map(|user| rig.begin(chat(user, 1)));
    let [warm, cold] = [1, 4].map(|user| rig.offer(chat(user, 101)));
    rig.answer(at_b, Answer::whole(200));
    assert_eq!(rig.sent(), [(cold, "b".into())]);
    rig.answer(at_a, Answer::whole(200));
    assert_eq!(rig.sent(), [(warm, "a".into())]);
}

/// Pod `a` is full of one prompt, and `b` has room for one more request.
fn with_full_warm_pod(kilobytes: u32) -> Rig {
    let mut rig = Rig::new(&["a", "b"], None).with_first_token(2, 10);
    let prompts = [chat(1, kilobytes), chat(2, 1), chat(1, kilobytes)];
    assert_eq!(prompts.map(|prompt| rig.begin(prompt).1), ["a", "b", "a"]);
    rig
}

#[test]
fn it_waits_for_half_of_its_limit_at_most_and_less_for_a_short_prompt() {
    for (kilobytes, tenths) in [(100, 50), (5, 10)] {
        let mut rig = with_full_warm_pod(kilobytes);
        let request = rig.offer(chat(1, kilobytes));
        assert!(rig.sent().is_empty() && rig.wait((tenths - 1) * 100 * MILLISECOND).is_empty());
        assert_eq!(rig.wait(100 * MILLISECOND), [(request, "b".into())]);
    }
}

#[test]
fn it_waits_no_longer_for_a_pod_that_has_gone() {
    let mut rig = with_full_warm_pod(100);
    let request = rig.offer(chat(1, 100));
    assert!(rig.sent().is_empty());
    rig.pool.remove_pod(0, "a");
    assert_eq!(rig.sent(), [(request, "b".into())]);
}

#[test]
fn a_burst_of_one_prompt_fills_idle_pods_at_once() {
    let mut rig = Rig::new(&["a", "b", "c"], Some(4));
    (0..12).for_each(|_| _ = rig.offer(chat(1, 20)));
    assert_eq!(rig.sent().len(), 12);
}

#[test]
fn a_pod_that_is_silent_while_it_reads_does_not_rest_and_one_that_rests_for_silence_stays_warm() {
    for (kilobytes, rests) in [(300, false), (1, true)] {
        let mut rig = Rig::new(&["a", "b"], None);
        assert_eq!([1, 2].map(|user| rig.serve(chat(user, 10))), ["a", "b"]);
        let slow = rig.offer(chat(3, kilobytes));
        assert_eq!(rig.sent(), [(slow, "a".into())]);
        rig.wait(4700 * MILLISECOND);
        assert_eq!(rig.pool.is_open("a"), !rests);
        rig.answer(slow, Answer::whole(200));
        rig.wait(100 * MILLISECOND);
        assert!(rig.is_warm(chat(1, 11)));
    }
}

#[test]
fn a_pod_that_rests_for_failing_has_lost_its_index() {
    let mut rig = Rig::new(&["a", "b"], None);
    assert_eq!(rig.serve(chat(1, 10)), "a");
    rig.run(2, |pod| if pod == "a" { 500 } else { 200 });
    rig.run(40, |_| 200);
    assert!(rig.pool.is_open("a") && !rig.is_warm(chat(1, 10)));
}

#[test]
fn a_request_that_is_cancelled_or_too_long_costs_no_conversation_its_pod() {
    for answer in [Answer::default(), Answer::whole(400)] {
        let mut rig = Rig::new(&["a"], None);
        let first = rig.offer(chat(1, 100));
        rig.sent();
        rig.now += SECOND;
        rig.answer(first, Answer::whole(200));
        let unserved = rig.offer(chat(1, 1000));
        rig.sent();
        rig.serve(chat(2, 1));
        rig.pool.end(rig.now, unserved, answer);
        assert!(rig.is_warm(chat(1, 101)) && !rig.is_warm(chat(1, 1000)));
    }
}

#[test]
fn a_pod_that_was_unready_drained_or_restarted_has_lost_its_index() {
    let page = |count| KvCache { tokens: 1e6, prompt_tokens: Some(count) };
    let draining = Orders { plan: 1, draining: vec!["a".into()], ..Orders::default() };
    for (event, stays_warm) in
        [("unready", false), ("drain", false), ("restart", false), ("none", true)]
    {
        let mut rig = Rig::new(&["a"], None);
        rig.serve(chat(1, 10));
        rig.begin(chat(2, 10));
        rig.pool.note_cache(&"a".into(), page(5000.0));
        match event {
            "unready" => rig.pool.set_pod(0, &"a".into(), false),
            "drain" => rig.pool.set_orders(0, &draining),
            "restart" => rig.pool.note_cache(&"a".into(), page(100.0)),
            _ => rig.pool.note_cache(&"a".into(), page(6000.0)),
        }
        rig.pool.set_pod(0, &"a".into(), true);
        rig.pool.set_orders(0, &Orders::default());
        assert_eq!(rig.is_warm(chat(1, 10)), stays_warm, "{event}");
    }
}

#[test]
fn a_prompt_that_its_pod_has_failed_cut_or_refused_goes_to_another() {
    for answer in [Answer::whole(500), Answer { ending: Ending::Cut, ..Answer::whole(200) }] {
        let mut rig = Rig::new(&["a", "b"], None);
        rig.serve(chat(1, 100));
        assert_eq!(rig.end_with(chat(1, 101), answer), "a");
        assert_eq!(rig.serve(chat(1, 101)), "b");
    }
    let mut rig = Rig::new(&["a", "b"], None);
    rig.serve(chat(1, 100));
    let request = rig.offer(chat(1, 101));
    assert_eq!(rig.sent(), [(request, "a".into())]);
    assert!(rig.pool.take_back(0, request, 429));
    assert_eq!(rig.sent(), [(request, "b".into())]);
}

#[test]
fn a_caller_with_no_key_takes_no_others_pod_away() {
    let mut rig = Rig::new(&["a", "b", "c"], None);
    let homes = Vec::from_iter((0..6).map(|user| rig.serve(chat(user, 100))));
    for round in 0..60 {
        rig.end_with(chat(100 + round, 500), Answer::whole(401));
        let user = round * 5 % 6;
        assert_eq!(rig.serve(chat(user, 101)), homes[user as usize], "{round}");
    }
}

#[test]
fn an_index_holds_as_many_bytes_as_the_engines_cache_does_by_its_own_count_of_tokens() {
    for (token_bytes, chats_held) in [(2.0, 1), (5.0, 4)] {
        let mut rig = Rig::new(&["a"], None);
        assert!(rig.pool.take_pods_to_read(0).is_empty());
        for user in 0..20 {
            rig.serve(chat(user, 100));
            rig.now += 10 * SECOND;
            let [pod] = &rig.pool.take_pods_to_read(rig.now)[..] else { panic!() };
            let prompt_tokens = Some(f64::from(user + 1) * 100_000.0 / token_bytes);
            rig.pool.note_cache(pod, KvCache { tokens: 90_000.0, prompt_tokens });
        }
        assert!(rig.is_warm(chat(20 - chats_held, 100)));
        assert!(!rig.is_warm(chat(18 - chats_held, 100)));
    }
}

#[test]
fn no_engines_page_makes_an_index_larger_than_its_limit() {
    let mut rig = Rig::new(&["a"], None);
    rig.pool.note_cache(&"a".into(), KvCache { tokens: 1e15, prompt_tokens: None });
    (0..18).for_each(|user| drop(rig.serve(chat(user, 1000))));
    assert!(rig.is_warm(chat(2, 1000)) && !rig.is_warm(chat(0, 1000)));
}

#[test]
fn two_gateway_pods_have_one_index() {
    let mut rigs = [(); 2].map(|()| Rig::new(&["a", "b", "c"], None));
    rigs[0].pool.add_follower(0, 1);
    rigs[1].pool.follow(0, 1);
    let settle = |rigs: &mut [Rig; 2]| {
        let mut started = None;
        while let Some((at, action)) =
            (0..2).find_map(|at| Some((at, rigs[at].pool.next_action(SECOND)?)))
        {
            match action {
                Action::Send { link, message } => {
                    let heard = Message::parse(&message.to_string()).unwrap();
                    rigs[1 - at].pool.receive(SECOND, link, heard);
                }
                Action::Start { pod, .. } => started = Some(pod),
            }
        }
        started
    };
    settle(&mut rigs);
    let mut serve = |at: usize, prompt: Prompt| {
        let request = rigs[at].offer(prompt);
        let pod = settle(&mut rigs).unwrap();
        rigs[at].pool.send(0, request);
        rigs[at].answer(request, Answer::whole(200));
        settle(&mut rigs);
        pod
    };
    let first = Vec::from_iter((0..4).map(|user| serve(user as usize % 2, chat(user, 4))));
    assert_eq!(
        Vec::from_iter((0..4).map(|user| serve(1 - user as usize % 2, chat(user, 5)))),
        first
    );
    assert_eq!(rigs.map(|rig| rig.pool.warmth().warm_prompts), [4.0, 0.0]);
}

#[test]
fn a_follower_that_gets_a_second_grant_says_where_the_request_runs() {
    let mut rig = Rig::new(&["a", "b"], Some(1));
    rig.pool.follow(0, 1);
    let request = rig.offer(chat(1, 10));
    for pod in ["a", "b"] {
        rig.pool.receive(0, 1, Message::Granted { request, pod: pod.into() });
    }
    let last = std::iter::from_fn(|| rig.pool.next_action(0)).last();
    let message = Message::Running { request, caller: Default::default(), pod: "a".into() };
    assert_eq!(last, Some(Action::Send { link: 1, message }));
}

#[test]
fn a_request_waits_no_longer_once_a_pod_with_room_has_its_prompt_too() {
    let mut rig = Rig::new(&["a", "b"], None).with_first_token(3, 10);
    let prompts = [chat(1, 100), chat(2, 1), chat(1, 100), chat(1, 100)];
    assert_eq!(prompts.map(|prompt| rig.begin(prompt).1), ["a", "b", "a", "a"]);
    rig.offer(chat(1, 100));
    assert!(rig.wait(2 * SECOND).is_empty());
    let [second, _] = [(); 2].map(|()| rig.offer(chat(1, 100)));
    assert_eq!(rig.wait(3100 * MILLISECOND)[1], (second, "b".into()));
}
