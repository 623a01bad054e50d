//! A caller, and what its request needs the right to.

use std::collections::BTreeMap;

use gpuscale_api::group::ApiGroup;
use k8s_openapi::api::authorization::v1::{NonResourceAttributes, ResourceAttributes};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct User {
    pub name: String,
    pub uid: Option<String>,
    pub groups: Vec<String>,
    pub extra: BTreeMap<String, Vec<String>>,
}

/// What a request needs the right to.
pub enum Access {
    Resource(Box<ResourceAttributes>),
    Path(NonResourceAttributes),
}

impl Access {
    /// Of the custom metrics API.
    pub fn get(
        version: &str,
        namespace: Option<&str>,
        resource: &str,
        name: &str,
        subresource: Option<&str>,
    ) -> Self {
        Self::Resource(Box::new(ResourceAttributes {
            verb: Some("get".into()),
            version: Some(version.into()),
            name: Some(name.into()),
            subresource: subresource.map(String::from),
            ..Self::attributes(ApiGroup::Custom, namespace, resource)
        }))
    }

    pub fn list(group: ApiGroup, namespace: Option<&str>, resource: &str) -> Self {
        Self::Resource(Box::new(Self::attributes(group, namespace, resource)))
    }

    pub fn path(path: &str) -> Self {
        Self::Path(NonResourceAttributes { verb: Some("get".into()), path: Some(path.into()) })
    }

    fn attributes(group: ApiGroup, namespace: Option<&str>, resource: &str) -> ResourceAttributes {
        ResourceAttributes {
            verb: Some("list".into()),
            group: Some(group.name().into()),
            version: group.versions().first().map(|version| (*version).into()),
            namespace: namespace.map(String::from),
            resource: Some(resource.into()),
            ..Default::default()
        }
    }
}

impl std::fmt::Display for Access {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let text = |part: &Option<String>| {
            gpuscale_core::text::excerpt(part.as_deref().unwrap_or_default())
        };
        let it = match self {
            Self::Path(it) => return write!(f, "get path \"{}\"", text(&it.path)),
            Self::Resource(it) => it,
        };
        let resource = [text(&it.resource), text(&it.subresource)].join("/");
        let (verb, resource, group) =
            (text(&it.verb), resource.trim_end_matches('/'), text(&it.group));
        write!(f, "{verb} resource \"{resource}\" in API group \"{group}\"")?;
        match it.namespace {
            Some(_) => write!(f, " in the namespace \"{}\"", text(&it.namespace)),
            None => write!(f, " at the cluster scope"),
        }
    }
}
