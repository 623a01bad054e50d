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
    let list: Value = serde_json::from_slice(list).ok()?;
    let (models, key) = match &list["data"] {
        Value::Array(models) => (models, "id"),
        _ => (list["models"].as_array()?, "name"),
    };
    models.iter().map(|model| Some(model[key].as_str()?.to_owned())).collect()
}

pub fn list_of(path: &str, names: &[String]) -> Bytes {
    let each = |entry: fn(&String) -> Value| Value::from_iter(names.iter().map(entry));
    let list = if path == OLLAMA_LIST {
        json!({"models": each(|name| json!({"name": name, "model": name}))})
    } else {
        let entry =
            |name: &String| json!({"id": name, "object": "model", "created": 0, "owned_by": ""});
        json!({"object": "list", "data": each(entry)})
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
