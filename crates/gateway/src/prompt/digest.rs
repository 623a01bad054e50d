//! Keyed hashes of the pieces of a prompt.

use std::hash::Hasher;

use foldhash::SharedSeed;
use foldhash::quality::FoldHasher;

/// A random secret of the gateway's pods, so that no client can work out a hash. The hash is a fast one,
/// and not cryptographic.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Key(pub u64);

pub struct Hashing {
    key: Key,
    seed: SharedSeed,
}

/// What is kept of a piece.
#[derive(Clone, Copy, Default)]
pub struct Digest {
    pub hash: u64,
    /// The bytes of text that it is worth.
    pub size: u32,
}

impl Key {
    pub fn hash(self, secret: &[u8]) -> u64 {
        Hashing::new(self).of_text(secret).hash
    }
}

impl Hashing {
    pub fn new(key: Key) -> Self {
        Self { key, seed: SharedSeed::from_u64(key.0) }
    }

    pub fn of_text(&self, text: &[u8]) -> Digest {
        let mut hasher = FoldHasher::with_seed(self.key.0, &self.seed);
        hasher.write(text);
        Digest { hash: hasher.finish(), size: text.len().try_into().unwrap_or(u32::MAX) }
    }

    /// Their order matters.
    pub fn join(&self, first: Digest, second: Digest) -> Digest {
        let mut hasher = FoldHasher::with_seed(self.key.0, &self.seed);
        hasher.write_u64(first.hash);
        hasher.write_u64(second.hash);
        Digest { hash: hasher.finish(), size: first.size.saturating_add(second.size) }
    }
}

impl Digest {
    /// Their order does not matter.
    pub fn add(&mut self, other: Self) {
        self.hash = self.hash.wrapping_add(other.hash);
        self.size = self.size.saturating_add(other.size);
    }
}
