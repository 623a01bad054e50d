//! OpenAI's and Ollama's lists, and their paths.

use bytes::Bytes;
use serde_json::{Value, json};

pub const OPENAI_LISTS: [&str; 2] = ["/v1/models", "/models"];
pub const OLLAMA_LIST: &str = "/api/tags";
/// What is loaded now, which is nothing while it sleeps.
pub const OLLAMA_LOADED: &str = "/api/ps";
const OLLAMA_VERSION: &str = "/api/version";
/// What the gateway asks a workload's pods unprompted.
pub const LEARNED_PATHS: [&str; 3] = [OPENAI_LISTS[0], OLLAMA_LIST, OLLAMA_VERSION];

/// Whether `part` has nothing that `whole` lacks.
pub fn is_within(part: &[u8], whole: &[u8]) -> bool {
    match names(part).zip(names(whole)) {
        Some((part, whole)) => part.iter().all(|name| whole.contains(name)),
        None => part == whole,
    }
}

/// Of OpenAI's or Ollama's list.
pub fn names(list: &[u8]) -> Option<Vec<String>> {
    let entries = entries(OPENAI_LISTS[0], list).or_else(|| entries(OLLAMA_LIST, list))?;
    Some(entries.into_iter().map(|(name, _)| name).collect())
}

/// Of a list in this path's format, each with its name.
pub fn entries(path: &str, list: &[u8]) -> Option<Vec<(String, Value)>> {
    let (field, key) = if path == OLLAMA_LIST { ("models", "name") } else { ("data", "id") };
    let mut list: Value = serde_json::from_slice(list).ok()?;
    let models = std::mem::take(list.get_mut(field)?.as_array_mut()?);
    models.into_iter().map(|model| Some((model[key].as_str()?.to_owned(), model))).collect()
}

pub fn entry(path: &str, name: &str) -> Value {
    match path {
        OLLAMA_LIST => json!({"name": name, "model": name}),
        _ => json!({"id": name, "object": "model", "created": 0, "owned_by": ""}),
    }
}

pub fn list_of(path: &str, names: &[String]) -> Bytes {
    list_of_entries(path, names.iter().map(|name| entry(path, name)).collect())
}

pub fn list_of_entries(path: &str, entries: Vec<Value>) -> Bytes {
    let list = match path {
        OLLAMA_LIST => json!({"models": entries}),
        _ => json!({"object": "list", "data": entries}),
    };
    list.to_string().into()
}

/// For the usual paths whose clients need JSON. Ollama gives this version where it knows none.
pub fn blank(path: &str) -> Option<Bytes> {
    Some(Bytes::from_static(match path {
        OLLAMA_LOADED => br#"{"models":[]}"#,
        OLLAMA_VERSION => br#"{"version":"0.0.0"}"#,
        "/version" | "/props" => b"{}",
        _ => return None,
    }))
}
