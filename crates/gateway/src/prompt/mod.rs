//! A request's prompt, as far as routing needs it: its size, and a keyed hash of each of its prefixes.
//! None of its text is kept.
//!
//! ```text
//! a JSON body ─► body ─► values ─► digest ─► cutter ─► Prompt
//! ```

mod body;
mod cutter;
mod digest;
mod values;

use std::fmt;
use std::sync::Arc;

pub use self::body::Body;
pub use self::digest::Key;

/// Of one prompt. It takes one of about 50 MB to have so many.
pub const MOST_BLOCKS: usize = 1024;

/// How the paths end that OpenAI's, Anthropic's, Ollama's and llama.cpp's APIs take prompts on.
/// Others, such as `/tokenize` and `/v1/embeddings`, have the same fields and fill no cache.
const PATH_ENDINGS: [&str; 6] =
    ["/completions", "/completion", "/responses", "/messages", "/api/chat", "/api/generate"];

/// The default stands for a request that has none.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Prompt {
    /// In bytes of text.
    pub size: u32,
    pub blocks: Arc<[Block]>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Block {
    /// Of all that comes before its end. Two that agree by chance cost one request its warm pod.
    pub hash: u32,
    /// In bytes from the prompt's start.
    pub end: u32,
}

impl Prompt {
    /// Those that end behind so many bytes.
    pub fn blocks_behind(&self, bytes: u32) -> &[Block] {
        &self.blocks[self.blocks.partition_point(|block| block.end <= bytes)..]
    }
}

pub fn is_taken_at(path: &str) -> bool {
    PATH_ENDINGS.iter().any(|ending| path.ends_with(ending))
}

/// One word, for another gateway pod.
impl fmt::Display for Prompt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}", self.size)?;
        self.blocks.iter().try_for_each(|block| write!(f, ",{:x}:{:x}", block.hash, block.end))
    }
}

impl Prompt {
    pub fn parse(word: &str) -> Option<Self> {
        let number = |text: &str| u32::from_str_radix(text, 16).ok();
        let block = |text: &str| {
            let (hash, end) = text.split_once(':')?;
            Some(Block { hash: number(hash)?, end: number(end)? })
        };
        let mut parts = word.split(',');
        let size = number(parts.next()?)?;
        Some(Self { size, blocks: parts.take(MOST_BLOCKS).map(block).collect::<Option<_>>()? })
    }
}
