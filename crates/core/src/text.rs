//! From untrusted text to something safe to print.

/// Outside text made fit for a reason, a log or a terminal: short, with control characters escaped.
pub fn excerpt(text: &str) -> String {
    const LONGEST: usize = 100;
    let mut escaped = text.escape_debug();
    let mut short: String = escaped.by_ref().take(LONGEST).collect();
    if escaped.next().is_some() {
        short.push_str("...");
    }
    short
}
