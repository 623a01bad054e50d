//! The pods and the clients, on virtual time. A pod queues what it has no slot for, and drops a
//! request whose client has left.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use gpuscale_gateway::outcome::{Answer, Ending};
use gpuscale_gateway::time::{MILLISECOND, Moment, SECOND};

use crate::front::Front;
use crate::plan::{Flaw, Kind, Plan};

const AT_ONCE: Moment = 2 * MILLISECOND;
const TICK: Moment = 100 * MILLISECOND;
/// The gateway's limits on a connect, and on a connection to a lost node.
const CONNECT_LIMIT: Moment = 2 * SECOND;
const LOST_AFTER: Moment = 60 * SECOND;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Arrival(usize),
    /// These three are of a fault.
    Begins(usize),
    Noticed(usize),
    Ends(usize),
    /// With the request's try. It does not happen if that is over.
    Step(usize, u32, Step),
    Impatience(usize),
    Tick,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    NoConnection(usize),
    Status(u16),
    FirstByte,
    Cut,
}

#[derive(Default)]
struct Pod {
    /// The one that began last, until it ends.
    fault: Option<usize>,
    queue: VecDeque<usize>,
    running: Vec<usize>,
}

#[derive(Clone, Default)]
struct Client {
    pod: Option<usize>,
    tries: u32,
    first_byte: Option<Moment>,
    has_ended: bool,
    has_run: bool,
}

pub struct World<'a> {
    plan: &'a Plan,
    front: &'a mut dyn Front,
    pub now: Moment,
    events: BinaryHeap<Reverse<(Moment, Event)>>,
    pods: Vec<Pod>,
    clients: Vec<Client>,
    unended: usize,
    pub lost: usize,
}

impl<'a> World<'a> {
    pub fn run(plan: &'a Plan, front: &'a mut dyn Front) -> Self {
        let mut world = Self {
            plan,
            front,
            now: 0,
            events: BinaryHeap::new(),
            pods: (0..plan.setting.pods).map(|_| Pod::default()).collect(),
            clients: vec![Client::default(); plan.arrivals.len()],
            unended: plan.arrivals.len(),
            lost: 0,
        };
        world.after(plan.arrivals[0].time, Event::Arrival(0));
        world.after(TICK, Event::Tick);
        for (number, fault) in plan.setting.faults.iter().enumerate() {
            world.after(fault.from, Event::Begins(number));
            world.after(fault.until, Event::Ends(number));
        }
        while let Some(Reverse((time, event))) = world.events.pop() {
            world.now = time;
            world.happen(event);
            while let Some((request, pod)) = world.front.next_start(time) {
                world.connect(request, pod);
            }
        }
        world
    }

    fn after(&mut self, span: Moment, event: Event) {
        self.events.push(Reverse((self.now + span, event)));
    }

    fn step_after(&mut self, span: Moment, request: usize, step: Step) {
        self.after(span, Event::Step(request, self.clients[request].tries, step));
    }

    fn fault(&self, pod: usize) -> Option<Kind> {
        self.pods[pod].fault.map(|number| self.plan.setting.faults[number].kind)
    }

    fn happen(&mut self, event: Event) {
        let Plan { setting, arrivals } = self.plan;
        match event {
            Event::Arrival(request) => {
                self.front.arrive(self.now, request, arrivals[request].size);
                self.after(arrivals[request].patience, Event::Impatience(request));
                if let Some(next) = arrivals.get(request + 1) {
                    self.after(next.time - self.now, Event::Arrival(request + 1));
                }
            }
            Event::Tick => {
                self.front.tick(self.now);
                if self.unended > 0 {
                    self.after(TICK, Event::Tick);
                }
            }
            Event::Begins(number) => self.begin_fault(number),
            Event::Noticed(number) | Event::Ends(number) => {
                let pod = setting.faults[number].pod;
                if self.pods[pod].fault == Some(number) {
                    let has_ended = event == Event::Ends(number);
                    if has_ended {
                        self.end_fault(pod);
                    }
                    self.front.set_endpoint(self.now, pod, has_ended);
                }
            }
            Event::Step(request, tries, step) if tries == self.clients[request].tries => {
                self.take_step(request, step);
            }
            Event::Step(..) => {}
            Event::Impatience(request) => {
                let Client { first_byte, has_ended, pod, .. } = self.clients[request];
                let is_stuck = pod.is_some_and(|pod| self.is_frozen(pod));
                if !has_ended && (first_byte.is_none() || is_stuck) {
                    self.end(
                        request,
                        Answer {
                            status: first_byte.and(Some(200)),
                            last_byte: first_byte,
                            ..Answer::default()
                        },
                    );
                }
            }
        }
    }

    fn is_frozen(&self, pod: usize) -> bool {
        matches!(self.fault(pod), Some(Kind::Hangs | Kind::Stalls | Kind::Vanishes))
    }

    fn requests_at(&self, pod: usize) -> Vec<usize> {
        self.pods[pod].running.iter().chain(&self.pods[pod].queue).copied().collect()
    }

