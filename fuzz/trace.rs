//! Any trace is refused, or is in order and within the limits that the simulator relies on.
#![no_main]

use gpuscale_replay::trace::{Sizes, Trace};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(trace) =
        Trace::read(bytes, Sizes::Durations { input_token: 0.0002, output_token: 0.06 })
    {
        assert!(
            trace.requests[0].time == 0 && trace.requests.is_sorted_by_key(|request| request.time)
        );
        assert!(trace.warm_up() < trace.end() && trace.end() <= 93 * 86_400_000);
    }
});
