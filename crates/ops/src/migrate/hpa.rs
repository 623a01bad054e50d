//! From `autoscaling/v2beta1` and `v2beta2` to `autoscaling/v2`.

use gpuscale_core::catalog::Names;
use gpuscale_core::cluster::GroupKind;
use serde_json::{Map, Value, json};

use crate::alias::alias_setting;
use crate::cluster::{printable, text};

type Object = Map<String, Value>;

const HPA: &str = "HorizontalPodAutoscaler";
const OLD: [&str; 2] = ["autoscaling/v2beta1", "autoscaling/v2beta2"];
/// Where `v2beta1` kept `spec.behavior`, with Go's own names for the fields.
const BEHAVIOR: &str = "autoscaling.alpha.kubernetes.io/behavior";

/// Takes an HPA or a list, and says whether it has changed it.
pub fn migrate(object: &mut Value, notes: &mut Vec<String>) -> Result<bool, String> {
    let (version, kind) =
        (text(&object["apiVersion"]).to_owned(), text(&object["kind"]).to_lowercase());
    let is_old = OLD.contains(&version.as_str());
    if kind.ends_with("list") {
        let mut changed = is_old;
        for item in object
            .get_mut("items")
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
            .filter(|it| it.is_object())
        {
            if is_old && item["kind"].is_null() {
                (item["apiVersion"], item["kind"]) = (json!(version), json!(HPA));
            }
            changed |= migrate(item, notes)?;
        }
        if is_old {
            object["apiVersion"] = json!("autoscaling/v2");
        }
        return Ok(changed);
    }
    if kind != HPA.to_lowercase() {
        return Ok(false);
    }
    let name = printable(text(&object["metadata"]["name"]));
    let mut note = |text: String| notes.push(format!("{name}: {}", printable(&text)));
    if !is_old {
        let metrics = object["spec"]["metrics"].as_array().into_iter().flatten();
        metrics.filter_map(advice_on_name).for_each(note);
        return Ok(false);
    }
    note(format!("{version} is now autoscaling/v2"));
    (object["apiVersion"], object["kind"]) = (json!("autoscaling/v2"), json!(HPA));
    if object.as_object_mut().and_then(|it| it.remove("status")).is_some() {
        note("dropped status, which the controller writes anew".into());
    }
    let annotations = object.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut);
    let behavior =
        annotations.and_then(|all| all.remove(BEHAVIOR)).map(|it| serde_json::from_str(text(&it)));
    let spec = object
        .get_mut("spec")
        .and_then(Value::as_object_mut)
        .ok_or_else(|| format!("the HPA {name} has no spec"))?;
    if let Some(behavior) = behavior {
        spec.insert(
            "behavior".into(),
            lower_keys(behavior.map_err(|_| format!("the HPA {name} has a broken {BEHAVIOR}"))?),
        );
        note("moved behavior from its annotation into the spec".into());
    }
    spec.get_mut("scaleTargetRef").into_iter().for_each(|target| mend_reference(target, &mut note));
    for (metric, number) in
        spec.get_mut("metrics").and_then(Value::as_array_mut).into_iter().flatten().zip(1..)
    {
        mend_metric(metric, &mut note).ok_or_else(|| {
            format!("metric {number} of the HPA {name} lacks its type, source or target")
        })?;
    }
    Ok(true)
}

fn lower_keys(value: Value) -> Value {
    let lower = |key: String| {
        key.char_indices()
            .map(|(at, c)| if at == 0 { c.to_ascii_lowercase() } else { c })
            .collect::<String>()
    };
    match value {
        Value::Object(all) => all
            .into_iter()
            .filter(|(_, it)| !it.is_null())
            .map(|(key, it)| (lower(key), lower_keys(it)))
            .collect(),
        Value::Array(all) => all.into_iter().map(lower_keys).collect(),
        other => other,
    }
}

