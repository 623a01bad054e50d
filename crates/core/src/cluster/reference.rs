//! How one object names another.

/// Another object in the same namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Reference {
    pub kind: String,
    pub name: String,
}

impl Reference {
    pub fn new(kind: &str, name: &str) -> Self {
        Self { kind: kind.to_owned(), name: name.to_owned() }
    }

    /// Whether it is the Service that the common guides put in an HPA's `describedObject`.
    pub fn is_exporter_service(&self) -> bool {
        self.kind.eq_ignore_ascii_case("Service") && self.name.contains("dcgm-exporter")
    }

    /// Kubernetes takes a kind in lower case too.
    pub fn is(&self, other: &Self) -> bool {
        self.name == other.name && self.kind.eq_ignore_ascii_case(&other.kind)
    }
}
