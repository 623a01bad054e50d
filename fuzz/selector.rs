//! A selector that parses prints as one that parses to the same.
#![no_main]

use gpuscale_core::selector::Selector;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(selector) = text.parse::<Selector>() {
        assert_eq!(selector.to_string().parse(), Ok(selector));
    }
});
