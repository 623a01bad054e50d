//! The places for requests to the adapter. No one party may take them all, so that its slow names
//! hold up only itself.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{AcquireError, OwnedSemaphorePermit, Semaphore, SemaphorePermit};

const PLACES: usize = 32;
const PLACES_OF_A_PARTY: usize = 8;

pub struct Room {
    places: Semaphore,
    /// Of the parties that have a request under way.
    shares: Mutex<HashMap<String, Weak<Semaphore>>>,
}

/// Held while a request is under way.
pub struct Place<'a> {
    _in_share: OwnedSemaphorePermit,
    _in_room: SemaphorePermit<'a>,
}

impl Room {
    pub fn new() -> Self {
        Self { places: Semaphore::new(PLACES), shares: Mutex::default() }
    }

    pub async fn enter(&self, party: &str) -> Result<Place<'_>, AcquireError> {
        let in_share = self.share_of(party).acquire_owned().await?;
        Ok(Place { _in_share: in_share, _in_room: self.places.acquire().await? })
    }

    fn share_of(&self, party: &str) -> Arc<Semaphore> {
        let mut shares = self.shares.lock();
        shares.retain(|_, share| share.strong_count() > 0);
        shares.get(party).and_then(Weak::upgrade).unwrap_or_else(|| {
            let share = Arc::new(Semaphore::new(PLACES_OF_A_PARTY));
            shares.insert(party.into(), Arc::downgrade(&share));
            share
        })
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn take_all<'a>(room: &'a Room, party: &str) -> Vec<Place<'a>> {
        std::iter::from_fn(|| room.enter(party).now_or_never()?.ok()).collect()
    }

    #[test]
    fn a_party_that_takes_all_it_can_leaves_places_for_others() {
        let room = Room::new();
        let taken = ["a", "b", "c", "d", "e"].map(|party| take_all(&room, party));
        assert_eq!(taken.each_ref().map(Vec::len), [8, 8, 8, 8, 0]);
        drop(taken);
        assert_eq!(take_all(&room, "e").len(), 8);
        assert_eq!(room.shares.lock().len(), 1);
    }
}
