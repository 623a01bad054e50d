//! The pool's rules and the judging of a request, one at a time.
#![allow(clippy::unwrap_used)]

use gpuscale_core::parse::{Stage, Verdict};
use gpuscale_gateway::outcome::{Answer, Deadlines, Ending, Outcome, Tokens};
use gpuscale_gateway::pool::{Action, AtZero, Orders, Pool, Scale};
use gpuscale_gateway::request::{Request, RequestId};
use gpuscale_gateway::time::{MILLISECOND, Moment, SECOND};
use gpuscale_gateway::tokens::TokenMeter;

struct Rig {
    pool: Pool,
    now: Moment,
}

impl Rig {
    fn new(pods: &[&str], limit: Option<u32>) -> Self {
        let mut pool = Pool::new(0);
        pool.set_orders(0, &Orders { limit, ..Orders::default() });
        pods.iter().for_each(|pod| pool.set_pod(0, &(*pod).into(), true));
        Self { pool, now: 0 }
    }

    /// The requests that are sent now, with their pods.
    fn sent(&mut self) -> Vec<(RequestId, String)> {
        let mut sent = Vec::new();
        while let Some(Action::Start { request, pod }) = self.pool.next_action(self.now) {
            self.pool.send(self.now, request);
            sent.push((request, pod.to_string()));
        }
        sent
    }

    fn ask(&mut self) -> Option<(RequestId, String)> {
        let request = self.pool.arrive(self.now, Request::default());
        self.pool.line_up(self.now, request);
        self.sent().pop()
    }

    fn answer(&mut self, request: RequestId, answer: Answer) {
        self.pool.begin_answer(self.now, request);
        self.pool.end(self.now, request, answer);
    }

    fn wait(&mut self, span: Moment) -> Vec<(RequestId, String)> {
        let mut sent = Vec::new();
        for _ in 0..span / (100 * MILLISECOND) {
            self.now += 100 * MILLISECOND;
            self.pool.tick(self.now);
            sent.extend(self.sent());
        }
        sent
    }

    /// Ten requests a second, each answered at once. Gives how many went to pod `a`.
    fn run(&mut self, seconds: usize, status: impl Fn(&str) -> u16) -> usize {
        let mut at_a = 0;
        for _ in 0..10 * seconds {
            let (request, pod) = self.ask().expect("it is held");
            at_a += usize::from(pod == "a");
            self.answer(request, Answer::whole(status(&pod)));
            self.wait(100 * MILLISECOND);
        }
        at_a
    }
}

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

#[test]
fn streams_that_get_no_first_byte_behind_others_show_a_pods_hidden_queue() {
    let mut rig = Rig::new(&["a"], None);
    let queued = |rig: &Rig| rig.pool.page(rig.now).backends["a"].queued;
    let tokens = Some(Tokens { first: 0, last: 0, count: 1 });
    for _ in 0..10 {
        assert_eq!(queued(&rig), None);
        let (request, _) = rig.ask().unwrap();
        rig.answer(request, Answer { tokens, ..Answer::whole(200) });
    }
    let mut requests = Vec::new();
    for _ in 0..5 {
        rig.wait(100 * MILLISECOND);
        requests.push(rig.ask().unwrap().0);
    }
    // The first has a long prompt, and the second has passed it.
    rig.pool.begin_answer(rig.now, requests[1]);
    assert_eq!(queued(&rig), Some(0.0));
    rig.wait(2 * SECOND);
    assert_eq!(queued(&rig), Some(3.0));
}

#[test]
fn a_request_is_judged_as_its_client_saw_it() {
    let deadlines = Deadlines {
        held: Some(SECOND),
        first_token: Some(2 * SECOND),
        time_per_token: Some(50 * MILLISECOND),
    };
    // Times are milliseconds.
    let judge = |status, ending, held: i64, tokens: Option<(i64, i64)>, end: i64| {
        let span = |time: i64| time * MILLISECOND;
        let tokens =
            tokens.map(|(first, last)| Tokens { first: span(first), last: span(last), count: 11 });
        let first_byte =
            tokens.map(|it| it.first).or((ending == Ending::Whole).then_some(span(end)));
        let answer = Answer { status, ending, tokens, last_byte: tokens.map(|it| it.last) };
        let pod = (ending != Ending::Refused).then(|| "a".into());
        let (request, held, duration) = (Request::default(), span(held), span(end));
        Outcome { request, answer, pod, arrived: 0, held, first_byte, duration }.verdict(&deadlines)
    };
    use {Ending::*, Verdict::*};
    for (verdict, expected) in [
        (judge(Some(200), Whole, 1000, Some((2000, 2500)), 9000), Some(InTime)),
        (judge(Some(200), Whole, 1001, Some((2000, 2500)), 2500), Some(Late)),
        (judge(Some(200), Whole, 0, Some((2001, 2500)), 2500), Some(Late)),
        (judge(Some(200), Whole, 0, Some((100, 601)), 601), Some(Late)),
        (judge(Some(200), Left, 0, Some((100, 500)), 520), Some(InTime)),
        (judge(Some(200), Left, 0, Some((100, 500)), 9000), Some(Late)),
        (judge(None, Left, 0, None, 500), Some(Failed)),
        (judge(None, Left, 1500, None, 1500), Some(Late)),
        (judge(None, Left, 0, None, 2001), Some(Late)),
        (judge(Some(200), Cut, 0, Some((100, 500)), 500), Some(Failed)),
        (judge(Some(500), Whole, 0, None, 1), Some(Failed)),
        (judge(Some(503), Refused, 0, None, 1), Some(Late)),
        (judge(Some(401), Whole, 0, None, 1), None),
        (judge(Some(200), Whole, 0, None, 2000), Some(Unstreamed)),
        (judge(Some(200), Whole, 0, None, 2001), Some(SlowUnstreamed)),
    ] {
        assert_eq!(verdict, expected);
    }
}

