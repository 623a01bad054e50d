//! What is taken from a body as its prompt.
#![allow(clippy::unwrap_used)]

use gpuscale_gateway::prompt::{Body, Key, MOST_BLOCKS, Prompt};
use proptest::prelude::*;
use serde_json::{Value, json};

fn read(text: impl AsRef<[u8]>) -> Prompt {
    Body::read(text.as_ref(), Some(Key(7))).prompt
}

fn of(body: Value) -> Prompt {
    read(body.to_string())
}

/// The bytes that they begin with alike.
fn shared(a: &Prompt, b: &Prompt) -> u32 {
    let alike = a.blocks.iter().zip(b.blocks.iter()).take_while(|(a, b)| a == b);
    alike.last().map_or(0, |(block, _)| block.end)
}

fn text(topic: &str, bytes: usize) -> String {
    (0..)
        .map(|number| format!("{topic} {number}\n"))
        .flat_map(String::into_bytes)
        .take(bytes)
        .map(char::from)
        .collect()
}

fn messages(turns: usize) -> Vec<Value> {
    let message = |at: usize| {
        let role = ["user", "assistant"][at % 2];
        json!({"role": role, "content": text(&at.to_string(), 3000)})
    };
    (0..2 * turns - 1).map(message).collect()
}

#[test]
fn in_each_api_a_turn_begins_with_nearly_all_of_the_last() {
    let system = text("rules", 5000);
    let tools = json!([{"name": "look", "parameters": {"type": "object", "required": ["a"]}}]);
    let bodies = |turns: usize| {
        let prompt = text("story", 6000 * turns);
        [
            json!({"tools": tools, "messages": messages(turns), "seed": turns}),
            json!({"prompt": prompt, "max_tokens": turns}),
            json!({"prompt": Vec::from_iter(0..1500 * turns)}),
            json!({"instructions": system, "input": messages(turns), "tools": tools}),
            json!({"input": prompt}),
            json!({"system": [{"type": "text", "text": system}], "messages": messages(turns)}),
            json!({"system": system, "prompt": prompt, "options": {"seed": turns}}),
            json!({"context": Vec::from_iter(0..1500 * turns), "prompt": "and then?"}),
        ]
    };
    for (last, next) in bodies(2).map(of).iter().zip(bodies(3).map(of)) {
        assert!(last.size >= 9000 && next.size >= last.size + 6000, "{last:?}");
        assert!(shared(last, &next) + 512 > last.size, "{last:?}");
    }
}

#[test]
fn a_short_chat_is_told_from_another_with_the_same_system_prompt() {
    let chat = |lines: &[&str]| {
        let system = json!({"role": "system", "content": text("rules", 2000)});
        let lines = lines.iter().map(|line| json!({"role": "user", "content": line}));
        of(json!({"messages": Vec::from_iter([system].into_iter().chain(lines))}))
    };
    let next = chat(&["Where is Lima?", "In Peru.", "And Quito?"]);
    assert!(shared(&next, &chat(&["Where is Lima?"])) > shared(&next, &chat(&["What is a GPU?"])));
}

#[test]
fn claude_codes_marks_that_change_with_each_turn_are_no_part_of_it() {
    let (rules, question) = (text("rules", 4000), text("question", 900));
    let system = |number: u32| {
        let billing = format!("x-anthropic-billing-header: cch={number};");
        json!([{"type": "text", "text": billing}, {"type": "text", "text": rules}])
    };
    let marked =
        json!([{"type": "text", "text": question, "cache_control": {"type": "ephemeral"}}]);
    assert_eq!(
        of(json!({"system": system(1), "messages": [{"role": "user", "content": marked}]})),
        of(json!({"system": system(2), "messages": [{"role": "user", "content": question}]})),
    );
}

#[test]
fn another_model_salt_key_tool_or_role_shares_nothing_after_it() {
    let usual = json!({"model": "a", "cache_salt": "x", "tools": [{"name": "look"}], "messages": messages(2)});
    for (field, value) in [
        ("model", json!("b")),
        ("cache_salt", json!("y")),
        ("cache_salt", Value::Null),
        ("tools", json!([{"name": "leap"}])),
    ] {
        let mut other = usual.clone();
        other[field] = value;
        let (usual, other) = (of(usual.clone()), of(other));
        assert!(other.blocks.iter().all(|it| usual.blocks.iter().all(|own| own.hash != it.hash)));
    }
    let with_other_key = Body::read(usual.to_string().as_bytes(), Some(Key(8))).prompt;
    assert_eq!(shared(&of(usual.clone()), &with_other_key), 0);
    let mut other = usual.clone();
    other["messages"][1]["role"] = "tool".into();
    assert!((3000..6200).contains(&shared(&of(usual), &of(other))));
}

