//! Gathers a prompt's pieces into blocks. Where a block ends depends only on what comes before, so a
//! conversation's next turn has the blocks of its last.

use super::digest::{Digest, Hashing};
use super::{Block, MOST_BLOCKS, Prompt};

/// A long text is cut into pieces of this many bytes.
const PIECE: usize = 512;
/// A block is at least this part of all before it. So a short chat has one for each message, 16 kB
/// have about 50, and 400 kB under 400.
const SMALLEST_PART: u32 = 128;
const SMALLEST_BLOCK: u32 = 16;

/// For one field of a body. Fields come in any order, so each is cut by itself.
#[derive(Default)]
pub struct Cutter {
    all: Digest,
    /// All that there was at each block's end.
    prefixes: Vec<Digest>,
}

impl Cutter {
    pub fn add_text(&mut self, hashing: &Hashing, text: &str) {
        for piece in text.as_bytes().chunks(PIECE) {
            self.add(hashing, hashing.of_text(piece));
        }
    }

    pub fn add(&mut self, hashing: &Hashing, piece: Digest) {
        if piece.size == 0 {
            return;
        }
        self.all = hashing.join(self.all, piece);
        let start = self.last_end();
        let is_full = self.all.size - start >= SMALLEST_BLOCK.max(start / SMALLEST_PART);
        if is_full && self.prefixes.len() < MOST_BLOCKS {
            self.prefixes.push(self.all);
        }
    }

    fn last_end(&self) -> u32 {
        self.prefixes.last().map_or(0, |prefix| prefix.size)
    }

    /// Puts the fields one behind the other. Prompts with different `scope` share no block.
    pub fn join(hashing: &Hashing, scope: u64, fields: &[Self]) -> Prompt {
        let mut before = Digest { hash: scope, size: 0 };
        let mut blocks = Vec::with_capacity(fields.iter().map(|it| it.prefixes.len() + 1).sum());
        for field in fields.iter().filter(|field| field.all.size > 0) {
            let rest = (field.all.size > field.last_end()).then_some(&field.all);
            blocks.extend(field.prefixes.iter().chain(rest).map(|prefix| {
                let Digest { hash, size } = hashing.join(before, *prefix);
                Block { hash: hash as u32, end: size }
            }));
            before = hashing.join(before, field.all);
        }
        blocks.truncate(MOST_BLOCKS);
        Prompt { size: before.size, blocks: blocks.into() }
    }
}
