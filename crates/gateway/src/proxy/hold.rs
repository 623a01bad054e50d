//! A request's wait for its slot, within the limits on requests, bytes and time.

use std::sync::Arc;
use std::time::Duration;

use http::Request;
use hyper::body::Body;
use tokio::time::{Instant, timeout, timeout_at};

use super::refusal::Refusal;
use crate::backend::{Backend, Budget, Claim, Upload};
use crate::switchboard::{Switchboard, Ticket, Turn};

/// In a shorter queue a request is not parked, since it is not worth reading twice.
const LONG_QUEUE: usize = 32;
/// So much of a body is in memory in any case, or on its way there.
const FIRST_PART: usize = 64 << 10;
/// No one body takes more than this part of the budget.
const LARGEST_SHARE: usize = 8;
/// What a request that is not yet in the queue takes beside its bytes.
const OVERHEAD: usize = 4 << 10;
/// While the budget is nearly used up, a body must grow by this much in each period.
const LEAST_PROGRESS: usize = 16 << 10;
const PROGRESS_PERIOD: Duration = Duration::from_secs(1);

/// Of one gateway pod.
#[derive(Clone, Copy)]
pub struct Limits {
    pub requests: usize,
    pub bytes: usize,
    pub time: Duration,
}

pub struct Hold {
    limits: Limits,
    pub budget: Arc<Budget>,
}

pub struct Wait {
    turn: Turn,
    deadline: Instant,
    limit: Duration,
}

impl Wait {
    pub async fn until_over(&mut self) -> Result<Arc<Backend>, Refusal> {
        let turn = timeout_at(self.deadline, &mut self.turn).await;
        turn.map_err(|_| Refusal::HeldTooLong(self.limit))?.map_err(|_| Refusal::Paused)
    }
}

impl Hold {
    pub fn new(limits: Limits) -> Self {
        Self { limits, budget: Arc::new(Budget::new(limits.bytes)) }
    }

    /// For a request that waits outside the queue, where no limit on their number holds.
    pub fn admit(&self, request: &Request<Upload>) -> Result<Claim, Refusal> {
        let claim = self.budget.claim(OVERHEAD + head_size(request));
        self.check_bytes().map(|()| claim)
    }

    /// Before a request asks for a slot, so that a slow client does not keep one idle. A body of no
    /// stated length may be one side of a dialogue, and is not waited for.
    pub async fn gather(&self, request: &mut Request<Upload>) -> Result<(), Refusal> {
        if request.body().is_all_read() || request.body().size_hint().exact().is_none() {
            return Ok(());
        }
        let _claim = self.admit(request)?;
        let upload = request.body_mut();
        loop {
            let before = upload.bytes_ahead();
            if let Ok(outcome) = timeout(PROGRESS_PERIOD, self.read_enough(upload)).await {
                return outcome;
            }
            if self.budget.is_nearly_used() && upload.bytes_ahead() - before < LEAST_PROGRESS {
                return Err(Refusal::SlowBody);
            }
        }
    }

    async fn read_enough(&self, upload: &mut Upload) -> Result<(), Refusal> {
        while self.may_read_on(upload) {
            upload.read_ahead(&self.budget).await.map_err(|error| Refusal::from(&error))?;
            self.check_bytes()?;
        }
        Ok(())
    }

    pub fn begin(&self, turn: Turn, ticket: &Ticket) -> Wait {
        Wait {
            turn,
            deadline: Instant::from_std(ticket.arrived()) + self.limits.time,
            limit: self.limits.time,
        }
    }

    /// Reads the body meanwhile, since a client's leaving shows only behind all that it has sent.
    /// Gives `None` if the request has been read whole, and `may_park`.
    pub async fn wait(
        &self,
        board: &Switchboard,
        wait: &mut Wait,
        request: &mut Request<Upload>,
        may_park: impl Fn() -> bool,
    ) -> Result<Option<Arc<Backend>>, Refusal> {
        let _head = self.budget.claim(head_size(request));
        let held = board.view(|queue, _| queue.held());
        if held > self.limits.requests {
            return Err(Refusal::TooManyHeld(self.limits.requests));
        }
        let upload = request.body_mut();
        self.check_bytes()?;
        while !(upload.is_all_read() && held > LONG_QUEUE && may_park()) {
            let may_read = self.may_read_on(upload);
            tokio::select! {
                biased;
                backend = wait.until_over() => return backend.map(Some),
                read = upload.read_ahead(&self.budget), if may_read => {
                    read.map_err(|error| Refusal::from(&error))?;
                    self.check_bytes()?;
                }
            }
        }
        Ok(None)
    }

    /// The request that goes over the limit is refused, and the earlier ones stay.
    fn check_bytes(&self) -> Result<(), Refusal> {
        if self.budget.is_overdrawn() {
            return Err(Refusal::TooManyBytes(self.limits.bytes >> 20));
        }
        Ok(())
    }

    /// Large bodies get only half of the budget. What they have beyond it stays with their clients.
    fn may_read_on(&self, upload: &Upload) -> bool {
        let limit = self.budget.limit;
        let is_spare =
            upload.bytes_ahead() < limit / LARGEST_SHARE && self.budget.used() < limit / 2;
        !upload.is_all_read() && (upload.bytes_ahead() < FIRST_PART || is_spare)
    }
}

fn head_size(request: &Request<Upload>) -> usize {
    let headers = request.headers().iter().map(|(name, value)| name.as_str().len() + value.len());
    headers.sum::<usize>() + request.uri().path_and_query().map_or(0, |it| it.as_str().len())
}
