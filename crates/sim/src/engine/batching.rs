//! Continuous batching with chunked prefill, as in vLLM: each step gives every answer one token and
//! reads some of the new prompts, and takes longer the more it holds.
//!
//! A request reserves its whole KV cache when it begins, so none is preempted.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use gpuscale_core::parse::KvCache;

use super::cache::Cache;
use super::request::{Ended, Event, Request, Size, seconds};
use super::tally::Tally;

/// Times are nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Batching {
    pub slots: u32,
    /// A step takes this long, and more for each answer and each prompt token in it.
    pub step: u64,
    pub for_answer: u64,
    pub for_prompt_token: u64,
    /// The most tokens in one step, and in the KV cache.
    pub step_tokens: u32,
    pub cache_tokens: u64,
}

impl Batching {
    /// Llama 3.1 8B under vLLM 0.8.4 on an A100, as fitted by the inference-sim project.
    pub const LLAMA_8B: Self = Self {
        slots: 256,
        step: 16_442_000,
        for_answer: 18_210,
        for_prompt_token: 47_840,
        step_tokens: 2048,
        cache_tokens: 467_280,
    };

    pub(super) fn work(&self, size: Size, token_limit: Option<f64>) -> f64 {
        let answer = f64::from(size.output_tokens);
        let own = seconds(self.for_prompt_token) * f64::from(size.input_tokens)
            + seconds(self.for_answer) * answer;
        let share_of_cache = (f64::from(size.input_tokens) + answer) / self.cache_tokens as f64;
        let share_of_batch = (1.0 / f64::from(self.slots)).max(share_of_cache);
        let step = seconds(self.step);
        let when_full = own + step * answer * share_of_batch.min(1.0);
        // The steps' fixed time takes `step / limit` of a pod, and leaves the rest.
        let reachable = token_limit.filter(|limit| *limit > step);
        reachable.map_or(when_full, |limit| when_full.max(own / (1.0 - step / limit)))
    }
}

pub(super) struct Batch {
    model: Batching,
    /// `None` while it is idle.
    step: Option<Step>,
    steps_done: u64,
    prompts: VecDeque<Prompt>,
    answers: BinaryHeap<Reverse<Answer>>,
    cache: Cache,
    left_waiting: usize,
    prompt_tokens: u64,
}

#[derive(Clone, Copy)]
struct Step {
    ends: u64,
    length: u64,
}

struct Prompt {
    request: Request,
    began: u64,
    /// The tokens that no step has taken yet.
    unread: u32,
    cached: u32,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Answer {
    last_step: u64,
    request: Request,
    began: u64,
    first_token: u64,
    cached: u32,
}

impl Batch {
    pub fn new(model: Batching) -> Self {
        Self {
            model,
            step: None,
            steps_done: 0,
            prompts: VecDeque::new(),
            answers: BinaryHeap::new(),
            cache: Cache::new(model.cache_tokens),
            left_waiting: 0,
            prompt_tokens: 0,
        }
    }

    pub fn running(&self) -> u32 {
        (self.prompts.len() + self.answers.len()) as u32
    }

    /// The requests that the present step had no room for.
    pub fn left_waiting(&self) -> usize {
        self.left_waiting
    }

    pub fn kv_cache(&self) -> KvCache {
        KvCache {
            tokens: self.model.cache_tokens as f64,
            prompt_tokens: Some(self.prompt_tokens as f64),
        }
    }

    pub fn wake(&mut self, now: u64, queue: &mut VecDeque<Request>) {
        if self.step.is_none() {
            self.begin_step(now, queue);
        }
    }

    pub fn advance(
        &mut self,
        now: u64,
        queue: &mut VecDeque<Request>,
        tally: &mut Tally,
        watch: &mut impl FnMut(Event),
    ) {
        while let Some(Step { ends, length }) = self.step.filter(|step| step.ends <= now) {
            let repeats = self.repeats(queue).min((now - ends) / length);
            let ends = ends + repeats * length;
            self.steps_done += 1 + repeats;
            tally.tokens(((1 + repeats) * self.answers.len() as u64) as f64, seconds(length));
            self.begin_answers(ends, tally, watch);
            self.end_answers(ends, tally, watch);
            self.begin_step(ends, queue);
        }
    }

