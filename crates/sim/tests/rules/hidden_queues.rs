//! Engines that hide, cap or refuse their queues, beside one with true gauges. Their pages go through
//! the real parser.

use std::collections::HashMap;
use std::fmt::Write;
use std::time::Duration;

use gpuscale_core::parse::Histogram;
use gpuscale_sim::clients::Clients;
use gpuscale_sim::engine::{Batching, Model, Size};
use gpuscale_sim::front::{Front, Routing};
use gpuscale_sim::kubernetes::{Kind, Kubernetes, Pod, Template, Workload};
use gpuscale_sim::scaler::{Leader, Signal};
use gpuscale_sim::{Limits, SECOND, Timing, World};
use serde_json::json;

const SLOTS: u32 = 8;
const SECONDS: u64 = 3300;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Page {
    /// With whether it times its tokens.
    True(bool),
    /// With the most requests that it admits.
    TrtllmServe(u32),
    TritonTrtllm(u32),
    Tgi(u32),
    /// With the share of requests that it never counts again, since their clients have left.
    TritonVllm(f64),
}

fn buckets(name: &str, histogram: &Histogram, unit: f64) -> String {
    let mut text = String::new();
    for (bound, count) in histogram {
        writeln!(text, "{name}_bucket{{le=\"{}\"}} {count}", bound * unit).unwrap();
    }
    text
}

impl Page {
    fn of(self, pod: &Pod) -> String {
        let counters = pod.engine.counters();
        let (running, all) = (pod.engine.running(), pod.engine.running() + pod.engine.waiting());
        let completed = counters.completed.unwrap();
        let first_tokens = |name: &str| buckets(name, &counters.first_tokens, 1.0);
        let waits = |name: &str| buckets(name, &counters.waits, 1.0);
        let tokens = counters.token_times.unwrap();
        let first_token_seconds = counters.first_token_seconds.unwrap();
        match self {
            Self::True(_) => unreachable!(),
            Self::TrtllmServe(most) => {
                format!(
                    "trtllm_num_requests_running {}\ntrtllm_num_requests_waiting 0\n\
                     trtllm_num_scheduled_requests{{dp_rank=\"0\"}} {running}\n\
                     trtllm_max_num_active_requests {most}\ntrtllm_request_success_total {completed}\n\
                     trtllm_time_to_first_token_seconds_sum {first_token_seconds}\n",
                    all.min(most)
                ) + &waits("trtllm_request_queue_time_seconds")
                    + &first_tokens("trtllm_time_to_first_token_seconds")
            }
            Self::TritonTrtllm(most) => {
                let active = all.min(most);
                let gauges = [
                    ("scheduled", running),
                    ("waiting", active - running),
                    ("active", active),
                    ("max", most),
                ];
                let line = |(kind, it)| {
                    format!("nv_trt_llm_request_metrics{{request_type=\"{kind}\"}} {it}\n")
                };
                let name = "nv_inference_first_response_histogram_ms";
                gauges.map(line).concat()
                    + &format!(
                        "nv_inference_request_success {completed}\n{name}_sum {}\n",
                        first_token_seconds * 1000.0
                    )
                    + &buckets(name, &counters.first_tokens, 1000.0)
            }
            Self::Tgi(_) => {
                let refusals = counters
                    .refused
                    .map(|it| format!("tgi_request_failure{{err=\"overloaded\"}} {it}\n"));
                format!(
                    "tgi_batch_current_size {running}\ntgi_queue_size {}\ntgi_request_success {completed}\n",
                    all - running
                ) + &waits("tgi_request_queue_duration")
                    + &refusals.unwrap_or_default()
            }
            Self::TritonVllm(left) => {
                let arrived =
                    ((completed + f64::from(pod.engine.in_flight())) * (1.0 + left)).floor();
                format!(
                    "nv_inference_request_success {arrived}\nnv_inference_pending_request_count 0\n\
                     vllm:prompt_tokens_total 1\nvllm:generation_tokens_total {}\n\
                     vllm:time_per_output_token_seconds_sum {}\nvllm:e2e_request_latency_seconds_count {completed}\n\
                     vllm:time_to_first_token_seconds_sum {first_token_seconds}\n",
                    tokens.count, tokens.seconds
                ) + &first_tokens("vllm:time_to_first_token_seconds")
            }
        }
    }
}

#[derive(Debug)]
struct Outcome {
    /// Both in percent.
    late: f64,
    shown_late: f64,
    mean_pods: f64,
}

