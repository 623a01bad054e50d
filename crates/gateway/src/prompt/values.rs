//! Turns the values of a JSON body into digests as they are read, with no tree. Neither the order of
//! an object's keys nor the way in which a string is escaped makes a difference.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::cutter::Cutter;
use super::digest::{Digest, Hashing};

/// In bytes of text. An image takes some hundred to some thousand tokens, however large its file.
const MEDIA_SIZE: u32 = 4096;
/// A number, as in a list of tokens; and the marks around a key, or around a message's role.
const TOKEN_SIZE: u32 = 4;
const MARKS_SIZE: u32 = 6;
/// Claude Code begins its system prompt with such a line, which differs in each request.
const BILLING_LINE: &str = "x-anthropic-billing-header";

/// What a value is to the model.
#[derive(Clone, Copy, PartialEq)]
pub enum Content {
    Text,
    /// An image, a sound or a file, or a list of them.
    Media,
    /// Media if it is in Base64, as Anthropic's images are.
    Data,
    /// It is about the request, and moves from turn to turn.
    Nothing,
}

/// Gives a key to a function, without a copy.
pub struct ByKey<F>(pub F);

/// A value as one piece.
#[derive(Clone, Copy)]
pub struct Whole<'a> {
    pub hashing: &'a Hashing,
    pub content: Content,
}

/// A text, or a list of messages or parts. Each gives the cutter its text, and then the rest of it as
/// one piece. So a string comes to the same as a list of one part with that text.
pub struct InPieces<'a> {
    pub hashing: &'a Hashing,
    pub cutter: &'a mut Cutter,
    /// The keys that lead to the text, from the outermost.
    pub text_keys: &'static [&'static str],
}

impl Content {
    fn under(key: &str) -> Self {
        match key {
            "image_url" | "images" | "video_url" | "audio_url" | "input_audio" | "file_data" => {
                Self::Media
            }
            "data" => Self::Data,
            "cache_control" => Self::Nothing,
            _ => Self::Text,
        }
    }
}

fn looks_like_base64(text: &str) -> bool {
    let start = text.as_bytes().get(..MEDIA_SIZE as usize);
    start.is_some_and(|it| {
        it.iter().all(|byte| byte.is_ascii_alphanumeric() || b"+/".contains(byte))
    })
}

/// Reads the value of an object's entry.
fn entry<'de, M: MapAccess<'de>>(
    hashing: &Hashing,
    (key, content): (Digest, Content),
    object: &mut M,
) -> Result<Digest, M::Error> {
    if content == Content::Nothing {
        return object.next_value().map(|IgnoredAny| Digest::default());
    }
    let entry = hashing.join(key, object.next_value_seed(Whole { hashing, content })?);
    Ok(Digest { size: entry.size.saturating_add(MARKS_SIZE), ..entry })
}

fn scalar(hashing: &Hashing, bits: u64) -> Digest {
    Digest { size: TOKEN_SIZE, ..hashing.of_text(&bits.to_le_bytes()) }
}

/// Each of the three takes whatever value comes.
macro_rules! seed_for_any_value {
    ($(impl<$($parameter:tt),*> $visitor:ty;)*) => {$(
        impl<'de, $($parameter),*> DeserializeSeed<'de> for $visitor
        where
            Self: Visitor<'de>,
        {
            type Value = <Self as Visitor<'de>>::Value;

            fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<Self::Value, D::Error> {
                json.deserialize_any(self)
            }
        }
    )*};
}

seed_for_any_value! {
    impl<F> ByKey<F>;
    impl<'a> Whole<'a>;
    impl<'a> InPieces<'a>;
}

impl<T, F: FnOnce(&str) -> T> Visitor<'_> for ByKey<F> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E>(self, key: &str) -> Result<T, E> {
        Ok(self.0(key))
    }
}

impl<'de> Visitor<'de> for Whole<'_> {
    type Value = Digest;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_str<E>(self, text: &str) -> Result<Digest, E> {
        let digest = self.hashing.of_text(text.as_bytes());
        let is_media = self.content == Content::Media
            || (self.content == Content::Data && looks_like_base64(text));
        Ok(if is_media { Digest { size: MEDIA_SIZE, ..digest } } else { digest })
    }

    fn visit_seq<S: SeqAccess<'de>>(self, mut list: S) -> Result<Digest, S::Error> {
        let mut all = Digest::default();
        while let Some(item) = list.next_element_seed(self)? {
            all = self.hashing.join(all, item);
        }
        Ok(all)
    }

    fn visit_map<M: MapAccess<'de>>(self, mut object: M) -> Result<Digest, M::Error> {
        let read_key = |key: &str| (self.hashing.of_text(key.as_bytes()), Content::under(key));
        let mut all = Digest::default();
        while let Some(key) = object.next_key_seed(ByKey(read_key))? {
            all.add(entry(self.hashing, key, &mut object)?);
        }
        Ok(if self.content == Content::Media { Digest { size: MEDIA_SIZE, ..all } } else { all })
    }

    fn visit_u64<E>(self, number: u64) -> Result<Digest, E> {
        Ok(scalar(self.hashing, number))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Digest, E> {
        Ok(scalar(self.hashing, number.cast_unsigned()))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Digest, E> {
        Ok(scalar(self.hashing, number.to_bits()))
    }

    fn visit_bool<E>(self, truth: bool) -> Result<Digest, E> {
        Ok(scalar(self.hashing, truth.into()))
    }

    fn visit_unit<E>(self) -> Result<Digest, E> {
        Ok(Digest::default())
    }
}

impl InPieces<'_> {
    fn inner(&mut self, text_keys: &'static [&'static str]) -> InPieces<'_> {
        InPieces { hashing: self.hashing, cutter: self.cutter, text_keys }
    }
}

impl<'de> Visitor<'de> for InPieces<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a text, tokens, or a list of messages or parts")
    }

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        let rest = match text.starts_with(BILLING_LINE) {
            true => text.split_once('\n').map_or("", |(_, rest)| rest),
            false => text,
        };
        self.cutter.add_text(self.hashing, rest);
        Ok(())
    }

    fn visit_seq<S: SeqAccess<'de>>(mut self, mut list: S) -> Result<(), S::Error> {
        while list.next_element_seed(self.inner(self.text_keys))?.is_some() {}
        Ok(())
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut object: M) -> Result<(), M::Error> {
        let Self { hashing, text_keys, .. } = self;
        let read_key = |key: &str| {
            let content = if key == "type" { Content::Nothing } else { Content::under(key) };
            (text_keys.first() != Some(&key)).then(|| (hashing.of_text(key.as_bytes()), content))
        };
        let mut rest = Digest::default();
        while let Some(other_key) = object.next_key_seed(ByKey(read_key))? {
            match other_key {
                Some(key) => rest.add(entry(hashing, key, &mut object)?),
                None => object.next_value_seed(self.inner(&text_keys[1..]))?,
            }
        }
        self.cutter.add(hashing, rest);
        Ok(())
    }

    fn visit_u64<E>(self, token: u64) -> Result<(), E> {
        self.cutter.add(self.hashing, scalar(self.hashing, token));
        Ok(())
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }
}
