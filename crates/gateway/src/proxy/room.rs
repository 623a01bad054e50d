//! The memory for bodies that are larger than their first part.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::upload::Upload;

/// Each body gets room for all of it or for none: a client's leaving shows only behind all that it has
/// sent, so half-read bodies would never make way.
pub struct Room {
    kibibytes: Arc<Semaphore>,
    largest_body: usize,
    /// Whether a body that is to be read has found none, since there last was plenty.
    is_missed: AtomicBool,
}

impl Room {
    /// A quarter of the limit is left for heads and first parts.
    pub fn new(limit: usize) -> Self {
        Self {
            kibibytes: Arc::new(Semaphore::new(limit / 4 * 3 / 1024)),
            largest_body: limit / 4,
            is_missed: AtomicBool::new(false),
        }
    }

    pub fn largest_body(&self) -> usize {
        self.largest_body
    }

    pub fn note_miss(&self) {
        self.is_missed.store(true, Relaxed);
    }

    pub fn is_missed(&self) -> bool {
        let is_scarce = self.free_bytes() < 2 * self.largest_body;
        self.is_missed.fetch_and(is_scarce, Relaxed) && is_scarce
    }

    /// Whether it needs room, or more of it, and could have that.
    pub fn is_wanted_by(&self, upload: &Upload) -> bool {
        upload.least_room_wanted().is_some_and(|least| least <= self.largest_body as u64)
    }

    /// Only what is free. A body of no stated length gets it in steps. Says whether it has got more.
    pub fn offer(&self, upload: &mut Upload) -> bool {
        self.is_wanted_by(upload) && self.give(upload, next_step(upload), 0)
    }

    /// The same for a body that cannot go on without. A large one leaves a reserve for the small ones.
    /// Where room is scarce it takes its last step at once, or several would wait for each other's.
    pub fn offer_with_reserve(&self, upload: &mut Upload) -> bool {
        let (bytes, reserve) = match next_step(upload) {
            small if small <= self.largest_body / 32 => (small, 0),
            step if self.free_bytes() >= step.saturating_add(2 * self.largest_body) => (step, 0),
            _ => (all_of(upload), self.largest_body / 2),
        };
        self.is_wanted_by(upload) && self.give(upload, bytes, reserve)
    }

    /// For a held request, in its order, to be given to `Upload::take_room`.
    pub fn wait_for(
        &self,
        upload: &mut Upload,
    ) -> Option<BoxFuture<'static, Option<OwnedSemaphorePermit>>> {
        self.is_wanted_by(upload).then(|| {
            upload.take_room(None);
            let permits = self.permits(all_of(upload));
            self.kibibytes.clone().acquire_many_owned(permits).map(Result::ok).boxed()
        })
    }

    /// From a body that is all in memory, and must wait. The hold counts it from then on.
    pub fn take_back(&self, upload: &mut Upload) {
        upload.give_up_room(&self.kibibytes);
    }

    fn give(&self, upload: &mut Upload, bytes: usize, reserve: usize) -> bool {
        upload.take_room(None);
        let room = self.kibibytes.clone().try_acquire_many_owned(self.permits(bytes)).ok();
        let room = room.filter(|_| self.free_bytes() >= reserve);
        let is_given = room.is_some();
        upload.take_room(room);
        is_given
    }

    fn free_bytes(&self) -> usize {
        self.kibibytes.available_permits() * 1024
    }

    fn permits(&self, bytes: usize) -> u32 {
        bytes.min(self.largest_body).div_ceil(1024) as u32
    }
}

fn next_step(upload: &Upload) -> usize {
    upload.length().map_or(2 * upload.size(), |length| length as usize)
}

fn all_of(upload: &Upload) -> usize {
    upload.length().map_or(usize::MAX, |length| length as usize)
}
