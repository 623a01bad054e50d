//! The chart's values and the CRD's fields.

use super::*;

/// Each field with its types, its default, the words that it takes and its limits. A limit that is
/// loosened breaks nothing, so its line may then be changed.
fn fields(path: &str, schema: &Value, root: &Value) -> Lines {
    if let Some(pointer) = schema["$ref"].as_str() {
        return fields(path, root.pointer(&pointer[1..]).unwrap(), root);
    }
    let each = |value: &Value| value.as_array().cloned().unwrap_or_else(|| vec![value.clone()]);
    let mut lines = Lines::new();
    for (key, verb) in [("type", "is"), ("enum", "takes"), ("default", "defaults to")] {
        let values = schema.get(key).map(each).unwrap_or_default();
        lines.extend(values.iter().map(|value| format!("{path} {verb} {value}")));
    }
    for limit in ["minimum", "maximum", "minLength", "maxLength", "pattern"] {
        lines.extend(schema.get(limit).map(|value| format!("{path} has the {limit} {value}")));
    }
    let rules = schema["x-kubernetes-validations"].as_array().into_iter().flatten();
    lines.extend(rules.map(|rule| format!("{path} has the rule {}", rule["rule"])));
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        if !each(&schema["required"]).contains(&name.as_str().into()) {
            lines.insert(format!("{path}.{name} is optional"));
        }
        lines.extend(fields(&format!("{path}.{name}"), property, root));
    }
    lines.extend(
        schema.get("items").into_iter().flat_map(|it| fields(&format!("{path}[]"), it, root)),
    );
    lines
}

#[test]
fn the_chart_takes_every_value_and_has_every_values_file() -> Result<()> {
    let schema = serde_json::from_str(include_str!("../../charts/gpuscale/values.schema.json"))?;
    let mut today = fields("values", &schema, &schema);
    for file in fs::read_dir("charts/gpuscale/values")? {
        today.insert(format!("file {}", file?.file_name().display()));
    }
    still_offers("chart", &today)
}

#[test]
fn the_crd_has_every_field_name_and_column() -> Result<()> {
    let crd: Value =
        serde_saphyr::from_str(include_str!("../../charts/gpuscale/crds/gpuautoscalers.yaml"))?;
    let spec = &crd["spec"];
    let mut today = Lines::from([format!("{} is {}", crd["metadata"]["name"], spec["scope"])]);
    let short_names = spec["names"]["shortNames"].as_array().unwrap().iter();
    today.extend(short_names.chain([&spec["names"]["kind"]]).map(|name| format!("named {name}")));
    for version in spec["versions"].as_array().unwrap().iter().filter(|it| it["served"] == true) {
        let name = version["name"].as_str().unwrap();
        today.extend(fields(name, &version["schema"]["openAPIV3Schema"], &crd));
        let columns = version["additionalPrinterColumns"].as_array().unwrap();
        today.extend(columns.iter().map(|column| format!("{name} column {}", column["name"])));
    }
    still_offers("crd", &today)
}
