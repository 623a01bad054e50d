//! Reads a page of a list one object at a time, since a page of large objects can be 100 MB.

use std::fmt;
use std::io::{self, BufReader, Cursor, Read};
use std::pin::pin;
use std::time::Duration;

use anyhow::Context;
use futures::{AsyncBufRead, AsyncBufReadExt};
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::decode::Head;

const SILENCE_LIMIT: Duration = Duration::from_secs(30);

/// Hands each item to `take`, and gives the list's own metadata.
pub async fn read_page(
    body: impl AsyncBufRead,
    mut take: impl FnMut(&RawValue),
) -> anyhow::Result<Head> {
    let (chunks, received) = mpsc::channel(2);
    let (found, mut items) = mpsc::channel(8);
    // serde reads from a blocking source only.
    let parser = tokio::task::spawn_blocking(move || {
        let text = BufReader::new(Chunks { received, current: Cursor::default() });
        serde_json::Deserializer::from_reader(text).deserialize_map(Page(found))
    });
    let hand_over = async {
        while let Some(item) = items.recv().await {
            take(&item);
        }
    };
    let (fed, ()) = tokio::join!(feed(body, chunks), hand_over);
    fed?;
    Ok(parser.await??)
}

async fn feed(body: impl AsyncBufRead, chunks: mpsc::Sender<Vec<u8>>) -> anyhow::Result<()> {
    let mut body = pin!(body);
    loop {
        let chunk =
            timeout(SILENCE_LIMIT, body.fill_buf()).await.context("the list stalled")??.to_vec();
        body.consume_unpin(chunk.len());
        if chunk.is_empty() || chunks.send(chunk).await.is_err() {
            return Ok(());
        }
    }
}

struct Chunks {
    received: mpsc::Receiver<Vec<u8>>,
    current: Cursor<Vec<u8>>,
}

impl Read for Chunks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.position() == self.current.get_ref().len() as u64 {
            self.current = Cursor::new(self.received.blocking_recv().unwrap_or_default());
        }
        self.current.read(buffer)
    }
}

struct Page(mpsc::Sender<Box<RawValue>>);
struct Items<'a>(&'a mpsc::Sender<Box<RawValue>>);

impl<'de> Visitor<'de> for Page {
    type Value = Head;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a Kubernetes list")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Head, A::Error> {
        let mut head = None;
        while let Some(key) = members.next_key::<String>()? {
            match key.as_str() {
                "metadata" => head = Some(members.next_value()?),
                "items" => members.next_value_seed(Items(&self.0))?,
                _ => drop(members.next_value::<IgnoredAny>()?),
            }
        }
        head.ok_or_else(|| A::Error::missing_field("metadata"))
    }
}

impl<'de> DeserializeSeed<'de> for Items<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, items: D) -> Result<(), D::Error> {
        items.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Items<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list's items")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element()? {
            self.0.blocking_send(item).map_err(A::Error::custom)?;
        }
        Ok(())
    }
}