fn run(page: Page, on_first_tokens: bool, rate: fn(f64) -> f64, seed: u64) -> Outcome {
    let model = Model::Batching(Batching { slots: SLOTS, ..Batching::LLAMA_8B });
    let mut template = Template::new(model, 60 * SECOND);
    if let Page::Tgi(most) = page {
        template.most_requests = most;
    }
    let limit = Some(Duration::from_millis(2500));
    let (objective, limits) = match on_first_tokens {
        true => (json!({"firstToken": "2.5s"}), Limits { first_token: limit, ..Limits::default() }),
        false => (json!({"queueWait": "2.5s"}), Limits { queue_wait: limit, ..Limits::default() }),
    };
    let objects = Kubernetes::new(Workload::new("llm", Kind::Deployment, 6, template), |spec| {
        spec.max_replicas = 40;
        spec.objective = serde_json::from_value(objective).unwrap();
    });
    let mut world =
        World::new(objects, Front::new(Routing::LeastRequests, 0, seed), Timing::PROMPT, limits);
    let mut leader = Leader::new(Some(Signal::Requests));
    // trtllm-serve sets its gauges only when a request ends.
    let mut last_pages: HashMap<u32, (Option<f64>, String)> = HashMap::new();
    let write = move |pod: &Pod| {
        let completed = pod.engine.counters().completed;
        let last = last_pages.entry(pod.id).or_default();
        if last.0 != completed || !matches!(page, Page::TrtllmServe(_)) {
            *last = (completed, page.of(pod));
        }
        last.1.clone()
    };
    match page {
        Page::True(true) => {}
        Page::True(false) => leader.server.hide = |counters| counters.token_times = None,
        _ => leader.server.page_of = Some(Box::new(write)),
    }
    let mut clients = Clients::new(seed, false);
    // The last requests have time to end.
    for second in 0..SECONDS + 120 {
        let rate = if second < SECONDS { rate(second as f64) } else { 0.0 };
        clients.send(&mut world, rate, |length| Size::of_tokens(600, (250.0 * length) as u32));
        world.tick(&mut leader);
    }
    let attainment = leader.last_status().unwrap().attainment.unwrap().last_hour.unwrap();
    let record = world.finish();
    let late = record.strains.iter().filter(|strain| **strain > 1.0).count();
    Outcome {
        late: 100.0 * late as f64 / record.strains.len() as f64,
        shown_late: 100.0 - attainment,
        mean_pods: record.pods.iter().sum::<u32>() as f64 / record.pods.len() as f64,
    }
}

fn mean_of_seeds(page: Page, on_first_tokens: bool, rate: fn(f64) -> f64) -> Outcome {
    let runs = [1, 2].map(|seed| run(page, on_first_tokens, rate, seed));
    let mean =
        |figure: fn(&Outcome) -> f64| runs.iter().map(figure).sum::<f64>() / runs.len() as f64;
    Outcome {
        late: mean(|it| it.late),
        shown_late: mean(|it| it.shown_late),
        mean_pods: mean(|it| it.mean_pods),
    }
}

fn compare(rate: fn(f64) -> f64) {
    let mut wrong = Vec::new();
    for (page, on_first_tokens) in [
        (Page::TrtllmServe(2048), false),
        (Page::TrtllmServe(2 * SLOTS), true),
        (Page::TrtllmServe(SLOTS), false),
        (Page::TritonTrtllm(SLOTS), true),
        (Page::TritonVllm(0.0), true),
        (Page::TritonVllm(0.02), true),
        (Page::TritonVllm(0.02), false),
        (Page::Tgi(SLOTS), false),
        (Page::Tgi(2 * SLOTS), false),
    ] {
        let plain =
            mean_of_seeds(Page::True(matches!(page, Page::TritonVllm(_))), on_first_tokens, rate);
        let own = mean_of_seeds(page, on_first_tokens, rate);
        println!("{page:?}: {own:.2?}, and with true gauges {plain:.2?}");
        let is_right = own.late <= plain.late + 1.0
            && (own.shown_late - own.late).abs() <= 1.0
            && own.mean_pods <= 1.3 * plain.mean_pods;
        wrong.extend((!is_right).then_some(page));
    }
    assert_eq!(wrong, []);
}

#[test]
fn in_waves_an_engine_that_hides_its_queue_is_as_timely_as_one_that_shows_it() {
    compare(|time| 9.0 + 5.0 * (time / 300.0).sin());
}

#[test]
fn so_it_is_when_the_load_doubles_at_once() {
    compare(|time| if (1500.0..2400.0).contains(&time) { 16.0 } else { 8.0 });
}

#[test]
fn and_when_it_triples_within_a_minute() {
    compare(|time| 7.0 + 14.0 * ((time - 2000.0) / 60.0).clamp(0.0, 1.0));
}
