//! A Kubernetes list that is written as text, item by item. A tree of JSON values would take far
//! more memory.

use axum::response::{IntoResponse, Response};
use http::header::CONTENT_TYPE;

pub struct JsonList(String);

impl JsonList {
    /// Neither name may need escaping. `room` is a guess at the items' bytes.
    pub fn new(kind: &str, api_version: &str, room: usize) -> Self {
        let mut text = String::with_capacity(room + 128);
        text.extend([
            r#"{"kind":""#,
            kind,
            r#"List","apiVersion":""#,
            api_version,
            r#"","metadata":{},"items":["#,
        ]);
        Self(text)
    }

    /// Adds one item, whose JSON is these parts joined.
    pub fn push<'a>(&mut self, parts: impl IntoIterator<Item = &'a str>) {
        if !self.0.ends_with('[') {
            self.0.push(',');
        }
        self.0.extend(parts);
    }
}

impl IntoResponse for JsonList {
    fn into_response(self) -> Response {
        ([(CONTENT_TYPE, "application/json")], self.0 + "]}").into_response()
    }
}
