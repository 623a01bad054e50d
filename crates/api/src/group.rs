//! The API groups that the server offers.

/// A header of a discovery document, for `helm test`: whether any source of GPU readings is up.
pub const HAS_SOURCE: &str = "gpuscale-has-source";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ApiGroup {
    Custom,
    External,
    Own,
}

impl ApiGroup {
    pub const ALL: [Self; 3] = [Self::Custom, Self::External, Self::Own];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|group| group.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Custom => "custom.metrics.k8s.io",
            Self::External => "external.metrics.k8s.io",
            Self::Own => "metrics.gpuscale.dev",
        }
    }

    /// The preferred one first.
    pub fn versions(self) -> &'static [&'static str] {
        match self {
            Self::Custom => &["v1beta2", "v1beta1"],
            Self::External => &["v1beta1"],
            Self::Own => &["v1alpha1"],
        }
    }

    /// The word in the flag `--…-metrics` and in the chart's value `apis.…Metrics`.
    pub fn switch(self) -> &'static str {
        match self {
            Self::Custom => "custom",
            Self::External => "external",
            Self::Own => "gpuscale",
        }
    }
}

impl std::fmt::Display for ApiGroup {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}
