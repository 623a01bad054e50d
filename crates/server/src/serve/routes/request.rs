//! The parts of a URL that several routes take.

use gpuscale_api::group::ApiGroup;
use gpuscale_core::selector::Selector;
use serde::Deserialize;

use crate::serve::failure::Failure;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Selectors {
    pub label_selector: String,
    pub metric_label_selector: String,
}

pub fn selector(text: &str) -> Result<Selector, Failure> {
    text.parse().map_err(Failure::bad_request)
}

/// The `apiVersion` for this version, if the group has it.
pub fn api_version(group: ApiGroup, version: &str) -> Result<String, Failure> {
    if !group.versions().contains(&version) {
        let offered = group.versions().join(" and ");
        return Err(Failure::not_found(format!("{group} has only {offered}")));
    }
    Ok(format!("{group}/{version}"))
}
