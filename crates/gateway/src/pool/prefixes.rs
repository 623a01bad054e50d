//! What one pod's prefix cache probably holds: the blocks of the latest prompts that it has served, as
//! many as its KV cache has room for.

use std::collections::hash_map::Entry;

use gpuscale_core::parse::KvCache;
use hashlink::LinkedHashMap;

use crate::prompt::{Block, Prompt};
use crate::time::{Moment, SECOND};

/// For an engine that does not say.
const USUAL_CACHE_TOKENS: f64 = 250_000.0;
/// English has about 4. An index that is too large does more harm than one that is too small.
const USUAL_TOKEN_BYTES: f64 = 3.0;
/// The most that is believed, however many prompts its engine has not counted.
const MOST_TOKEN_BYTES: f64 = 6.0;
/// The usual figure counts for this many tokens.
const USUAL_WEIGHT: f64 = 2000.0;
/// The part of the earlier readings that is kept at each further one.
const READINGS_KEPT: f64 = 0.9;
/// The answers take the rest of the cache.
const PART_FOR_PROMPTS: f64 = 0.95;
/// A pod's page is read once it has had so many more bytes, and so much time has passed.
const READING_BYTES: u64 = 64 << 10;
const READING_PERIOD: Moment = 10 * SECOND;
const PERIOD_WITHOUT_SIZE: Moment = 600 * SECOND;

#[derive(Default)]
pub struct Index {
    /// Each block's own size, by its hash. The least recently used is first, and of one prompt the end.
    blocks: LinkedHashMap<u32, u32, foldhash::fast::RandomState>,
    bytes: u64,
    /// The further blocks of the prompts that it has not answered yet, and how many have each. They
    /// displace nothing, since the engine may refuse them.
    coming: foldhash::HashMap<u32, u32>,
    room: Room,
}

/// How many bytes of prompts the KV cache holds.
#[derive(Default)]
struct Room {
    last_page: Option<KvCache>,
    /// Of the prompts that were answered since that was read.
    new_bytes: u64,
    asked_at: Option<Moment>,
    /// Of the same prompts, by the gateway's count and by the engine's. Both fade.
    bytes: f64,
    tokens: f64,
}

impl Index {
    /// The bytes behind its longest known prefix.
    pub fn uncached(&self, prompt: &Prompt) -> u32 {
        let is_known = |Block { hash, .. }: &Block| {
            self.blocks.contains_key(hash) || self.coming.contains_key(hash)
        };
        let known = &prompt.blocks[..prompt.blocks.partition_point(is_known)];
        prompt.size.saturating_sub(known.last().map_or(0, |block| block.end))
    }

    pub fn is_empty(&self) -> bool {
        self.blocks.is_empty()
    }

    pub fn expect(&mut self, blocks: &[Block]) {
        blocks.iter().for_each(|block| *self.coming.entry(block.hash).or_default() += 1);
    }

    pub fn stop_expecting(&mut self, blocks: &[Block]) {
        for block in blocks {
            match self.coming.entry(block.hash) {
                Entry::Occupied(count) if *count.get() == 1 => drop(count.remove_entry()),
                count => drop(count.and_modify(|count| *count -= 1)),
            }
        }
    }

    pub fn add(&mut self, prompt: &Prompt, most_blocks: usize) {
        for (at, block) in prompt.blocks.iter().enumerate().rev() {
            let start = at.checked_sub(1).map_or(0, |before| prompt.blocks[before].end);
            let size = block.end.saturating_sub(start);
            self.bytes += u64::from(size);
            self.bytes -= u64::from(self.blocks.insert(block.hash, size).unwrap_or(0));
        }
        self.room.new_bytes += u64::from(prompt.size);
        let most_bytes = self.room.bytes();
        while (self.blocks.len() > most_blocks || self.bytes > most_bytes)
            && let Some((_, size)) = self.blocks.pop_front()
        {
            self.bytes -= u64::from(size);
        }
    }

    pub fn forget(&mut self, blocks: &[Block]) {
        for block in blocks {
            self.bytes -= u64::from(self.blocks.remove(&block.hash).unwrap_or(0));
        }
    }

    pub fn clear(&mut self) {
        self.blocks = LinkedHashMap::default();
        self.bytes = 0;
    }
}

/// The pod's page.
impl Index {
    /// Says whether it should be read now.
    pub fn ask_for_page(&mut self, now: Moment) -> bool {
        let Room { last_page, new_bytes, asked_at, .. } = &mut self.room;
        let period = if last_page.is_some() { READING_PERIOD } else { PERIOD_WITHOUT_SIZE };
        let is_due = *new_bytes >= READING_BYTES && asked_at.is_none_or(|at| now - at >= period);
        *asked_at = if is_due { Some(now) } else { *asked_at };
        is_due
    }

    pub fn note_page(&mut self, page: KvCache) {
        let before = self.room.last_page.replace(page).and_then(|it| it.prompt_tokens);
        let new_bytes = std::mem::take(&mut self.room.new_bytes) as f64;
        match page.prompt_tokens.zip(before).map(|(now, before)| now - before) {
            // It has restarted.
            Some(..0.0) => self.clear(),
            Some(new_tokens) => {
                self.room.bytes = READINGS_KEPT * self.room.bytes + new_bytes;
                self.room.tokens = READINGS_KEPT * self.room.tokens + new_tokens;
            }
            None => {}
        }
    }
}

impl Room {
    fn bytes(&self) -> u64 {
        let tokens = self.last_page.map_or(USUAL_CACHE_TOKENS, |page| page.tokens);
        let each = (self.bytes + USUAL_WEIGHT * USUAL_TOKEN_BYTES) / (self.tokens + USUAL_WEIGHT);
        (PART_FOR_PROMPTS * tokens * each.min(MOST_TOKEN_BYTES)) as u64
    }
}
