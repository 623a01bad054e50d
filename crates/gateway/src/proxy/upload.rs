//! A request's body. While all that has been read of it is kept, it is *at hand*, and can be sent to
//! a second pod.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, Sleep, sleep};

use super::Stop;
use crate::refusal::Refusal;
use crate::wire::http1::READ_SIZE;
use crate::wire::{Client, Piece};

/// A body up to this size needs no room of its own. It mostly comes with its head.
const FIRST_PART: usize = READ_SIZE;
/// What a kept piece takes beside its bytes.
const PIECE_OVERHEAD: usize = size_of::<Bytes>();
/// A body may pause for this long. Its bytes earn that time back, at this many a second.
const LONGEST_PAUSE: Duration = Duration::from_secs(20);
const SLOWEST_RATE: u32 = 500;

pub struct Upload {
    length: Option<u64>,
    /// gRPC's may pause for any time.
    is_dialogue: bool,
    kept: Vec<Bytes>,
    /// Of those, in memory.
    size: usize,
    /// How many of them the present pod has had.
    sent: usize,
    is_at_hand: bool,
    room: Option<OwnedSemaphorePermit>,
    has_given_up_room: bool,
    /// The trailers, once it has been read.
    end: Option<Option<Box<HeaderMap>>>,
    patience: Duration,
    pause: Option<Pin<Box<Sleep>>>,
}

impl Upload {
    pub fn new(length: Option<u64>, is_dialogue: bool) -> Self {
        Self {
            length,
            is_dialogue,
            kept: Vec::new(),
            size: 0,
            sent: 0,
            is_at_hand: true,
            room: None,
            has_given_up_room: false,
            end: None,
            patience: LONGEST_PAUSE,
            pause: None,
        }
    }

    pub fn is_read(&self) -> bool {
        self.end.is_some()
    }

