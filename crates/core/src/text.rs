//! From untrusted text to something safe to print.

/// Outside text made fit for a reason, a log or a terminal: short, with control characters escaped.
pub fn excerpt(text: &str) -> String {
    excerpt_of(text, 100)
}

pub fn excerpt_of(text: &str, longest: usize) -> String {
    let mut escaped = text.escape_debug();
    let mut short: String = escaped.by_ref().take(longest).collect();
    if escaped.next().is_some() {
        short.push_str("...");
    }
    short
}
