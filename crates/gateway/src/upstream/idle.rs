//! The connections to one port of a pod that carry no request.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// A request on a connection that the pod is just closing is lost, since it may have been seen. So
/// none is used after this long. Gunicorn closes after 2 s, and uvicorn and llama.cpp after 5.
const LONGEST_IDLE: Duration = Duration::from_secs(1);

/// The longest unused first.
pub struct Idle<C>(Mutex<VecDeque<Kept<C>>>);

struct Kept<C> {
    connection: C,
    since: Instant,
    pause: Duration,
}

impl<C> Default for Idle<C> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<C> Idle<C> {
    /// The newest that passes `check`.
    pub fn take(&self, check: impl Fn(C) -> Option<C>) -> Option<C> {
        let now = Instant::now();
        let mut all = self.0.lock();
        loop {
            let newest = all.iter().rposition(|kept| now - kept.since >= kept.pause)?;
            let Kept { connection, since, .. } = all.remove(newest)?;
            if let Some(connection) = check(connection).filter(|_| now - since < LONGEST_IDLE) {
                return Some(connection);
            }
        }
    }

    /// It is not used again before `pause` has passed.
    pub fn put(&self, connection: C, pause: Duration) {
        self.0.lock().push_back(Kept { connection, since: Instant::now(), pause });
    }

    /// In llama.cpp each open connection takes a thread.
    pub fn close_old(&self) {
        let mut all = self.0.lock();
        while all.pop_front_if(|kept| kept.since.elapsed() >= LONGEST_IDLE).is_some() {}
    }
}
