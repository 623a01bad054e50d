//! Which requests begin alike. A trace gives each prompt as a list of block hashes; here they are one
//! tree, so that a conversation's many turns take the memory of its longest.

use std::hash::BuildHasher;
use std::num::NonZeroU32;
use std::sync::Arc;

use foldhash::quality::FixedState;
use gpuscale_core::text::excerpt;
use gpuscale_sim::engine::BLOCK_TOKENS;
use serde_json::value::RawValue;

/// In one trace. While it is read, each takes about 40 bytes.
const BLOCK_LIMIT: usize = 50_000_000;

/// A prompt's last block. It stands for the whole prompt.
pub type PromptId = NonZeroU32;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Prefixes {
    /// For the block with each id from 1: the one before it.
    parents: Vec<Option<PromptId>>,
}

impl Prefixes {
    pub fn is_empty(&self) -> bool {
        self.parents.is_empty()
    }

    /// A new block behind another, or at a prompt's start.
    pub fn extend(&mut self, parent: Option<PromptId>) -> Option<PromptId> {
        self.parents.push(parent);
        PromptId::new(self.parents.len() as u32)
    }

    /// The ids of its blocks, from the first.
    pub fn blocks(&self, last: PromptId) -> Arc<[u32]> {
        let parent = |id: &PromptId| self.parents[id.get() as usize - 1];
        let backward = Vec::from_iter(std::iter::successors(Some(last), parent));
        backward.iter().rev().map(|id| id.get()).collect()
    }
}

/// Builds them from a column of lists such as `[0, 14, 15]`. A hash is any value, as it is written.
#[derive(Default)]
pub(super) struct HashColumn {
    prefixes: Prefixes,
    ids: foldhash::HashMap<(Option<PromptId>, u64), Option<PromptId>>,
    /// Why the column is of no use.
    fault: Option<String>,
}

impl HashColumn {
    pub fn add(&mut self, cell: &str, input_tokens: u32) -> Option<PromptId> {
        if self.fault.is_some() || matches!(cell.trim(), "" | "null" | "[]") {
            return None;
        }
        self.try_add(cell, input_tokens).map_err(|fault| self.fault = Some(fault)).ok()?
    }

    /// The last block may be a part of one, or be left out.
    fn try_add(&mut self, cell: &str, tokens: u32) -> Result<Option<PromptId>, String> {
        let hashes: Vec<&RawValue> = serde_json::from_str(cell)
            .map_err(|_| format!("has \"{}\", which is no list", excerpt(cell)))?;
        let count = hashes.len();
        if !(tokens / BLOCK_TOKENS..=tokens.div_ceil(BLOCK_TOKENS)).contains(&(count as u32)) {
            return Err(format!(
                "has {count} for a prompt of {tokens} tokens, and each must stand for 512"
            ));
        }
        if self.ids.len() > BLOCK_LIMIT || self.ids.try_reserve(count).is_err() {
            return Err("has too many different ones to hold".into());
        }
        Ok(hashes.into_iter().fold(None, |parent, hash| {
            let hash = FixedState::default().hash_one(hash.get());
            *self.ids.entry((parent, hash)).or_insert_with(|| self.prefixes.extend(parent))
        }))
    }

    /// With a sentence for the description. A curve's row stands for many requests.
    pub fn finish(self, name: &str, is_of_curve: bool) -> (Prefixes, String) {
        let fault = match self.fault {
            _ if is_of_curve => "is in a curve".into(),
            Some(fault) => fault,
            None if self.prefixes.is_empty() => "is empty".into(),
            None => return (self.prefixes, format!(" Prompts share the blocks in \"{name}\".")),
        };
        (Prefixes::default(), format!(" No prefix is cached, since \"{name}\" {fault}."))
    }
}
