//! The memory that unfinished and held requests may take together.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub struct Budget {
    pub limit: usize,
    used: AtomicUsize,
}

/// A part of the budget, until it is dropped.
#[derive(Default)]
pub struct Claim(Option<(Arc<Budget>, usize)>);

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self { limit, used: AtomicUsize::new(0) }
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// It is for bytes that are in memory already, so it cannot fail.
    pub fn claim(self: &Arc<Self>, bytes: usize) -> Claim {
        self.used.fetch_add(bytes, Relaxed);
        Claim(Some((self.clone(), bytes)))
    }

    pub fn is_nearly_used(&self) -> bool {
        self.used() > self.limit / 4 * 3
    }

    pub fn is_overdrawn(&self) -> bool {
        self.used() > self.limit
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Some((budget, bytes)) = &self.0 {
            budget.used.fetch_sub(*bytes, Relaxed);
        }
    }
}
