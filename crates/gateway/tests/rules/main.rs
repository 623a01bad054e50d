//! The pool's rules and the judging of a request, one at a time.
#![allow(clippy::unwrap_used)]

mod answers;
mod plans;
mod prefixes;
mod routing;
mod turns;

use gpuscale_core::parse::{Stage, Verdict};
use gpuscale_gateway::outcome::{Answer, Deadlines, Ending, Outcome, Tokens};
use gpuscale_gateway::pool::{Action, AtZero, Orders, Pool, Scale};
use gpuscale_gateway::request::{Request, RequestId};
use gpuscale_gateway::time::{MILLISECOND, Moment, SECOND};
use gpuscale_gateway::tokens::TokenMeter;

struct Rig {
    pool: Pool,
    now: Moment,
}

impl Rig {
    fn new(pods: &[&str], limit: Option<u32>) -> Self {
        let mut pool = Pool::new(0);
        pool.set_orders(0, &Orders { limit, ..Orders::default() });
        pods.iter().for_each(|pod| pool.set_pod(0, &(*pod).into(), true));
        Self { pool, now: 0 }
    }

    /// The requests that are sent now, with their pods.
    fn sent(&mut self) -> Vec<(RequestId, String)> {
        let mut sent = Vec::new();
        while let Some(Action::Start { request, pod }) = self.pool.next_action(self.now) {
            self.pool.send(self.now, request);
            sent.push((request, pod.to_string()));
        }
        sent
    }

    fn ask(&mut self) -> Option<(RequestId, String)> {
        let request = self.pool.arrive(self.now, Request::default());
        self.pool.line_up(self.now, request);
        self.sent().pop()
    }

    fn answer(&mut self, request: RequestId, answer: Answer) {
        self.pool.begin_answer(self.now, request, answer.status.unwrap_or(200));
        self.pool.end(self.now, request, answer);
    }

    fn wait(&mut self, span: Moment) -> Vec<(RequestId, String)> {
        let mut sent = Vec::new();
        for _ in 0..span / (100 * MILLISECOND) {
            self.now += 100 * MILLISECOND;
            self.pool.tick(self.now);
            sent.extend(self.sent());
        }
        sent
    }

    /// Ten requests a second, each answered at once. Gives how many went to pod `a`.
    fn run(&mut self, seconds: usize, status: impl Fn(&str) -> u16) -> usize {
        let mut at_a = 0;
        for _ in 0..10 * seconds {
            let (request, pod) = self.ask().expect("it is held");
            at_a += usize::from(pod == "a");
            self.answer(request, Answer::whole(status(&pod)));
            self.wait(100 * MILLISECOND);
        }
        at_a
    }
}
