//! What stands before the pods: a Service, or gateway pods with the real pool.

use std::collections::{HashMap, VecDeque};

use gpuscale_gateway::outcome::Answer;
use gpuscale_gateway::pool::{Action, Orders, Pool};
use gpuscale_gateway::prompt::{Block, Prompt};
use gpuscale_gateway::request::{Caller, PodName, Request, RequestId};
use gpuscale_gateway::time::Moment;

use crate::plan::Setting;

const LINK: u64 = 1;

/// Requests and pods are known by their positions in the plan.
pub trait Front {
    fn arrive(&mut self, now: Moment, request: usize, size: usize);
    /// A request, and the pod that it is to go to. With none it is lost.
    fn next_start(&mut self, now: Moment) -> Option<(usize, Option<usize>)>;
    fn set_endpoint(&mut self, now: Moment, pod: usize, is_ready: bool);
    fn end(&mut self, _now: Moment, _request: usize, _answer: Answer) {}
    fn send(&mut self, _now: Moment, _request: usize) {}
    fn begin_answer(&mut self, _now: Moment, _request: usize, _status: u16) {}
    fn tick(&mut self, _now: Moment) {}
    /// These two say whether it takes the request back.
    fn cannot_connect(&mut self, _now: Moment, _request: usize, _pod: usize) -> bool {
        false
    }
    fn is_refused(&mut self, _now: Moment, _request: usize) -> bool {
        false
    }
}

/// As kube-proxy, with a connection for each request.
pub struct Service {
    is_ready: Vec<bool>,
    arrived: VecDeque<usize>,
    random: fastrand::Rng,
}

impl Service {
    pub fn new(setting: &Setting, seed: u64) -> Self {
        let random = fastrand::Rng::with_seed(!seed);
        Self { is_ready: vec![true; setting.pods], arrived: VecDeque::new(), random }
    }
}

impl Front for Service {
    fn arrive(&mut self, _: Moment, request: usize, _: usize) {
        self.arrived.push_back(request);
    }

    fn next_start(&mut self, _: Moment) -> Option<(usize, Option<usize>)> {
        let request = self.arrived.pop_front()?;
        let ready = Vec::from_iter((0..self.is_ready.len()).filter(|pod| self.is_ready[*pod]));
        Some((request, self.random.choice(ready)))
    }

    fn set_endpoint(&mut self, _: Moment, pod: usize, is_ready: bool) {
        self.is_ready[pod] = is_ready;
    }
}

pub struct Gateway {
    pools: Vec<Pool>,
    names: Vec<PodName>,
    /// By request: its gateway pod, and its id there. And the reverse.
    tickets: Vec<(usize, RequestId)>,
    requests: HashMap<(usize, RequestId), usize>,
    /// The prompts that the requests begin with. With 0 they have none.
    prefixes: u32,
    random: fastrand::Rng,
}

impl Gateway {
    pub fn new(setting: &Setting, prefixes: u32, seed: u64) -> Self {
        let mut gateway = Self {
            pools: (0..setting.gateway_pods).map(|_| Pool::new(0)).collect(),
            names: (0..setting.pods).map(|pod| pod.to_string().into()).collect(),
            tickets: Vec::new(),
            requests: HashMap::new(),
            prefixes,
            random: fastrand::Rng::with_seed(!seed),
        };
        let orders = Orders { limit: setting.limit, ..Orders::default() };
        gateway.pools.iter_mut().for_each(|pool| pool.set_orders(0, &orders));
        if let [granter, follower] = gateway.pools.as_mut_slice() {
            granter.add_follower(0, LINK);
            follower.follow(0, LINK);
        }
        (0..setting.pods).for_each(|pod| gateway.set_endpoint(0, pod, true));
        gateway
    }

