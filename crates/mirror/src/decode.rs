//! Decodes one object, whatever a tenant has stored in it (safety rule 6).

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;

/// An object up to this size is taken whole. A larger one is cut to the limits below, which no
/// name, label, path or list that gpuscale uses has a reason to pass, but for a drain's pods.
const WHOLE_LIMIT: usize = 16 << 10;
const STRING_LIMIT: usize = 1024;
const MEMBER_LIMIT: usize = 128;
/// A GpuAutoscaler's list of the pods that are about to go, which is as long as its workload is
/// large.
const DRAINING: &str = "/status/draining";
/// Kubernetes takes times up to the end of the year 9999, and jiff a day less.
const LATEST_TIME: &str = "9999-12-01T00:00:00Z";

/// Whose objects a watch is of.
#[derive(Clone, Copy, PartialEq)]
pub enum Writers {
    Tenants,
    /// Theirs are never cut, since they hold certificates.
    Administrators,
}

/// What is known even of an object that does not decode.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Head {
    pub namespace: String,
    pub name: String,
    pub resource_version: String,
    /// Of a list.
    #[serde(rename = "continue")]
    pub next_page: String,
}

pub fn head(object: &RawValue) -> serde_json::Result<Head> {
    #[derive(Deserialize)]
    struct Object {
        metadata: Head,
    }
    serde_json::from_str::<Object>(object.get()).map(|object| object.metadata)
}

pub fn decode<K: DeserializeOwned>(object: &RawValue, writers: Writers) -> serde_json::Result<K> {
    let must_be_cut = writers == Writers::Tenants && object.get().len() > WHOLE_LIMIT;
    if !must_be_cut && let Ok(decoded) = serde_json::from_str(object.get()) {
        return Ok(decoded);
    }
    let mut tree: Value = serde_json::from_str(object.get())?;
    let draining = tree.pointer_mut(DRAINING).map(Value::take);
    mend(&mut tree, must_be_cut);
    if let Some((place, whole)) = tree.pointer_mut(DRAINING).zip(draining) {
        *place = whole;
    }
    serde_json::from_value(tree)
}

fn mend(value: &mut Value, cut: bool) {
    match value {
        Value::String(text) if is_too_late(text) => *text = LATEST_TIME.into(),
        Value::String(text) if cut && text.len() > STRING_LIMIT => {
            *text = text[..text.floor_char_boundary(STRING_LIMIT)].to_owned();
        }
        Value::Array(items) => {
            if cut {
                items.truncate(MEMBER_LIMIT);
            }
            items.iter_mut().for_each(|item| mend(item, cut));
        }
        Value::Object(members) => {
            if cut && members.len() > MEMBER_LIMIT {
                *members = std::mem::take(members).into_iter().take(MEMBER_LIMIT).collect();
            }
            members.values_mut().for_each(|member| mend(member, cut));
        }
        _ => {}
    }
}

fn is_too_late(text: &str) -> bool {
    (text.starts_with("9999-12-") || text.starts_with("10000-01-"))
        && text.ends_with('Z')
        && text.parse::<jiff::Timestamp>().is_err()
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;
    use serde_json::json;
    use serde_json::value::to_raw_value;

    use super::*;

    fn pod(metadata: Value, writers: Writers) -> Pod {
        decode(&to_raw_value(&json!({"metadata": metadata})).unwrap(), writers).unwrap()
    }

    #[test]
    fn a_time_past_the_last_that_can_be_held_is_read_as_far_off() {
        for time in ["9999-12-31T23:59:59Z", "9999-12-31T23:59:59.000000Z", "10000-01-01T09:00:00Z"]
        {
            let metadata = json!({"name": "p", "managedFields": [{"time": time}]});
            let fields = pod(metadata, Writers::Tenants).metadata.managed_fields.unwrap();
            assert_eq!(fields[0].time.as_ref().unwrap().0.to_string(), LATEST_TIME);
        }
    }

    #[test]
    fn only_a_tenants_large_object_is_cut() {
        let kept = |size: usize, writers| {
            let metadata = json!({"annotations": {"a": "é".repeat(size)}});
            pod(metadata, writers).metadata.annotations.unwrap()["a"].capacity()
        };
        assert_eq!(kept(100_000, Writers::Tenants), 1024);
        assert_eq!(kept(4000, Writers::Tenants), 8000);
        assert_eq!(kept(100_000, Writers::Administrators), 200_000);
        let labels = Value::from_iter((0..9000).map(|number| (number.to_string(), "x")));
        assert_eq!(
            pod(json!({"labels": labels}), Writers::Tenants).metadata.labels.unwrap().len(),
            128
        );
    }

    #[test]
    fn a_drain_of_any_size_is_read_whole() {
        let names = Vec::from_iter((0..3000).map(|number| format!("chat-7d9f8c6b5d-{number}")));
        let object = to_raw_value(&json!({"status": {"draining": names, "models": names}}));
        let decoded: Value = decode(&object.unwrap(), Writers::Tenants).unwrap();
        assert_eq!(decoded["status"], json!({"draining": names, "models": names[..128]}));
    }
}
