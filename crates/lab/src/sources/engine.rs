//! A simulated vLLM that really queues, and its page.

use std::collections::VecDeque;
use std::fmt::Write;

/// How many requests one engine works on at once.
pub const SLOTS: usize = 8;
/// vLLM's own.
const BOUNDS: [f64; 11] = [0.3, 0.5, 0.8, 1.0, 1.5, 2.0, 2.5, 5.0, 10.0, 60.0, f64::INFINITY];

/// Times are seconds since the simulation began.
#[derive(Clone, Default)]
pub(crate) struct Engine {
    /// When each running request ends, and how long it waited.
    running: Vec<(f64, f64)>,
    /// When each waiting request came, and how long it will take.
    waiting: VecDeque<(f64, f64)>,
    /// The finished requests that waited at most each bound.
    finished: [u64; BOUNDS.len()],
}

impl Engine {
    pub fn in_flight(&self) -> usize {
        self.running.len() + self.waiting.len()
    }

    pub fn accept(&mut self, now: f64, duration: f64) {
        self.waiting.push_back((now, duration));
    }

    /// Gives the waits of the requests that begin now.
    pub fn advance(&mut self, now: f64) -> Vec<f64> {
        for (_, wait) in self.running.extract_if(.., |(end, _)| *end <= now) {
            self.finished
                .iter_mut()
                .zip(BOUNDS)
                .for_each(|(count, bound)| *count += u64::from(wait <= bound));
        }
        let starting = self.waiting.drain(..self.waiting.len().min(SLOTS - self.running.len()));
        let started: Vec<(f64, f64)> =
            starting.map(|(came, duration)| (now + duration, now - came)).collect();
        self.running.extend(&started);
        started.into_iter().map(|(_, wait)| wait).collect()
    }

    /// `steady` requests are in flight besides those that were sent.
    pub fn page(&self, steady: f64) -> String {
        let in_flight = self.in_flight() as f64 + steady;
        let running = in_flight.min(SLOTS as f64);
        let labels = r#"engine="0",model_name="simulated""#;
        let mut page = format!(
            "vllm:num_requests_running{{{labels}}} {running}\nvllm:num_requests_waiting{{{labels}}} {}\n\
             vllm:kv_cache_usage_perc{{{labels}}} {}\nvllm:request_success_total{{{labels}}} {}\n",
            in_flight - running,
            running / SLOTS as f64 / 2.0,
            self.finished[BOUNDS.len() - 1],
        );
        for (bound, count) in BOUNDS.iter().zip(self.finished) {
            let bound = bound.to_string().replace("inf", "+Inf");
            // Writing to a String cannot fail.
            let _ = writeln!(
                page,
                "vllm:request_queue_time_seconds_bucket{{{labels},le=\"{bound}\"}} {count}"
            );
        }
        page
    }
}
