//! The fast way through a page that differs from the last one only in its values, as nearly every
//! page does.

use std::hash::{BuildHasher, Hasher};
use std::sync::LazyLock;

use foldhash::quality::RandomState;

/// With a seed of this process's own, so that no page can be made to collide with another.
static HASHERS: LazyLock<RandomState> = LazyLock::new(RandomState::default);

#[derive(Clone, Debug, PartialEq)]
pub struct Skim {
    /// A digest of each sample's name, labels and line.
    pub shape: u64,
    /// By line, the first being 1. A line that is no sample has NaN.
    pub(crate) values: Vec<f64>,
}

impl Skim {
    /// `None` unless every sample is of the plain form `name{labels} value`, in a page that needs
    /// no decoding.
    pub fn of(text: &[u8]) -> Option<Self> {
        let (mut hasher, mut values, mut start) =
            (HASHERS.build_hasher(), Vec::with_capacity(256), 0);
        values.push(f64::NAN);
        for end in memchr::memchr_iter(b'\n', text).chain([text.len()]) {
            let line = &text[start..end];
            start = end + 1;
            // The values of a page of blank lines would be eight times its size.
            (values.len() <= text.len() / 8 + 64).then_some(())?;
            if line.first().is_none_or(|first| *first == b'#') {
                values.push(f64::NAN);
                continue;
            }
            let (series, value) = line.split_at(line.iter().rposition(|byte| *byte == b' ')?);
            hasher.write(series);
            hasher.write_usize(values.len());
            values.push(std::str::from_utf8(&value[1..]).ok()?.parse().ok()?);
            // A "#" after the labels would begin an exemplar, whose own labels end in "}" too.
            let is_plain = series.ends_with(b"}") || !series.contains(&b' ');
            if !is_plain
                || line.len() > crate::exposition::LINE_LIMIT
                || memchr::memchr(b'#', series).is_some()
            {
                return None;
            }
        }
        Some(Self { shape: hasher.finish(), values })
    }
}
