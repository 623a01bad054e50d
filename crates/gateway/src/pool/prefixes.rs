//! What one pod's prefix cache probably holds: the blocks of the latest prompts that it was given, as
//! many as its KV cache has room for.

use gpuscale_core::parse::KvCache;
use hashlink::LinkedHashMap;

use crate::prompt::Prompt;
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
        let known = prompt.blocks.partition_point(|block| self.blocks.contains_key(&block.hash));
        prompt.size.saturating_sub(prompt.blocks[..known].last().map_or(0, |block| block.end))
    }

    /// It displaces nothing yet, but for the limit on memory. The engine may refuse it.
    pub fn add(&mut self, prompt: &Prompt, most_blocks: usize) {
        for (at, block) in prompt.blocks.iter().enumerate().rev() {
            let start = at.checked_sub(1).map_or(0, |before| prompt.blocks[before].end);
            let size = block.end.saturating_sub(start);
            self.bytes += u64::from(size);
            self.bytes -= u64::from(self.blocks.insert(block.hash, size).unwrap_or(0));
        }
        self.shrink_to(most_blocks, u64::MAX);
    }

    pub fn note_answer(&mut self, prompt: &Prompt) {
        self.room.new_bytes += u64::from(prompt.size);
        self.shrink_to(usize::MAX, self.room.bytes());
    }

    pub fn forget(&mut self, prompt: &Prompt) {
        for block in prompt.blocks.iter() {
            self.bytes -= u64::from(self.blocks.remove(&block.hash).unwrap_or(0));
        }
    }

    pub fn clear(&mut self) {
        *self = Self { room: std::mem::take(&mut self.room), ..Self::default() };
    }

    fn shrink_to(&mut self, blocks: usize, bytes: u64) {
        while (self.blocks.len() > blocks || self.bytes > bytes)
            && let Some((_, size)) = self.blocks.pop_front()
        {
            self.bytes -= u64::from(size);
        }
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
