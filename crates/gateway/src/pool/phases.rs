//! This gateway pod's own requests: the phase of each, and since when.

use crate::outcome::{Answer, Outcome};
use crate::request::{Phase, PodName, Request, RequestId};
use crate::time::Moment;

#[derive(Default)]
pub struct Phases {
    records: foldhash::HashMap<RequestId, Record>,
    last_request: RequestId,
}

pub struct Record {
    pub request: Request,
    pub phase: Phase,
    pub arrived: Moment,
    /// For the last time.
    pub sent: Option<Moment>,
    first_byte: Option<Moment>,
}

impl Phases {
    pub fn add(&mut self, now: Moment, request: Request) -> RequestId {
        let record =
            Record { request, phase: Phase::Receiving, arrived: now, sent: None, first_byte: None };
        self.last_request += 1;
        self.records.insert(self.last_request, record);
        self.last_request
    }

    pub fn get(&self, request: RequestId) -> Option<&Record> {
        self.records.get(&request)
    }

    pub fn edit(&mut self, request: RequestId, change: impl FnOnce(&mut Request)) {
        if let Some(record) = self.records.get_mut(&request) {
            change(&mut record.request);
        }
    }

    pub fn enter(&mut self, now: Moment, request: RequestId, phase: Phase) {
        let Some(record) = self.records.get_mut(&request) else { return };
        match phase {
            Phase::Sent(_) => record.sent = Some(now),
            Phase::Answering(_) => record.first_byte = Some(now),
            _ => {}
        }
        record.phase = phase;
    }

    pub fn end(&mut self, now: Moment, request: RequestId, answer: Answer) -> Option<Outcome> {
        let record = self.records.remove(&request)?;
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

    /// The requests for which their pods owe a first byte: each one's pod, and when it was sent.
    pub fn unanswered(&self) -> impl Iterator<Item = (&PodName, Moment)> {
        self.records().filter_map(|record| match &record.phase {
            Phase::Sent(pod) if !record.request.is_body_awaited => Some((pod, record.sent?)),
            _ => None,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }
}