/// Each line comes a second after the last, in pieces of this size.
fn tokens_in(kind: &str, lines: &[&str], size: usize) -> (Moment, Moment, u32) {
    let mut meter = TokenMeter::for_content_type(kind.as_bytes()).unwrap();
    for (line, now) in lines.iter().zip(0..) {
        format!("{line}\r\n\r\n").as_bytes().chunks(size).for_each(|piece| meter.add(now, piece));
    }
    let Tokens { first, last, count } = meter.tokens().unwrap();
    (first, last, count)
}

#[test]
fn only_the_events_with_text_are_tokens_however_a_stream_is_split() {
    let openai = [
        ": ping",
        r#"data: {"object":"chat.completion.chunk","choices":[{"delta":{"role":"assistant","content":""}}]}"#,
        r#"data: {"choices":[{"delta":{"reasoning_content":"\"eval_count\":7"}}]}"#,
        r#"data: {"choices": [{"delta": {"content": "\""}}]}"#,
        r#"data: {"choices":[{"delta":{"content":null},"finish_reason":"stop"}]}"#,
        "data: [DONE]",
    ];
    let anthropic = [
        "event: message_start\ndata: {\"message\":{\"content\":[],\"usage\":{\"output_tokens\":1}}}",
        r#"data: {"content_block":{"type":"text","text":""}}"#,
        r#"data: {"delta":{"type":"text_delta","text":"Two words"}}"#,
        r#"data: {"delta":{"type":"text_delta","text":" more"}}"#,
        r#"data: {"delta":{"stop_reason":"end_turn"},"usage":{"output_tokens":3}}"#,
    ];
    let ollama = [
        r#"{"response":"a"}"#,
        r#"{"response":"b"}"#,
        r#"{"response":"","done":true,"prompt_eval_count":26,"eval_count":2}"#,
    ];
    let unknown = ["data: a", "data: b", "data: c", "data: d", "data: e", "data: [DONE]"];
    for size in [1, 7, 1000] {
        assert_eq!(tokens_in("text/event-stream; charset=utf-8", &openai, size), (2, 3, 2));
        assert_eq!(tokens_in("text/event-stream", &anthropic, size), (2, 3, 3));
        assert_eq!(tokens_in("application/x-ndjson", &ollama, size), (0, 1, 2));
        assert_eq!(tokens_in("text/event-stream", &unknown, size), (0, 4, 5));
    }
}

#[test]
fn a_client_that_is_slow_to_send_or_quick_to_leave_counts_against_no_pod() {
    let mut rig = Rig::new(&["a", "b"], None);
    let (first, _) = rig.ask().unwrap();
    rig.wait(SECOND);
    rig.answer(first, Answer::whole(200));
    let (slow, _) = rig.ask().unwrap();
    rig.pool.edit(slow, |request| request.is_body_awaited = true);
    for _ in 0..100 {
        let (hasty, _) = rig.ask().unwrap();
        rig.wait(200 * MILLISECOND);
        rig.pool.end(rig.now, hasty, Answer::default());
        assert_eq!(rig.pool.open_pods().count(), 2);
    }
}

#[test]
fn only_an_engines_own_error_spoils_a_stream() {
    for (error, is_engines) in [
        (r#"{"code":500}"#, true),
        (r#""gone""#, true),
        (r#"{"code":400}"#, false),
        ("null", false),
    ] {
        let mut meter = TokenMeter::for_content_type(b"text/event-stream").unwrap();
        meter.add(0, format!("data: {{\"error\":{error}}}\n\n").as_bytes());
        assert_eq!(meter.has_error(), is_engines, "{error}");
    }
}
