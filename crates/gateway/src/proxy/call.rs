//! A request and its client, and what its body has said so far.

use http::Method;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};

use super::upload::Upload;
use crate::prompt::{self, Body, Key};
use crate::request::{Class, Request};
use crate::wire::{Client, RequestHead};

pub struct Call<'a> {
    pub client: &'a mut dyn Client,
    pub head: RequestHead,
    pub upload: Upload,
    /// A position among the gateway's.
    pub port: usize,
    /// Its model and its prompt are here only until the pool has them.
    pub request: Request,
    /// Whether its body may have a prompt that is yet to be read.
    pub awaits_prompt: bool,
    pub is_body_known: bool,
}

impl Call<'_> {
    /// In the gateway's memory.
    pub fn size(&self) -> usize {
        self.size_of_head() + self.upload.size()
    }

    pub fn size_of_head(&self) -> usize {
        let request = &self.head.message;
        let headers = request.headers().iter().map(|(name, it)| name.as_str().len() + it.len());
        let target = request.uri().path_and_query().map_or(0, |it| it.as_str().len());
        headers.sum::<usize>() + target + self.client.unread()
    }

    pub fn has_readable_body(&self) -> bool {
        let is_compressed =
            self.head.message.headers().get(CONTENT_ENCODING).is_some_and(|it| it != "identity");
        self.head.length != Some(0) && !is_compressed && !self.upload.is_dialogue()
    }

    /// One of no stated length may be one side of a dialogue, unless it says that it is JSON.
    pub fn will_body_end(&self) -> bool {
        self.head.length.is_some()
            || self.content_type().split(';').next() == Some("application/json")
    }

    pub fn may_have_prompt(&self) -> bool {
        self.head.message.method() == Method::POST
            && prompt::is_taken_at(self.head.message.uri().path())
            && self.has_readable_body()
            && self.will_body_end()
    }

    /// As much of it as is in memory.
    pub fn read_body(&mut self, key: Key) {
        self.is_body_known = self.upload.is_read();
        let key = (self.awaits_prompt && self.is_body_known).then_some(key);
        self.awaits_prompt &= !self.is_body_known;
        let Body { model, is_flex, prompt } = match self.content_type() {
            kind if kind.starts_with("multipart/") => Body::read_form(self.upload.pieces(), kind),
            _ => Body::read(&self.upload.start(), key),
        };
        self.request.model = model;
        self.request.prompt = prompt;
        if is_flex {
            self.request.caller.class = Class::Batch;
        }
    }

    /// For the pool.
    pub fn take_request(&mut self) -> Request {
        let rest = Request { caller: self.request.caller, ..Request::default() };
        std::mem::replace(&mut self.request, rest)
    }

    fn content_type(&self) -> &str {
        let kind = self.head.message.headers().get(CONTENT_TYPE);
        kind.and_then(|kind| kind.to_str().ok()).unwrap_or_default()
    }
}