    /// Once all requests have ended and all pods are well. What is left shows in the counts, or as a
    /// slot that a new request does not get.
    pub fn leak(&mut self, now: Moment, setting: &Setting) -> Option<String> {
        for pool in &self.pools {
            let in_flight: f64 = pool.page(now).backends.values().map(|it| it.in_flight).sum();
            if (pool.held(), in_flight) != (0, 0.0) {
                return Some(format!("{:?}", pool.page(now)));
            }
        }
        for (pool, name) in
            (0..self.pools.len()).flat_map(|pool| self.names.iter().map(move |it| (pool, it)))
        {
            // So that it is trusted anew. Its slots are counted by its name, and stay.
            self.pools[pool].remove_pod(now, name);
            self.pools[pool].set_pod(now, name, true);
        }
        let slots = setting.limit? as usize * setting.pods;
        (0..=slots).for_each(|_| self.arrive(now, self.tickets.len(), 0));
        let granted = std::iter::from_fn(|| self.next_start(now)).count();
        (granted != slots).then(|| format!("{granted} of {slots} slots are given out"))
    }

    /// 20 kB that it shares, and a hundredth of its size of its own.
    fn prompt(&mut self, request: usize, size: u32) -> Prompt {
        if self.prefixes == 0 || size == 0 {
            return Prompt::default();
        }
        let shared = Block { hash: self.random.u32(..self.prefixes), end: 20_000 };
        let own = Block { hash: self.prefixes + request as u32, end: shared.end + size / 100 };
        Prompt { size: own.end, blocks: [shared, own].into() }
    }

    fn with<T>(&mut self, request: usize, step: impl FnOnce(&mut Pool, RequestId) -> T) -> T {
        let (pool, id) = self.tickets[request];
        step(&mut self.pools[pool], id)
    }
}

impl Front for Gateway {
    fn arrive(&mut self, now: Moment, request: usize, size: usize) {
        let pool = self.random.usize(..self.pools.len());
        let prompt = self.prompt(request, size as u32);
        // As many callers as prefixes.
        let caller = Caller {
            credentials: size as u64 % u64::from(self.prefixes.max(1)),
            ..Caller::default()
        };
        let id = self.pools[pool].arrive(now, Request { caller, prompt, ..Request::default() });
        self.pools[pool].line_up(now, id);
        self.tickets.push((pool, id));
        self.requests.insert((pool, id), request);
    }

    fn next_start(&mut self, now: Moment) -> Option<(usize, Option<usize>)> {
        loop {
            let mut pools = self.pools.iter_mut().enumerate();
            match pools.find_map(|(at, pool)| Some((at, pool.next_action(now)?)))? {
                (at, Action::Send { link, message }) => {
                    self.pools[1 - at].receive(now, link, message)
                }
                (at, Action::Start { request, pod }) => {
                    return Some((self.requests[&(at, request)], pod.parse().ok()));
                }
            }
        }
    }

    fn set_endpoint(&mut self, now: Moment, pod: usize, is_ready: bool) {
        self.pools.iter_mut().for_each(|pool| pool.set_pod(now, &self.names[pod], is_ready));
    }

    fn end(&mut self, now: Moment, request: usize, answer: Answer) {
        self.with(request, |pool, id| pool.end(now, id, answer));
    }

    fn send(&mut self, now: Moment, request: usize) {
        self.with(request, |pool, id| pool.send(now, id));
    }

    fn begin_answer(&mut self, now: Moment, request: usize, status: u16) {
        self.with(request, |pool, id| pool.begin_answer(now, id, status));
    }

    fn tick(&mut self, now: Moment) {
        self.pools.iter_mut().for_each(|pool| pool.tick(now));
    }

    fn cannot_connect(&mut self, now: Moment, request: usize, pod: usize) -> bool {
        let name = self.names[pod].clone();
        self.with(request, |pool, id| {
            pool.set_pod(now, &name, false);
            pool.line_up(now, id);
        });
        true
    }

    fn is_refused(&mut self, now: Moment, request: usize) -> bool {
        self.with(request, |pool, id| pool.take_back(now, id, 503))
    }
}
