//! The short way through a page that differs from the last one only in its values, as nearly every
//! page does.

use std::hash::{BuildHasher, Hasher};
use std::sync::LazyLock;

use foldhash::quality::RandomState;

use super::exposition::LINE_LIMIT;
use super::scale::may_be_ratio;
use crate::catalog::{Field, field};

/// With a seed of this process's own, so that no page can be made to collide with another.
static HASHERS: LazyLock<RandomState> = LazyLock::new(RandomState::default);

#[derive(Clone, Debug, PartialEq)]
pub struct PageValues {
    /// A digest of each sample's name, labels and line.
    pub shape: u64,
    /// A line that is no sample has NaN.
    by_line: Vec<f64>,
}

impl PageValues {
    /// `None` unless every sample is of the plain form `name{labels} value`, in a page that needs
    /// no decoding, and whose `GPU_UTIL` can only be a percentage.
    pub fn of(text: &[u8]) -> Option<Self> {
        // The values of a page of blank lines would be eight times its size.
        let most_lines = text.len() / 8 + 64;
        let mut hasher = HASHERS.build_hasher();
        let mut by_line = Vec::with_capacity(256);
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', text).chain([text.len()]) {
            let line = &text[start..end];
            start = end + 1;
            if by_line.len() >= most_lines {
                return None;
            } else if line.first().is_none_or(|first| *first == b'#') {
                by_line.push(f64::NAN);
            } else {
                let (series, value) = plain_sample(line)?;
                if may_be_ratio(value) && is_gpu_util(series) {
                    return None;
                }
                hasher.write(series);
                hasher.write_usize(by_line.len());
                by_line.push(value);
            }
        }
        Some(Self { shape: hasher.finish(), by_line })
    }

    /// The first line is 1.
    pub(crate) fn on_line(&self, line: u32) -> f64 {
        let value = (line as usize).checked_sub(1).and_then(|index| self.by_line.get(index));
        value.copied().unwrap_or(f64::NAN)
    }
}

fn is_gpu_util(series: &[u8]) -> bool {
    let name = &series[..memchr::memchr(b'{', series).unwrap_or(series.len())];
    // Most such values are the profiler's, whose names end otherwise.
    matches!(name.last(), Some(b'L' | b'l' | b'n'))
        && str::from_utf8(name).is_ok_and(|name| Field::published_as(name) == Some(field::GPU_UTIL))
}

/// The name with its labels, and the value.
fn plain_sample(line: &[u8]) -> Option<(&[u8], f64)> {
    let space = line.iter().rposition(|byte| *byte == b' ')?;
    let series = &line[..space];
    let value = std::str::from_utf8(&line[space + 1..]).ok()?.parse().ok()?;
    let ends_at_value = series.ends_with(b"}") || !series.contains(&b' ');
    // A "#" after the labels would begin an exemplar, whose own labels end in "}" too.
    let may_have_exemplar = memchr::memchr(b'#', series).is_some();
    (ends_at_value && !may_have_exemplar && line.len() <= LINE_LIMIT).then_some((series, value))
}
