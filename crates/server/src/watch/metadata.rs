//! Owners and label selectors, which many kinds of object have.

use gpuscale_core::cluster::Reference;
use gpuscale_core::selector::{Requirement, Selector, Test};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta, OwnerReference};

const VALUE_LIMIT: usize = 256;

pub fn controller(metadata: &ObjectMeta) -> Option<&OwnerReference> {
    metadata.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))
}

pub fn controller_reference(metadata: &ObjectMeta) -> Option<Reference> {
    controller(metadata).map(|owner| Reference::new(&owner.kind, &owner.name))
}

/// `None` if it has an operator that is not known, or more values than are worth keeping.
pub fn selector(selector: LabelSelector) -> Option<Selector> {
    let mut all = Selector::from(selector.match_labels.unwrap_or_default());
    let mut room = VALUE_LIMIT;
    for expression in selector.match_expressions.into_iter().flatten() {
        let values = expression.values.unwrap_or_default();
        room = room.checked_sub(values.len())?;
        let test = match expression.operator.as_str() {
            "In" => Test::In(values),
            "NotIn" => Test::NotIn(values),
            "Exists" => Test::Exists,
            "DoesNotExist" => Test::Absent,
            _ => return None,
        };
        all.0.push(Requirement { key: expression.key, test });
    }
    Some(all)
}
