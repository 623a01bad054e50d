//! Any body has no prompt, or one whose blocks are in order and within their limit. Another gateway pod
//! reads the same.
#![no_main]

use gpuscale_gateway::prompt::{Body, Key, MOST_BLOCKS, Prompt};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let prompt = Body::read(bytes, Some(Key(1))).prompt;
    assert!(prompt.blocks.len() <= MOST_BLOCKS.min(bytes.len()));
    assert!(prompt.blocks.iter().map(|block| block.end).chain([prompt.size]).is_sorted());
    assert_eq!(Prompt::parse(&prompt.to_string()), Some(prompt));
});
