//! Which fields of a JSON body are its prompt, and in which order an engine reads them.

use std::fmt;

use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};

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
const MODEL_NAME_LIMIT: usize = 256;

/// What the gateway takes from one.
#[derive(Debug, Default, PartialEq)]
pub struct Body {
    pub model: Option<Box<str>>,
    pub prompt: Prompt,
}

enum Field {
    Model,
    CacheSalt,
    /// A position in `FIELDS`.
    OfPrompt(usize),
    Other,
}

/// With no hashing, it passes over the prompt.
struct Reader(Option<Hashing>);

impl Body {
    /// With no key it reads only the model. Anything that is not a JSON object, or has a prompt that is
    /// nested over 128 deep, gives the default: it is for the pod to judge.
    pub fn read(bytes: &[u8], key: Option<Key>) -> Self {
        let mut json = serde_json::Deserializer::from_slice(bytes);
        let body = json.deserialize_map(Reader(key.map(Hashing::new)));
        body.and_then(|body| json.end().map(|()| body)).unwrap_or_default()
    }
}

impl Field {
    fn named(key: &str) -> Self {
        match key {
            "model" => Self::Model,
            "cache_salt" => Self::CacheSalt,
            _ => {
                FIELDS.iter().position(|(name, _)| *name == key).map_or(Self::Other, Self::OfPrompt)
            }
        }
    }
}

impl<'de> Visitor<'de> for Reader {
    type Value = Body;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut object: M) -> Result<Body, M::Error> {
        let mut model: Option<Box<str>> = None;
        let mut salt = Digest::default();
        let mut cutters: [Cutter; FIELDS.len()] = Default::default();
        while let Some(field) = object.next_key_seed(ByKey(Field::named))? {
            match (field, &self.0) {
                (Field::Model, _) => model = object.next_value()?,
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
        let prompt = self.0.map(|hashing| {
            let model = hashing.of_text(model.as_deref().unwrap_or_default().as_bytes());
            Cutter::join(&hashing, hashing.join(model, salt).hash, &cutters)
        });
        Ok(Body {
            model: model.filter(|name| name.len() <= MODEL_NAME_LIMIT),
            prompt: prompt.unwrap_or_default(),
        })
    }
}
