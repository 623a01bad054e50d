//! Kubernetes label selectors, in the text form that the HPA sends.

use std::collections::BTreeMap;
use std::fmt;

use std::str::FromStr;

use crate::text::excerpt;

pub type Labels = BTreeMap<String, String>;

/// Requirements that must all hold. With none, everything matches.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selector(pub Vec<Requirement>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Requirement {
    pub key: String,
    pub test: Test,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Test {
    In(Vec<String>),
    NotIn(Vec<String>),
    Exists,
    Absent,
    Above(i64),
    Below(i64),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid selector: expected {expected} at \"{at}\"")]
pub struct SelectorError {
    expected: &'static str,
    at: String,
}

impl Selector {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|requirement| {
            requirement.test.passes(labels.get(&requirement.key).map(String::as_str))
        })
    }
}

impl From<Labels> for Selector {
    fn from(labels: Labels) -> Self {
        Self(
            labels
                .into_iter()
                .map(|(key, value)| Requirement { key, test: Test::In(vec![value]) })
                .collect(),
        )
    }
}

impl Test {
    pub fn passes(&self, value: Option<&str>) -> bool {
        let among =
            |values: &[String]| value.is_some_and(|value| values.iter().any(|v| v == value));
        let number = || value.and_then(|value| value.parse::<i64>().ok());
        match self {
            Self::In(values) => among(values),
            Self::NotIn(values) => !among(values),
            Self::Exists => value.is_some(),
            Self::Absent => value.is_none(),
            Self::Above(bound) => number().is_some_and(|number| number > *bound),
            Self::Below(bound) => number().is_some_and(|number| number < *bound),
        }
    }
}

impl FromStr for Selector {
    type Err = SelectorError;

    fn from_str(text: &str) -> Result<Self, SelectorError> {
        let mut parser = Parser(text.trim());
        let mut requirements = Vec::new();
        while !parser.0.is_empty() {
            if !requirements.is_empty() {
                parser.expect(",", "a comma")?;
            }
            requirements.push(parser.requirement()?);
        }
        Ok(Self(requirements))
    }
}

struct Parser<'a>(&'a str);

impl<'a> Parser<'a> {
    fn requirement(&mut self) -> Result<Requirement, SelectorError> {
        let negated = self.take("!");
        let key = self.word().to_owned();
        if key.is_empty() {
            return Err(self.error("a label key"));
        }
        let test = if negated {
            Test::Absent
        } else if self.take("!=") {
            Test::NotIn(vec![self.word().to_owned()])
        } else if self.take("==") || self.take("=") {
            Test::In(vec![self.word().to_owned()])
        } else if self.take(">") {
            Test::Above(self.integer()?)
        } else if self.take("<") {
            Test::Below(self.integer()?)
        } else if self.take("in") {
            Test::In(self.set()?)
        } else if self.take("notin") {
            Test::NotIn(self.set()?)
        } else {
            Test::Exists
        };
        Ok(Requirement { key, test })
    }

    fn set(&mut self) -> Result<Vec<String>, SelectorError> {
        self.expect("(", "an opening parenthesis")?;
        let mut values = vec![self.word().to_owned()];
        while self.take(",") {
            values.push(self.word().to_owned());
        }
        self.expect(")", "a closing parenthesis")?;
        Ok(values)
    }

    fn integer(&mut self) -> Result<i64, SelectorError> {
        let error = self.error("an integer");
        self.word().parse().map_err(|_| error)
    }

    fn word(&mut self) -> &'a str {
        let text = self.0.trim_start();
        let end = text
            .find(|c: char| !c.is_ascii_alphanumeric() && !"-_./".contains(c))
            .unwrap_or(text.len());
        self.0 = &text[end..];
        &text[..end]
    }

    fn take(&mut self, mark: &str) -> bool {
        self.0.trim_start().strip_prefix(mark).map(|rest| self.0 = rest).is_some()
    }

    fn expect(&mut self, mark: &str, expected: &'static str) -> Result<(), SelectorError> {
        if self.take(mark) { Ok(()) } else { Err(self.error(expected)) }
    }

    fn error(&self, expected: &'static str) -> SelectorError {
        SelectorError { expected, at: excerpt(self.0.trim_start()) }
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, Requirement { key, test }) in self.0.iter().enumerate() {
            f.write_str(if index == 0 { "" } else { "," })?;
            match test {
                Test::In(values) if values.len() == 1 => write!(f, "{key}={}", values[0]),
                Test::In(values) => write!(f, "{key} in ({})", values.join(",")),
                Test::NotIn(values) => write!(f, "{key} notin ({})", values.join(",")),
                Test::Exists => write!(f, "{key}"),
                Test::Absent => write!(f, "!{key}"),
                Test::Above(bound) => write!(f, "{key}>{bound}"),
                Test::Below(bound) => write!(f, "{key}<{bound}"),
            }?;
        }
        Ok(())
    }
}
