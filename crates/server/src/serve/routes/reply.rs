//! The parts of a reply that several routes give.

use axum::response::{IntoResponse, Response};
use gpuscale_core::catalog::field::LARGEST;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use serde::Serialize;

use crate::serve::failure::Failure;

const USUAL_ITEM_BYTES: usize = 256;

/// Serialises as `{}`.
#[derive(Serialize)]
pub struct Empty {}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct List<'a, T> {
    kind: String,
    api_version: &'a str,
    metadata: Empty,
    items: Vec<T>,
}

/// `kind` is that of the items.
pub fn list<T: Serialize>(kind: &str, api_version: &str, items: Vec<T>) -> Response {
    let mut body = Vec::with_capacity(USUAL_ITEM_BYTES * (items.len() + 1));
    let list = List { kind: format!("{kind}List"), api_version, metadata: Empty {}, items };
    match serde_json::to_writer(&mut body, &list) {
        Ok(()) => ([(CONTENT_TYPE, "application/json")], body).into_response(),
        Err(error) => Failure::new(StatusCode::INTERNAL_SERVER_ERROR, error).into_response(),
    }
}

pub fn timestamp(millis: i64) -> String {
    jiff::Timestamp::from_second(millis / 1000).unwrap_or_default().to_string()
}

/// Thousandths, rounded down, because the HPA rounds up: 800 over 7 Ready pods at a target of 80
/// must give 10 replicas, and 114.286 would give 11. The small allowance keeps 0.29 × 1000 =
/// 289.99999999999994 at 290.
pub fn quantity(value: f64) -> String {
    let thousandths = (value.min(LARGEST) * 1000.0 + 1e-6).floor() as i64;
    if thousandths % 1000 == 0 {
        (thousandths / 1000).to_string()
    } else {
        format!("{thousandths}m")
    }
}

#[cfg(test)]
mod tests {
    use super::quantity;

    #[test]
    fn quantities_round_down_to_thousandths_and_fit_the_hpa() {
        let quantities = [0.0, 45.0, 0.29, 800.0 / 7.0, -1.5, 1e30].map(quantity);
        assert_eq!(quantities, ["0", "45", "290m", "114285m", "-1500m", "9200000000000000"]);
    }
}
