//! What the answers show of a pod, and of a request's limits.

use super::*;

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
    rig.pool.begin_answer(rig.now, requests[1], 200);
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
