//! A KV cache with prefix caching, as vLLM's. Requests share the blocks of their prompts, and a block
//! that none holds stays until its room is needed. Sizes are tokens.

use std::collections::hash_map::Entry;

use foldhash::fast::FixedState;
use hashlink::LinkedHashMap;

use super::request::Request;

pub(super) struct Cache {
    size: u64,
    /// By the block's id.
    held: std::collections::HashMap<u32, Held, FixedState>,
    /// Each one's tokens. The first goes first, and of one prompt that is the end.
    free: LinkedHashMap<u32, u32, FixedState>,
    /// With the answers, and the parts of prompts that are in no block.
    held_tokens: u64,
    free_tokens: u64,
}

struct Held {
    holders: u32,
    tokens: u32,
}

/// What it shares with no other request.
fn own_tokens(request: &Request) -> u64 {
    let in_blocks: u32 = request.blocks().map(|(_, tokens)| tokens).sum();
    u64::from(request.size.input_tokens - in_blocks) + u64::from(request.size.output_tokens)
}

impl Cache {
    pub fn new(size: u64) -> Self {
        let (held, free) = Default::default();
        Self { size, held, free, held_tokens: 0, free_tokens: 0 }
    }

    pub fn has_room_for(&self, request: &Request) -> bool {
        let unheld = request.blocks().filter(|(id, _)| !self.held.contains_key(id));
        let unheld: u32 = unheld.map(|(_, tokens)| tokens).sum();
        self.held_tokens + u64::from(unheld) + own_tokens(request) <= self.size
    }

    /// Gives the tokens of its prompt that need not be computed. The last one always is.
    pub fn hold(&mut self, request: &Request) -> u32 {
        let mut cached = 0;
        let mut is_prefix = true;
        for (id, tokens) in request.blocks() {
            is_prefix &= self.hold_block(id, tokens);
            cached += if is_prefix { tokens } else { 0 };
        }
        self.held_tokens += own_tokens(request);
        while self.held_tokens + self.free_tokens > self.size
            && let Some((_, tokens)) = self.free.pop_front()
        {
            self.free_tokens -= u64::from(tokens);
        }
        cached.min(request.size.input_tokens.saturating_sub(1))
    }

    /// Says whether it was there.
    fn hold_block(&mut self, id: u32, tokens: u32) -> bool {
        let held = self.held.entry(id).or_insert(Held { holders: 0, tokens });
        held.holders += 1;
        if held.holders > 1 {
            return true;
        }
        self.held_tokens += u64::from(tokens);
        let free = self.free.remove(&id);
        self.free_tokens -= u64::from(free.unwrap_or(0));
        free.is_some()
    }

    pub fn release(&mut self, request: &Request) {
        self.held_tokens -= own_tokens(request);
        for (id, _) in request.blocks().rev() {
            let Entry::Occupied(mut held) = self.held.entry(id) else { continue };
            held.get_mut().holders -= 1;
            if held.get().holders == 0 {
                let tokens = held.remove().tokens;
                self.held_tokens -= u64::from(tokens);
                self.free_tokens += u64::from(tokens);
                self.free.insert(id, tokens);
            }
        }
    }
}
