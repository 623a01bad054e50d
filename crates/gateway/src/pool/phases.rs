//! This gateway pod's own requests: the phase of each, and since when.

use crate::outcome::{Answer, Outcome};
use crate::request::{Phase, Request, RequestId};
use crate::time::Moment;

#[derive(Default)]
pub struct Phases {
    records: foldhash::HashMap<RequestId, Record>,
    last_request: RequestId,
    held_bytes: usize,
}

pub struct Record {
    request: Request,
    pub phase: Phase,
    pub arrived: Moment,
    /// For the last time.
    pub sent: Option<Moment>,
    first_byte: Option<Moment>,
}

impl Record {
    fn held_bytes(&self) -> usize {
        if self.phase.pod().is_none() { self.request.size } else { 0 }
    }
}

impl Phases {
    pub fn add(&mut self, now: Moment, request: Request) -> RequestId {
        let record =
            Record { request, phase: Phase::Receiving, arrived: now, sent: None, first_byte: None };
        self.held_bytes += record.held_bytes();
        self.last_request += 1;
        self.records.insert(self.last_request, record);
        self.last_request
    }

    pub fn get(&self, request: RequestId) -> Option<&Record> {
        self.records.get(&request)
    }

    pub fn edit(&mut self, request: RequestId, change: impl FnOnce(&mut Request)) {
        self.change(request, |record| change(&mut record.request));
    }

    /// Gives the phase that it leaves.
    pub fn enter(&mut self, now: Moment, request: RequestId, phase: Phase) -> Option<Phase> {
        self.change(request, |record| {
            match phase {
                Phase::Sent(_) => record.sent = Some(now),
                Phase::Answering(_) => record.first_byte = Some(now),
                _ => {}
            }
            std::mem::replace(&mut record.phase, phase)
        })
    }

    pub fn end(&mut self, now: Moment, request: RequestId, answer: Answer) -> Option<Outcome> {
        let record = self.records.remove(&request)?;
        self.held_bytes -= record.held_bytes();
        let Record { request, phase, arrived, sent, first_byte } = record;
        let pod = match phase {
            Phase::Sent(pod) | Phase::Answering(pod) => Some(pod),
            _ => None,
        };
        Some(Outcome {
            request,
            answer,
            arrived,
            held: sent.filter(|_| pod.is_some()).unwrap_or(now) - arrived,
            first_byte: first_byte.map(|time| time - arrived),
            duration: now - arrived,
            pod,
        })
    }

    pub fn records(&self) -> impl Iterator<Item = &Record> {
        self.records.values()
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    fn change<T>(&mut self, request: RequestId, edit: impl FnOnce(&mut Record) -> T) -> Option<T> {
        let record = self.records.get_mut(&request)?;
        self.held_bytes -= record.held_bytes();
        let outcome = edit(record);
        self.held_bytes += record.held_bytes();
        Some(outcome)
    }
}
