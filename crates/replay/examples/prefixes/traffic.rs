//! Traffic whose prompts share prefixes. More load is more users, each with a conversation's own pauses;
//! speeding a trace up would flatter the cache.

use fastrand::Rng;
use gpuscale_replay::trace::{Prefixes, PromptId, Request, Trace};
use gpuscale_sim::USUAL_BEGINNING;
use gpuscale_sim::engine::{BLOCK_TOKENS, Size};

pub struct Turn {
    /// In seconds from the conversation's start.
    pub after: f64,
    pub size: Size,
    pub blocks: Vec<Block>,
}

#[derive(Clone, Copy)]
pub enum Block {
    /// All users who have it share it.
    Common(u32),
    /// Numbered within its conversation.
    Own(u32),
}

/// Conversations to draw from.
pub struct Traffic(pub Vec<Vec<Turn>>);

impl Traffic {
    /// Single requests: one of so many system prompts of 6,144 tokens, and 200 to 2,000 of their own.
    pub fn of_system_prompts(prompts: u32) -> Self {
        const BLOCKS: u32 = 12;
        let mut random = Rng::with_seed(1);
        let conversation = |number: u32| {
            let own_tokens = random.u32(200..2000);
            let first = number % prompts * BLOCKS;
            let common = (first..first + BLOCKS).map(Block::Common);
            let own = (0..own_tokens.div_ceil(BLOCK_TOKENS)).map(Block::Own);
            let size = Size::of_tokens(BLOCKS * BLOCK_TOKENS + own_tokens, random.u32(50..550));
            vec![Turn { after: 0.0, size, blocks: common.chain(own).collect() }]
        };
        Self((0..6000).map(conversation).collect())
    }

    /// At `rate` requests a second, times the `share` of the users who are there at each second.
    pub fn trace(&self, rate: f64, seconds: f64, seed: u64, share: impl Fn(f64) -> f64) -> Trace {
        let turns = || self.0.iter().flatten();
        let longest = turns().map(|turn| turn.after).fold(0.0, f64::max);
        let users = rate * (longest + seconds) * self.0.len() as f64 / turns().count() as f64;
        let mut random = Rng::with_seed(seed);
        let mut names = Names::default();
        let mut requests = Vec::new();
        for _ in 0..users as u64 {
            let conversation = &self.0[random.usize(..self.0.len())];
            let start = random.f64() * (longest + seconds) - longest;
            if random.f64() >= share(start) {
                continue;
            }
            names.own.clear();
            for turn in
                conversation.iter().filter(|it| (0.0..seconds).contains(&(start + it.after)))
            {
                let time = (1000.0 * (start + turn.after)) as u64;
                requests.push(Request { time, size: turn.size, prompt: names.of(&turn.blocks) });
            }
        }
        requests.sort_by_key(|request| request.time);
        Trace { beginning: USUAL_BEGINNING, requests, prefixes: names.prefixes }
    }
}

/// The ids that the blocks have in one trace.
#[derive(Default)]
struct Names {
    prefixes: Prefixes,
    common: Vec<Option<PromptId>>,
    /// Of the present user.
    own: Vec<Option<PromptId>>,
}

impl Names {
    fn of(&mut self, blocks: &[Block]) -> Option<PromptId> {
        blocks.iter().fold(None, |parent, block| {
            let (known, at) = match *block {
                Block::Common(at) => (&mut self.common, at as usize),
                Block::Own(at) => (&mut self.own, at as usize),
            };
            known.resize(known.len().max(at + 1), None);
            known[at] = known[at].or_else(|| self.prefixes.extend(parent));
            known[at]
        })
    }
}
