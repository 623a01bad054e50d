//! Kubernetes quantities, such as `600m` and `2Gi`, as numbers.

use kube_quantity::ParsedQuantity;

pub fn quantity(text: &str) -> Option<f64> {
    let value = ParsedQuantity::try_from(text).ok()?.to_bytes_f64()?;
    // A quantity has at most nine decimals. Without this, 700m would show as 0.7000000000000001.
    format!("{value:.9}").parse().ok()
}

#[cfg(test)]
mod tests {
    use super::quantity;

    #[test]
    fn every_suffix_of_kubernetes_is_known() {
        for (text, value) in [
            ("60", 60.0),
            ("700m", 0.7),
            ("250u", 0.00025),
            ("5n", 0.000000005),
            ("1.5k", 1500.0),
            ("2T", 2e12),
            ("1Ti", 1_099_511_627_776.0),
            ("12e3", 12_000.0),
            ("-1500m", -1.5),
        ] {
            assert_eq!(quantity(text), Some(value), "{text}");
        }
        assert_eq!(["", "soon", "1x", "1e400", "NaN"].map(quantity), [None; 5]);
    }
}
