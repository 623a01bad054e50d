//! Any trace is refused, or is in order and within the limits that the simulator relies on.
#![no_main]

use gpuscale_replay::trace::{Log, Options, Sizes};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let options = Options::new(Sizes::Durations { input_token: 0.0002, output_token: 0.06 });
    if let Ok(Log { trace, .. }) = Log::read(bytes, &options) {
        assert!(
            trace.requests[0].time == 0 && trace.requests.is_sorted_by_key(|request| request.time)
        );
        assert!(trace.warm_up() < trace.end() && trace.end() <= 93 * 86_400_000);
    }
});