    fn begin_fault(&mut self, number: usize) {
        let (pod, kind) =
            (self.plan.setting.faults[number].pod, self.plan.setting.faults[number].kind);
        self.end_fault(pod);
        self.front.set_endpoint(self.now, pod, true);
        self.pods[pod].fault = Some(number);
        kind.noticed_after().into_iter().for_each(|span| self.after(span, Event::Noticed(number)));
        if matches!(kind, Kind::Hangs | Kind::Stalls | Kind::Crashes | Kind::Vanishes) {
            for request in self.requests_at(pod) {
                self.clients[request].tries += 1;
                self.after(self.plan.arrivals[request].patience, Event::Impatience(request));
                match kind {
                    Kind::Crashes => self.step_after(0, request, Step::Cut),
                    Kind::Vanishes => self.step_after(LOST_AFTER, request, Step::Cut),
                    _ => {}
                }
            }
        }
    }

    /// A frozen pod is mended by a restart.
    fn end_fault(&mut self, pod: usize) {
        if self.is_frozen(pod) {
            for request in self.requests_at(pod) {
                self.end(request, Answer { ending: Ending::Cut, ..Answer::whole(502) });
            }
        }
        self.pods[pod].fault = None;
    }

    fn connect(&mut self, request: usize, pod: Option<usize>) {
        let Some(pod) = pod else { return self.end(request, Answer::whole(503)) };
        let arrival = &self.plan.arrivals[request];
        let fault = self.fault(pod);
        match fault {
            Some(Kind::Crashes) => return self.step_after(0, request, Step::NoConnection(pod)),
            Some(Kind::Vanishes) => {
                return self.step_after(CONNECT_LIMIT, request, Step::NoConnection(pod));
            }
            _ => self.front.send(self.now, request),
        }
        if fault == Some(Kind::Refuses) {
            return self.step_after(AT_ONCE, request, Step::Status(503));
        }
        assert!(!std::mem::replace(&mut self.clients[request].has_run, true), "it is sent twice");
        match fault {
            Some(Kind::Fails(share)) if arrival.luck < share => {
                self.step_after(AT_ONCE, request, Step::Status(500));
            }
            Some(Kind::LacksModel) => self.step_after(AT_ONCE, request, Step::Status(404)),
            _ if let Some(Flaw::Answered(status)) = arrival.flaw
                && !self.is_frozen(pod) =>
            {
                self.step_after(AT_ONCE, request, Step::Status(status))
            }
            _ => {
                self.clients[request].pod = Some(pod);
                self.pods[pod].queue.push_back(request);
                self.fill_slots(pod);
                if fault == Some(Kind::Stalls) && self.plan.setting.is_streamed {
                    self.step_after(AT_ONCE, request, Step::FirstByte);
                }
            }
        }
    }

    fn fill_slots(&mut self, pod: usize) {
        let Plan { setting, arrivals } = self.plan;
        let is_dead = self.is_frozen(pod) || self.fault(pod) == Some(Kind::Crashes);
        while !is_dead && self.pods[pod].running.len() < setting.slots as usize {
            let Some(request) = self.pods[pod].queue.pop_front() else { return };
            self.pods[pod].running.push(request);
            let (work, luck) = (arrivals[request].work, arrivals[request].luck);
            let (work, last) = match self.fault(pod) {
                Some(Kind::Slow(factor)) => ((work as f64 * factor) as Moment, Step::Status(200)),
                Some(Kind::Cuts(share)) if luck < share => (work / 4, Step::Cut),
                _ => (work, Step::Status(200)),
            };
            if setting.is_streamed {
                self.step_after(work / 10, request, Step::FirstByte);
            }
            self.step_after(work, request, last);
        }
    }

    fn take_step(&mut self, request: usize, step: Step) {
        let is_kept = self.plan.arrivals[request].is_kept;
        let cut = Answer { ending: Ending::Cut, ..Answer::whole(502) };
        match step {
            Step::NoConnection(pod) if self.front.cannot_connect(self.now, request, pod) => {
                // The gateway's own connections find out when it is back.
                if self.fault(pod).and_then(Kind::noticed_after).is_none() {
                    self.front.set_endpoint(self.now, pod, true);
                }
            }
            Step::Status(503) if is_kept && self.front.is_refused(self.now, request) => {}
            Step::NoConnection(_) | Step::Cut => self.end(request, cut),
            Step::FirstByte => {
                self.clients[request].first_byte = Some(self.now);
                self.front.begin_answer(self.now, request, 200);
            }
            Step::Status(status) => {
                self.front.begin_answer(self.now, request, status);
                self.end(request, Answer::whole(status));
            }
        }
    }

    fn end(&mut self, request: usize, answer: Answer) {
        let client = &mut self.clients[request];
        client.has_ended = true;
        client.tries += 1;
        self.unended -= 1;
        let is_served = answer == Answer::whole(200);
        self.lost += usize::from(!is_served && self.plan.arrivals[request].flaw.is_none());
        self.front.end(self.now, request, answer);
        if let Some(pod) = client.pod.take() {
            self.pods[pod].queue.retain(|other| *other != request);
            self.pods[pod].running.retain(|other| *other != request);
            self.fill_slots(pod);
        }
    }
}