    /// Whether it may be more than a pod's socket takes while the pod reads nothing.
    pub fn is_large(&self) -> bool {
        self.length.is_none_or(|length| length > FIRST_PART as u64)
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn length(&self) -> Option<u64> {
        self.length
    }

    /// In bytes. `None` if it has enough, or no use for any.
    pub fn least_room_wanted(&self) -> Option<u64> {
        let least = self.length.unwrap_or(self.size as u64 + 1);
        let can_use_it = self.is_at_hand && !self.is_dialogue && !self.is_read();
        (can_use_it && least > self.room_bytes() as u64).then_some(least)
    }

    /// What it takes beside its room.
    pub fn size_without_room(&self) -> usize {
        if self.room.is_some() { 0 } else { self.size }
    }

    /// All that has been read, if that is at hand.
    pub fn pieces(&self) -> &[Bytes] {
        if self.is_at_hand { &self.kept } else { &[] }
    }

    /// The same in one.
    pub fn start(&self) -> Bytes {
        match self.pieces() {
            [only] => only.clone(),
            pieces => pieces.concat().into(),
        }
    }

    /// `None` unless it is all in memory.
    pub fn whole(&self) -> Option<Bytes> {
        (self.is_at_hand && self.is_read()).then(|| self.start())
    }

    /// Whether it can be read to its end and kept.
    fn fits(&self) -> bool {
        !self.is_large() || self.room.is_some()
    }

    pub fn take_room(&mut self, room: Option<OwnedSemaphorePermit>) {
        self.room = room;
    }

    /// Only once it has been read, and only room that is from there.
    pub fn give_up_room(&mut self, from: &Arc<Semaphore>) {
        let is_read = self.is_read();
        let room = self.room.take_if(|room| is_read && Arc::ptr_eq(room.semaphore(), from));
        self.has_given_up_room |= room.is_some();
    }

    pub fn has_given_up_room(&self) -> bool {
        self.has_given_up_room
    }

    /// For another pod, while it is at hand.
    pub fn rewind(&mut self) {
        self.sent = 0;
    }

    /// Whether it is the client's turn.
    pub fn is_awaited(&self) -> bool {
        self.pause.is_some() || (self.is_dialogue && !self.is_read())
    }

    pub fn is_dialogue(&self) -> bool {
        self.is_dialogue
    }

    pub fn is_at_hand(&self) -> bool {
        self.is_at_hand
    }

    /// It will not be sent again, so what has been sent is freed.
    pub fn let_go(&mut self) {
        self.is_at_hand = false;
        if self.sent == self.kept.len() {
            (self.kept, self.sent, self.size, self.room) = (Vec::new(), 0, 0, None);
        }
    }

    /// Reads into memory until it has all, or all that it may keep.
    pub fn poll_ahead(
        &mut self,
        cx: &mut Context<'_>,
        client: &mut dyn Client,
    ) -> Poll<Result<(), Stop>> {
        self.poll_while(cx, client, Self::may_keep_more)
    }

    /// Reads the first part, also of a body that is too large to keep.
    pub fn poll_start(
        &mut self,
        cx: &mut Context<'_>,
        client: &mut dyn Client,
    ) -> Poll<Result<(), Stop>> {
        self.poll_while(cx, client, |upload| upload.size < FIRST_PART || !upload.is_large())
    }

    fn poll_while(
        &mut self,
        cx: &mut Context<'_>,
        client: &mut dyn Client,
        wants_more: fn(&Self) -> bool,
    ) -> Poll<Result<(), Stop>> {
        while !self.is_read() && wants_more(self) {
            if let Some(data) = ready!(self.poll_client(cx, client))? {
                self.keep(data);
            }
        }
        Poll::Ready(Ok(()))
    }

    /// Whether the next piece for the pod is in memory already.
    pub fn has_kept_piece(&self) -> bool {
        self.sent < self.kept.len()
    }

    /// The next piece for the pod.
    pub fn poll_piece(
        &mut self,
        cx: &mut Context<'_>,
        client: &mut dyn Client,
    ) -> Poll<Result<Piece, Stop>> {
        loop {
            if let Some(data) = self.kept.get(self.sent) {
                self.sent += 1;
                return Poll::Ready(Ok(Piece::Data(data.clone())));
            }
            if !self.is_at_hand {
                self.let_go();
            }
            if let Some(trailers) = &self.end {
                return Poll::Ready(Ok(Piece::End(trailers.clone())));
            }
            match ready!(self.poll_client(cx, client))? {
                Some(data) if self.is_at_hand && self.may_keep_more() => self.keep(data),
                Some(data) => {
                    self.let_go();
                    return Poll::Ready(Ok(Piece::Data(data)));
                }
                None => {}
            }
        }
    }

    fn room_bytes(&self) -> usize {
        self.room.as_ref().map_or(FIRST_PART, |room| room.num_permits() * 1024)
    }

    fn may_keep_more(&self) -> bool {
        let room = self.room_bytes();
        match self.length {
            // Twice, for the overhead of small pieces.
            Some(_) => self.fits() && self.size < 2 * room,
            None => self.size < room,
        }
    }

    fn keep(&mut self, data: Bytes) {
        self.size += data.len() + PIECE_OVERHEAD;
        // A small chunk may lie among many bytes that are not the body's.
        let is_alone = self.length.is_some() || data.len() >= FIRST_PART / 2;
        self.kept.push(if is_alone { data } else { Bytes::copy_from_slice(&data) });
    }

    /// `None` at the end.
    fn poll_client(
        &mut self,
        cx: &mut Context<'_>,
        client: &mut dyn Client,
    ) -> Poll<Result<Option<Bytes>, Stop>> {
        let Poll::Ready(piece) = client.poll_piece(cx) else {
            if self.is_dialogue {
                return Poll::Pending;
            }
            let pause = self.pause.get_or_insert_with(|| Box::pin(sleep(self.patience)));
            return pause.as_mut().poll(cx).map(|()| Err(Refusal::SlowBody.into()));
        };
        Poll::Ready(match piece {
            Ok(Piece::Data(data)) => {
                self.earn_patience(data.len());
                Ok(Some(data))
            }
            Ok(Piece::End(trailers)) => {
                self.note_end(trailers);
                Ok(None)
            }
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                Err(Refusal::BadRequest("the request's body is broken").into())
            }
            Err(_) => Err(Stop::ClientLeft),
        })
    }

    /// A body of no stated length may have had too much room.
    fn note_end(&mut self, trailers: Option<Box<HeaderMap>>) {
        self.end = Some(trailers);
        self.pause = None;
        if let Some(room) = &mut self.room {
            room.split(room.num_permits().saturating_sub(self.size.div_ceil(1024)));
        }
    }

    fn earn_patience(&mut self, bytes: usize) {
        if let Some(pause) = self.pause.take() {
            self.patience = pause.deadline().saturating_duration_since(Instant::now());
        }
        if self.patience < LONGEST_PAUSE {
            let earned = Duration::from_secs(bytes as u64) / SLOWEST_RATE;
            self.patience = (self.patience + earned).min(LONGEST_PAUSE);
        }
    }
}