fn mend_reference(reference: &mut Value, note: &mut impl FnMut(String)) {
    let (kind, version) =
        (text(&reference["kind"]).to_owned(), text(&reference["apiVersion"]).to_owned());
    let known = GroupKind::ALL
        .map(|it| (it.kind(), it.api_version()))
        .into_iter()
        .chain([("Pod", "v1"), ("Namespace", "v1")]);
    let Some((right_kind, right_version)) =
        known.into_iter().find(|(it, _)| it.eq_ignore_ascii_case(&kind))
    else {
        return;
    };
    // Another group may have a kind of the same name, as Knative's Service.
    if !["", "apps", "extensions", "batch"]
        .contains(&version.split_once('/').map_or("", |(group, _)| group))
    {
        return;
    }
    if kind != right_kind {
        note(format!("the kind {kind} is now {right_kind}"));
    }
    if version != right_version && !version.is_empty() {
        note(format!("{version} of {right_kind} is now {right_version}"));
    }
    (reference["kind"], reference["apiVersion"]) = (json!(right_kind), json!(right_version));
}

fn mend_metric(metric: &mut Value, note: &mut impl FnMut(String)) -> Option<()> {
    let kinds = [
        ("Pods", "pods"),
        ("Object", "object"),
        ("External", "external"),
        ("Resource", "resource"),
        ("ContainerResource", "containerResource"),
    ];
    let (kind, key) =
        kinds.into_iter().find(|(kind, _)| kind.eq_ignore_ascii_case(text(&metric["type"])))?;
    metric["type"] = json!(kind);
    let source = metric.get_mut(key)?.as_object_mut()?;
    if source.contains_key("metricName") || !source.contains_key("target") {
        from_v2beta1(source)?;
    }
    source
        .get_mut("describedObject")
        .into_iter()
        .for_each(|described| mend_reference(described, note));
    let source = &metric[key];
    let name = text(&source["metric"]["name"]).to_owned();
    advice_on_name(metric).into_iter().for_each(&mut *note);
    if source["describedObject"]["kind"] == "Service"
        && text(&source["describedObject"]["name"]).contains("dcgm-exporter")
    {
        note(format!(
            "{name} on the exporter's Service is now a Pods metric, so it is the average of the HPA's own pods"
        ));
        if !source["metric"]["selector"].is_null() {
            note(format!(
                "dropped the selector {}, which picked the exporter's series",
                source["metric"]["selector"]
            ));
        }
        let value = source["target"].get("averageValue").or(source["target"].get("value"))?;
        *metric = json!({"type": "Pods", "pods": {"metric": {"name": name}, "target": {"type": "AverageValue", "averageValue": value}}});
    }
    Some(())
}

/// For a metric of `autoscaling/v2`.
fn advice_on_name(metric: &Value) -> Option<String> {
    let name_in = |source: &str| metric[source]["metric"]["name"].as_str();
    let name = ["pods", "object", "external"].into_iter().find_map(name_in)?;
    if let Some(flag) = alias_setting(name) {
        return Some(format!("{name} needs an alias; give the chart {flag}"));
    }
    (metric["type"] != "External" && !Names::default().knows(name)).then(|| {
        format!(
            "{name} is not one of gpuscale's names; unless the pods or their exporter publish it, \
             it needs an alias or --forward-to"
        )
    })
}

fn from_v2beta1(source: &mut Object) -> Option<()> {
    source.remove("target").map(|described| source.insert("describedObject".into(), described));
    if let Some(name) = source.remove("metricName") {
        let selector = source.remove("selector").or(source.remove("metricSelector"));
        source.insert(
            "metric".into(),
            selector.map_or(json!({"name": name}), |it| json!({"name": name, "selector": it})),
        );
    }
    // An Object metric had to give targetValue even beside averageValue, which then counted.
    let forms = [
        ("targetAverageUtilization", "Utilization", "averageUtilization"),
        ("targetAverageValue", "AverageValue", "averageValue"),
        ("averageValue", "AverageValue", "averageValue"),
        ("targetValue", "Value", "value"),
    ];
    let targets = forms.map(|(old, kind, key)| {
        source.remove(old).filter(|it| !it.is_null()).map(|it| json!({"type": kind, key: it}))
    });
    source.insert("target".into(), targets.into_iter().flatten().next()?);
    Some(())
}