#[test]
fn an_image_counts_alike_whatever_its_size_and_is_told_from_another() {
    let bodies = |data: &str| {
        let message = |part: Value| json!({"messages": [{"role": "user", "content": [part]}]});
        let url = format!("data:image/png;base64,{data}");
        let image = json!({"type": "image", "source": {"type": "base64", "data": data}});
        [
            message(json!({"type": "image_url", "image_url": {"url": url}})),
            json!({"input": [{"role": "user", "content": [{"type": "input_image", "image_url": url}]}]}),
            message(json!({"type": "tool_result", "content": [image]})),
            message(image),
            json!({"messages": [{"role": "user", "images": [data]}]}),
            json!({"images": [data], "prompt": "What is it?"}),
        ]
    };
    for (small, large) in
        bodies(&"QUJD".repeat(2000)).map(of).iter().zip(bodies(&"QUJD".repeat(500_000)).map(of))
    {
        assert!((4096..4300).contains(&small.size), "{small:?}");
        assert_eq!((small.size, shared(small, &large)), (large.size, 0));
    }
    let document = json!({"type": "document", "source": {"data": text("page", 50_000)}});
    assert!(of(json!({"messages": [{"content": [document]}]})).size > 50_000);
}

#[test]
fn a_body_that_cannot_be_read_has_none() {
    let nested = format!(r#"{{"messages": {}{}}}"#, "[".repeat(100_000), "]".repeat(100_000));
    for body in
        [&nested, r#"{"prompt": "a"#, r#"{"prompt": "a"} x"#, r#"["prompt"]"#, "", "prompt=a"]
    {
        assert_eq!(Body::read(body.as_bytes(), Some(Key(7))), Body::default());
    }
}

#[test]
fn its_blocks_grow_with_it() {
    let blocks = |bytes: usize| of(json!({"prompt": text("story", bytes)})).blocks.len();
    assert_eq!([1000, 16_000, 400_000].map(blocks), [2, 32, 317]);
    assert_eq!(of(json!({"prompt": vec![1; 2_000_000]})).blocks.len(), MOST_BLOCKS);
}

fn values() -> impl Strategy<Value = Value> {
    let keys = "content|text|role|type|data|images|image_url|cache_control|[a-z]{1,3}";
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<u32>().prop_map(Value::from),
        "(?s).{0,700}".prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 40, 5, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..5).prop_map(Value::from),
            prop::collection::btree_map(keys, inner, 0..5).prop_map(Value::from_iter),
        ]
    })
}

/// With its keys in reverse, spaces, and every character escaped.
fn respell(value: &Value) -> String {
    let quote = |text: &str| {
        format!(
            "\"{}\"",
            String::from_iter(text.encode_utf16().map(|unit| format!("\\u{unit:04x}")))
        )
    };
    match value {
        Value::String(text) => quote(text),
        Value::Array(items) => {
            format!("[ {} ]", Vec::from_iter(items.iter().map(respell)).join(" , "))
        }
        Value::Object(entries) => {
            let entries =
                entries.iter().rev().map(|(key, it)| format!("{} : {}", quote(key), respell(it)));
            format!("{{\n{}\n}}", Vec::from_iter(entries).join(",\n"))
        }
        other => other.to_string(),
    }
}

proptest! {
    #[test]
    fn the_order_of_keys_escapes_and_other_fields_do_not_matter(
        messages in values(), tools in values(), system in values(), other in values(),
    ) {
        let mut body = json!({"model": "m", "messages": [messages, "end"], "tools": tools, "system": system});
        let prompt = of(body.clone());
        prop_assert!(prompt.size > 0 && prompt.blocks.last().unwrap().end == prompt.size);
        prop_assert_eq!(Prompt::parse(&prompt.to_string()), Some(prompt.clone()));
        body["metadata"] = other;
        prop_assert_eq!(read(respell(&body)), prompt);
    }
}
