//! A simulated engine's page, as vLLM would write it.

use gpuscale_sim::engine::{Engine, Model};

/// Unless a workload is given another.
pub const USUAL_MODEL: Model = Model::Slots(8);
const LABELS: &str = r#"engine="0",model_name="simulated""#;

/// `steady` requests are in flight besides those that were sent.
pub(crate) fn page(engine: &Engine, model: Model, steady: f64) -> String {
    let slots = f64::from(model.slots());
    let in_flight = f64::from(engine.running() + engine.waiting()) + steady;
    let running = (f64::from(engine.running()) + steady).min(slots);
    let counters = engine.counters();
    let values = [
        ("num_requests_running", Some(running)),
        ("num_requests_waiting", Some(in_flight - running)),
        ("kv_cache_usage_perc", Some(running / slots / 2.0)),
        ("request_success_total", counters.completed),
        ("time_to_first_token_seconds_sum", counters.first_token_seconds),
        ("generation_tokens_total", counters.token_times.map(|sum| sum.count)),
        ("inter_token_latency_seconds_sum", counters.token_times.map(|sum| sum.seconds)),
    ];
    let line =
        |(name, value): (&str, Option<f64>)| Some(format!("vllm:{name}{{{LABELS}}} {}\n", value?));
    let mut page: String = values.into_iter().filter_map(line).collect();
    for (name, histogram) in [
        ("request_queue_time_seconds", &counters.waits),
        ("time_to_first_token_seconds", &counters.first_tokens),
        ("request_time_per_output_token_seconds", &counters.times_per_token),
    ] {
        for (bound, count) in histogram {
            let bound = bound.to_string().replace("inf", "+Inf");
            page += &format!("vllm:{name}_bucket{{{LABELS},le=\"{bound}\"}} {count}\n");
        }
    }
    page
}
