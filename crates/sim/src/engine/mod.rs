//! A simulated inference engine with its queue, which counts as vLLM does. Times are nanoseconds.
//! The lab uses it too.

mod batching;
mod cache;
mod request;
mod slots;
mod tally;

use std::collections::VecDeque;

use gpuscale_core::parse::{Counters, KvCache};

use self::batching::Batch;
pub use self::batching::Batching;
pub use self::request::{BLOCK_TOKENS, Ended, Event, MILLISECOND, Request, SECOND, Size, seconds};
use self::slots::Slots;
use self::tally::Tally;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Model {
    /// It runs this many requests at once, each as fast as it would alone.
    Slots(u32),
    Batching(Batching),
}

impl Model {
    pub fn slots(&self) -> u32 {
        match self {
            Self::Slots(slots) => *slots,
            Self::Batching(batching) => batching.slots,
        }
    }

    /// Of such requests. With long prompts, the KV cache is full before the slots are.
    pub fn most_running(&self, sizes: impl ExactSizeIterator<Item = Size>) -> f64 {
        let Self::Batching(batching) = self else { return self.slots().into() };
        let count = sizes.len() as f64;
        let tokens = sizes.map(|it| f64::from(it.input_tokens) + f64::from(it.output_tokens));
        let in_cache = batching.cache_tokens as f64 * count / tokens.sum::<f64>();
        in_cache.max(1.0).min(batching.slots.into())
    }

    /// The seconds of one pod that a request takes up, where the pod is as full as it can be, or as
    /// a limit on the seconds of a token allows.
    pub fn work(&self, size: Size, token_limit: Option<f64>) -> f64 {
        match self {
            Self::Slots(slots) => f64::from(size.milliseconds) / 1000.0 / f64::from(*slots),
            Self::Batching(batching) => batching.work(size, token_limit),
        }
    }
}

pub struct Engine {
    running: Running,
    queue: VecDeque<Request>,
    tally: Tally,
}

enum Running {
    Slots(Slots),
    Batch(Box<Batch>),
}

impl Engine {
    pub fn new(model: Model) -> Self {
        let (running, tally) = match model {
            Model::Slots(count) => (Running::Slots(Slots::new(count)), Tally::of_waits()),
            Model::Batching(model) => {
                (Running::Batch(Batch::new(model).into()), Tally::of_tokens())
            }
        };
        Self { running, queue: VecDeque::new(), tally }
    }

    pub fn running(&self) -> u32 {
        match &self.running {
            Running::Slots(slots) => slots.running(),
            Running::Batch(batch) => batch.running(),
        }
    }

    /// As its page has it. A batching engine sees a request only once the present step has ended.
    pub fn waiting(&self) -> u32 {
        match &self.running {
            Running::Slots(_) => self.queue.len() as u32,
            Running::Batch(batch) => batch.left_waiting().min(self.queue.len()) as u32,
        }
    }

    /// As a router counts them.
    pub fn in_flight(&self) -> u32 {
        self.running() + self.queue.len() as u32
    }

    pub fn counters(&self) -> &Counters {
        &self.tally.0
    }

    pub fn kv_cache(&self) -> Option<KvCache> {
        if let Running::Batch(batch) = &self.running { Some(batch.kv_cache()) } else { None }
    }

    /// Counts a request that it has had no room for.
    pub fn refuse(&mut self) {
        *self.tally.0.refused.get_or_insert(0.0) += 1.0;
    }

    /// It must have been advanced to the request's arrival.
    pub fn accept(&mut self, request: Request) {
        let now = request.arrived;
        self.queue.push_back(request);
        match &mut self.running {
            Running::Slots(slots) => slots.fill(now, &mut self.queue),
            Running::Batch(batch) => batch.wake(now, &mut self.queue),
        }
    }

    /// Hands each request that ends by then to `ended`.
    pub fn advance(&mut self, now: u64, mut ended: impl FnMut(&Ended)) {
        self.watch_until(now, |event| {
            if let Event::Ended(seen) = event {
                ended(&seen);
            }
        });
    }

    /// The same, with their first tokens too.
    pub fn watch_until(&mut self, now: u64, mut watch: impl FnMut(Event)) {
        let Self { running, queue, tally } = self;
        match running {
            Running::Slots(slots) => slots.advance(now, queue, tally, &mut watch),
            Running::Batch(batch) => batch.advance(now, queue, tally, &mut watch),
        }
    }

    /// No request ends before this, unless another comes.
    pub fn next_change(&self) -> Option<u64> {
        match &self.running {
            Running::Slots(slots) => slots.next_end(),
            Running::Batch(batch) => batch.next_change(&self.queue),
        }
    }

    /// The clients give up whose requests came before this time, and still wait.
    pub fn give_up(&mut self, arrived_before: u64, mut given_up: impl FnMut(Request)) {
        while let Some(request) = self.queue.pop_front_if(|it| it.arrived < arrived_before) {
            given_up(request);
        }
    }
}
