//! What gRPC says in its headers.

use http::{HeaderMap, Request};

use crate::kind::is_grpc;
use crate::time::{MILLISECOND, Moment, SECOND};

const TIMEOUT: &str = "grpc-timeout";
/// The header has room for eight digits.
const LARGEST_FIGURE: Moment = 99_999_999;

/// When a call's client gives up.
#[derive(Clone, Copy)]
pub struct Deadline(Moment);

impl Deadline {
    pub fn of(request: &Request<()>, arrived: Moment) -> Option<Self> {
        let text = is_grpc(request).then(|| request.headers().get(TIMEOUT))??.to_str().ok()?;
        let (figure, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
        let unit = match unit {
            "H" => 3600 * SECOND,
            "M" => 60 * SECOND,
            "S" => SECOND,
            "m" => MILLISECOND,
            "u" => 1000,
            "n" => 1,
            _ => return None,
        };
        Moment::from(figure.parse::<u32>().ok()?).checked_mul(unit)?.checked_add(arrived).map(Self)
    }

    /// The header counts from when it is sent, so the time held is taken off it.
    pub fn renew(self, request: &mut Request<()>, now: Moment) {
        let left = (self.0 - now).max(1000);
        let in_units = [(left / 1000, 'u'), (left / MILLISECOND, 'm'), (left / SECOND, 'S')];
        let fitting = in_units.into_iter().find(|(figure, _)| *figure <= LARGEST_FIGURE);
        if let Some(Ok(value)) = fitting.map(|(figure, unit)| format!("{figure}{unit}").try_into())
        {
            request.headers_mut().insert(TIMEOUT, value);
        }
    }
}

/// A call's status, as the like one in HTTP.
pub fn status(headers: &HeaderMap) -> Option<u16> {
    Some(match headers.get("grpc-status")?.as_bytes() {
        b"0" => 200,
        b"1" => 499,
        b"4" => 504,
        b"5" => 404,
        b"7" => 403,
        b"8" => 429,
        b"12" => 501,
        b"14" => 503,
        b"16" => 401,
        b"3" | b"6" | b"9" | b"10" | b"11" => 400,
        _ => 500,
    })
}
