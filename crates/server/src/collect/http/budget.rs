//! Caps the bytes of the pages that are being read at once.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A node's page is some tens of KiB. One past this size waits for a slot, so it cannot hold up the
/// usual ones.
pub const LARGE: usize = 1 << 20;

#[derive(Clone)]
pub struct Budget {
    /// The bytes that all pages under that size may hold.
    small_bytes: Arc<Semaphore>,
    large_slots: Arc<Semaphore>,
}

impl Budget {
    pub fn new(small_mib: usize, large_slots: usize) -> Self {
        Self {
            small_bytes: Arc::new(Semaphore::new(small_mib << 20)),
            large_slots: Arc::new(Semaphore::new(large_slots)),
        }
    }
}

/// What one read holds of each of its budgets.
pub struct Claim<'a> {
    permits: Vec<(&'a Budget, Option<OwnedSemaphorePermit>)>,
    size: usize,
}

impl<'a> Claim<'a> {
    pub fn on(budgets: impl IntoIterator<Item = &'a Budget>) -> Self {
        Self { permits: budgets.into_iter().map(|budget| (budget, None)).collect(), size: 0 }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// Waits until the read may hold this many bytes.
    pub async fn grow(&mut self, size: usize) {
        let more = size.saturating_sub(self.size);
        for (budget, held) in self.permits.iter_mut().filter(|_| self.size <= LARGE && more > 0) {
            if size > LARGE {
                *held = budget.large_slots.clone().acquire_owned().await.ok();
            } else if let Ok(permit) =
                budget.small_bytes.clone().acquire_many_owned(more as u32).await
            {
                match held {
                    Some(held) => held.merge(permit),
                    None => *held = Some(permit),
                }
            }
        }
        self.size += more;
    }
}
