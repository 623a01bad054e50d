//! The alias that `doctor` and `migrate` suggest.

use gpuscale_core::catalog::Names;

/// Helm's flag, quoted for a shell. `None` unless the name itself says what it means.
pub fn alias_setting(name: &str) -> Option<String> {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "_:.|".contains(c));
    let meaning = Names::default().meaning_of(name).filter(|_| is_plain)?;
    Some(format!("--set 'server.aliases.{}={meaning}'", name.replace('.', "\\.")))
}
