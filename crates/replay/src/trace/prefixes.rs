//! Which requests begin alike. A trace gives each prompt as a list of block hashes; here they are one
//! tree, so that a conversation's many turns take the memory of its longest.

use std::num::NonZeroU32;
use std::sync::Arc;

use gpuscale_sim::engine::BLOCK_TOKENS;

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

/// Builds them from a column of lists such as `[0, 14, 15]`.
#[derive(Default)]
pub(super) struct HashColumn {
    prefixes: Prefixes,
    ids: foldhash::HashMap<(Option<PromptId>, i128), Option<PromptId>>,
    /// Why the column is of no use.
    fault: Option<&'static str>,
}

impl HashColumn {
    pub fn add(&mut self, cell: &str, input_tokens: u32) -> Option<PromptId> {
        if self.fault.is_some() || matches!(cell.trim(), "" | "null" | "[]") {
            return None;
        }
        self.try_add(cell, input_tokens).inspect_err(|fault| self.fault = Some(fault)).ok()?
    }

    fn try_add(&mut self, cell: &str, tokens: u32) -> Result<Option<PromptId>, &'static str> {
        let hashes: Vec<i128> =
            serde_json::from_str(cell).or(Err("a row's are not a list of whole numbers"))?;
        if hashes.len().abs_diff(tokens.div_ceil(BLOCK_TOKENS) as usize) > 1 {
            return Err("a row's are not one for each 512 tokens");
        }
        if self.ids.len() > BLOCK_LIMIT || self.ids.try_reserve(hashes.len()).is_err() {
            return Err("there are too many different ones to hold");
        }
        Ok(hashes.into_iter().fold(None, |parent, hash| {
            *self.ids.entry((parent, hash)).or_insert_with(|| self.prefixes.extend(parent))
        }))
    }

    /// With a sentence for the description.
    pub fn finish(self, name: &str) -> (Prefixes, String) {
        match self.fault {
            None => (self.prefixes, format!(" Prompts share the blocks in \"{name}\".")),
            Some(fault) => {
                (Prefixes::default(), format!(" No prefix is cached, since in \"{name}\" {fault}."))
            }
        }
    }
}