    pub fn next_change(&self, queue: &VecDeque<Request>) -> Option<u64> {
        self.step.map(|Step { ends, length }| ends.saturating_add(self.repeats(queue) * length))
    }

    /// How many steps just like the present one follow it, unless a request comes.
    fn repeats(&self, queue: &VecDeque<Request>) -> u64 {
        let is_settled = self.prompts.is_empty() && queue.len() == self.left_waiting;
        let next = self.answers.peek().filter(|_| is_settled);
        next.map_or(0, |next| next.0.last_step - self.steps_done - 1)
    }

    fn begin_answers(&mut self, now: u64, tally: &mut Tally, watch: &mut impl FnMut(Event)) {
        while let Some(Prompt { request, began, cached, .. }) =
            self.prompts.pop_front_if(|it| it.unread == 0)
        {
            tally.first_token(seconds(now.saturating_sub(request.arrived)));
            self.prompt_tokens += u64::from(request.size.input_tokens);
            watch(Event::FirstToken(request.id));
            let last_step =
                self.steps_done + u64::from(request.size.output_tokens.saturating_sub(1));
            self.answers.push(Reverse(Answer {
                last_step,
                request,
                began,
                first_token: now,
                cached,
            }));
        }
    }

    fn end_answers(&mut self, now: u64, tally: &mut Tally, watch: &mut impl FnMut(Event)) {
        while self.answers.peek().is_some_and(|next| next.0.last_step <= self.steps_done)
            && let Some(Reverse(Answer { request, began, first_token, cached, .. })) =
                self.answers.pop()
        {
            self.cache.release(&request);
            let since_arrival = |time: u64| seconds(time.saturating_sub(request.arrived));
            let later_tokens = request.size.output_tokens.saturating_sub(1).max(1);
            let seen = Ended {
                id: request.id,
                waited: since_arrival(began),
                first_token: since_arrival(first_token),
                time_per_token: seconds(now - first_token) / f64::from(later_tokens),
                took: since_arrival(now),
                prompt_tokens: request.size.input_tokens,
                cached_tokens: cached,
            };
            tally.ended(&seen);
            watch(Event::Ended(seen));
        }
    }

    fn begin_step(&mut self, now: u64, queue: &mut VecDeque<Request>) {
        let answers = self.answers.len() as u32;
        let room = self.model.step_tokens.saturating_sub(answers).max(1);
        let mut left = room;
        if let Some(unfinished) = self.prompts.front_mut() {
            left -= unfinished.read(left);
        }
        while left > 0
            && let Some(request) = queue.pop_front_if(|request| self.has_room_for(request))
        {
            let cached = self.cache.hold(&request);
            let unread = request.size.input_tokens - cached;
            let mut prompt = Prompt { request, began: now, unread, cached };
            left -= prompt.read(left);
            self.prompts.push_back(prompt);
        }
        self.left_waiting = queue.len();

        let Batching { step, for_answer, for_prompt_token, .. } = self.model;
        let length =
            step + for_answer * u64::from(answers) + for_prompt_token * u64::from(room - left);
        let step = Step { ends: now.saturating_add(length), length };
        self.step = (self.running() > 0).then_some(step);
    }

    /// One that is too large for the cache runs alone.
    fn has_room_for(&self, request: &Request) -> bool {
        self.running() == 0
            || (self.running() < self.model.slots && self.cache.has_room_for(request))
    }
}

impl Prompt {
    /// Gives the tokens that it has read.
    fn read(&mut self, most: u32) -> u32 {
        let tokens = self.unread.min(most);
        self.unread -= tokens;
        tokens
    }
}
