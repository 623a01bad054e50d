//! What a body says: its model, its class, and its prompt in the order in which an engine reads that.

use std::convert::Infallible;
use std::fmt;

use bytes::Bytes;
use futures::{FutureExt, stream};
use memchr::memmem;
use multer::Multipart;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::Prompt;
use super::cutter::Cutter;
use super::digest::{Digest, Hashing, Key};
use super::values::{ByKey, Content, InPieces, Whole};

/// Each with the keys that lead to its text, where it is a list of objects.
const FIELDS: [(&str, &[&str]); 9] = [
    ("tools", &[]),
    ("functions", &[]),
    ("instructions", &["content", "text"]),
    ("system", &["text"]),
    // Ollama's `generate` has the earlier turns here, as tokens.
    ("context", &[]),
    (IMAGES, &[]),
    ("messages", &["content", "text"]),
    ("input", &["content", "text"]),
    ("prompt", &[]),
];
const IMAGES: &str = "images";
const FLEX: &str = r#""flex""#;
const MODEL_NAME_LIMIT: usize = 256;

/// What the gateway takes from one.
#[derive(Debug, Default, PartialEq)]
pub struct Body {
    pub model: Option<Box<str>>,
    /// Whether it asks for OpenAI's slower tier, which makes it a batch request.
    pub is_flex: bool,
    pub prompt: Prompt,
}

enum Field {
    Model,
    ServiceTier,
    CacheSalt,
    /// A position in `FIELDS`.
    OfPrompt(usize),
    Other,
}

/// With no hashing, it passes over the prompt. What it has found stays, whatever follows.
struct Reader<'a> {
    hashing: Option<Hashing>,
    body: &'a mut Body,
}

impl Body {
    /// With no key it reads no prompt. Nor has one a prompt that is not a whole JSON object, or whose
    /// prompt is nested over 128 deep: that is for the pod to judge.
    pub fn read(bytes: &[u8], key: Option<Key>) -> Self {
        let mut body = Self::default();
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let mut json = serde_json::Deserializer::from_slice(text);
        let reader = Reader { hashing: key.map(Hashing::new), body: &mut body };
        if json.deserialize_map(reader).and_then(|()| json.end()).is_err() && key.is_some() {
            // A model may follow the fault.
            return Self::read(bytes, None);
        }
        body.model.take_if(|name| name.len() > MODEL_NAME_LIMIT);
        body
    }

    /// Of a multipart form, or of its start.
    pub fn read_form(pieces: &[Bytes], content_type: &str) -> Self {
        let find_model = async {
            let pieces = stream::iter(pieces.iter().cloned().map(Ok::<_, Infallible>));
            let mut form = Multipart::new(pieces, multer::parse_boundary(content_type).ok()?);
            loop {
                let field = form.next_field().await.ok()??;
                if field.name() == Some("model") {
                    return field.text().await.ok();
                }
            }
        };
        let model = find_model.now_or_never().flatten();
        let model = model.filter(|name| name.len() <= MODEL_NAME_LIMIT).map(Box::from);
        Self { model, ..Self::default() }
    }

    /// Far quicker than a reading. The word may lie across two pieces.
    pub fn may_be_flex(pieces: &[Bytes]) -> bool {
        let ends_within =
            |piece: &Bytes| piece.last().is_some_and(|it| FLEX.as_bytes().contains(it));
        pieces
            .iter()
            .any(|piece| ends_within(piece) || memmem::find(piece, FLEX.as_bytes()).is_some())
    }
}

impl Field {
    fn named(key: &str) -> Self {
        match key {
            "model" => Self::Model,
            "service_tier" => Self::ServiceTier,
            "cache_salt" => Self::CacheSalt,
            _ => {
                FIELDS.iter().position(|(name, _)| *name == key).map_or(Self::Other, Self::OfPrompt)
            }
        }
    }
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut object: M) -> Result<(), M::Error> {
        let Self { hashing, body } = self;
        let mut salt = Digest::default();
        let mut cutters: [Cutter; FIELDS.len()] = Default::default();
        while let Some(field) = object.next_key_seed(ByKey(Field::named))? {
            match (field, &hashing) {
                (Field::Model, _) => body.model = object.next_value()?,
                (Field::ServiceTier, _) => {
                    body.is_flex = object.next_value::<&RawValue>()?.get() == FLEX;
                }
                (Field::CacheSalt, Some(hashing)) => {
                    salt = object.next_value_seed(Whole { hashing, content: Content::Text })?;
                }
                (Field::OfPrompt(at), Some(hashing)) if FIELDS[at].0 == IMAGES => {
                    let images = Whole { hashing, content: Content::Media };
                    cutters[at].add(hashing, object.next_value_seed(images)?);
                }
                (Field::OfPrompt(at), Some(hashing)) => {
                    let (cutter, text_keys) = (&mut cutters[at], FIELDS[at].1);
                    object.next_value_seed(InPieces { hashing, cutter, text_keys })?;
                }
                _ => _ = object.next_value::<IgnoredAny>()?,
            }
        }
        if let Some(hashing) = &hashing {
            let model = hashing.of_text(body.model.as_deref().unwrap_or_default().as_bytes());
            body.prompt = Cutter::join(hashing, hashing.join(model, salt).hash, &cutters);
        }
        Ok(())
    }
}
