//! Names, times and amounts as people read them.

use gpuscale_core::text::excerpt_of;
use jiff::Timestamp;

pub(super) fn plain(text: &str) -> String {
    excerpt_of(text, 253)
}

pub(super) fn time(millis: i64, format: &str) -> String {
    Timestamp::from_millisecond(millis).unwrap_or_default().strftime(format).to_string()
}

/// With commas between the thousands, and a decimal while it is small.
pub(super) fn amount(figure: f64) -> String {
    if figure.abs() < 99.95 {
        return format!("{:.1}", (figure * 10.0).round() / 10.0 + 0.0);
    }
    let mut digits = format!("{:.0}", figure.abs());
    for at in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(at, ',');
    }
    if figure < 0.0 { format!("-{digits}") } else { digits }
}

pub(super) fn or_dash(figure: Option<f64>, show: impl Fn(f64) -> String) -> String {
    figure.map_or("-".into(), show)
}

#[cfg(test)]
mod tests {
    #[test]
    fn amounts_have_thousands_or_a_decimal() {
        let shown = [0.0, -0.01, 12.34, 99.96, 999.5, -1234.0, 1_234_567.0].map(super::amount);
        assert_eq!(shown, ["0.0", "0.0", "12.3", "100", "1,000", "-1,234", "1,234,567"]);
    }
}
