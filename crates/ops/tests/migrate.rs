//! `migrate`, from bytes to bytes.
#![allow(clippy::unwrap_used)]

use gpuscale_ops::migrate::migrate;
use serde_json::{Value, json};

const GUIDES: &str = include_str!("../../../tests/cluster/manifests/v2beta1.yaml");

fn run(input: impl AsRef<[u8]>) -> String {
    let output = migrate(input.as_ref()).unwrap().text;
    let again = migrate(output.as_bytes()).unwrap();
    assert_eq!((&again.text, again.has_changed), (&output, false));
    output
}

fn objects(yaml: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(yaml).unwrap()
}

#[test]
fn the_guides_hpas_become_v2_with_a_note_for_each_change() {
    let [first, second] = &objects(&run(GUIDES))[..] else { panic!() };
    let pods = json!({"metric": {"name": "DCGM_FI_DEV_GPU_UTIL"}, "target": {"type": "AverageValue", "averageValue": 80}});
    assert_eq!(
        (&first["apiVersion"], &first["spec"]["metrics"]),
        (&json!("autoscaling/v2"), &json!([{"type": "Pods", "pods": pods}]))
    );
    assert_eq!(first["spec"]["scaleTargetRef"]["apiVersion"], "apps/v1");
    let described = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "inference"});
    let object = json!({"describedObject": described, "metric": {"name": "cuda_test_gpu_avg"}, "target": {"type": "Value", "value": 5}});
    assert_eq!(second["spec"]["metrics"][0]["object"], object);
    let notes = migrate(GUIDES.as_bytes()).unwrap().notes.join("\n");
    for text in [
        "my-app-hpa: apps/v1beta1 of",
        "now a Pods metric",
        "kind deployment is now Deployment",
        "cuda_test_gpu_avg is not one of gpuscale's names",
    ] {
        assert!(notes.contains(text), "{notes}");
    }
}

#[test]
fn every_old_form_of_metric_is_converted() {
    let selector = json!({"matchLabels": {"a": "b"}});
    let behavior =
        json!({"ScaleDown": {"StabilizationWindowSeconds": 60, "SelectPolicy": null}}).to_string();
    let old = json!({"apiVersion": "autoscaling/v2beta1", "kind": "horizontalpodautoscaler",
        "metadata": {"annotations": {"autoscaling.alpha.kubernetes.io/behavior": behavior}}, "spec": {"metrics": [
        {"type": "Resource", "resource": {"name": "cpu", "targetAverageUtilization": 50}},
        {"type": "Pods", "pods": {"metricName": "m", "selector": selector, "targetAverageValue": "1"}},
        {"type": "External", "external": {"metricName": "m", "metricSelector": selector, "targetValue": "2"}},
        {"type": "Object", "object": {"target": {"kind": "Ingress"}, "metricName": "m", "targetValue": "0", "averageValue": "3"}},
    ]}});
    let metric = json!({"name": "m", "selector": selector});
    let new = json!({"behavior": {"scaleDown": {"stabilizationWindowSeconds": 60}}, "metrics": [
        {"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 50}}},
        {"type": "Pods", "pods": {"metric": metric, "target": {"type": "AverageValue", "averageValue": "1"}}},
        {"type": "External", "external": {"metric": metric, "target": {"type": "Value", "value": "2"}}},
        {"type": "Object", "object": {"describedObject": {"kind": "Ingress"}, "metric": {"name": "m"}, "target": {"type": "AverageValue", "averageValue": "3"}}},
    ]});
    assert_eq!(serde_json::from_str::<Value>(&run(old.to_string())).unwrap()["spec"], new);
    let v2beta2 = json!({"apiVersion": "autoscaling/v2beta2", "kind": "HorizontalPodAutoscaler", "spec": new});
    assert_eq!(objects(&run(v2beta2.to_string()))[0]["spec"], new);
}

#[test]
fn other_documents_pass_byte_for_byte() {
    let before = "# head\nkind:   ConfigMap  # odd\ndata: {1: &a '---', b: *a}\ntext: |\n  ---\n  x\n---\n---\n- a list\n---\n# why\n";
    let after = "--- # next\r\napiVersion: autoscaling/v2\r\nkind: HorizontalPodAutoscaler\r\nspec: {scaleTargetRef: {kind: deployment}}";
    let output = run(format!("{before}{GUIDES}{after}"));
    assert_eq!(output, format!("{before}{}{after}", run(GUIDES)));
}

#[test]
fn json_lists_crlf_and_powershells_encodings_all_work() {
    let expected = objects(&run(GUIDES));
    let crlf = GUIDES.replace('\n', "\r\n");
    assert_eq!(run(&crlf), run(GUIDES).replace('\n', "\r\n"));
    assert_eq!(run(format!("\u{feff}{GUIDES}")), format!("\u{feff}{}", run(GUIDES)));
    let utf16: Vec<u8> =
        format!("\u{feff}{crlf}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(run(utf16), run(&crlf));
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects(GUIDES)});
    assert_eq!(
        serde_json::from_str::<Value>(&run(format!("{list:#}\n"))).unwrap()["items"],
        json!(expected)
    );
    assert_eq!(objects(&run(serde_saphyr::to_string(&list).unwrap()))[0]["items"], json!(expected));
    let stream = run(objects(GUIDES).iter().map(|it| format!("{it}\n")).collect::<String>());
    assert_eq!(
        serde_json::Deserializer::from_str(&stream).into_iter().flatten().collect::<Vec<Value>>(),
        expected
    );
}

#[test]
fn bad_input_is_refused_with_its_place() {
    let bomb: String =
        (1..30).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9))).collect();
    for (input, complaint) in [
        (
            format!("{GUIDES}---\na: 1\n b: 2\n"),
            format!("line {}, column 3", GUIDES.lines().count() + 3),
        ),
        ("[".repeat(100_000), "nested too deeply".into()),
        (format!("a0: &a0 [x]\n{bomb}"), "aliases expand too far".into()),
        (
            "apiVersion: autoscaling/v2beta1\nkind: HorizontalPodAutoscaler\nspec: {metrics: [7]}"
                .into(),
            "metric 1".into(),
        ),
        (
            "apiVersion: autoscaling/v2beta1\nkind: HorizontalPodAutoscaler\n".into(),
            "has no spec".into(),
        ),
        (String::new(), "input is empty".into()),
    ] {
        let error = migrate(input.as_bytes()).unwrap_err().to_string();
        assert!(error.contains(&complaint) && error.lines().count() == 1, "{error}");
    }
}

#[test]
fn it_names_an_alias_where_the_name_says_which_and_none_for_an_engines_own_name() {
    let notes = |name: &str| {
        let metric = json!({"type": "Pods", "pods": {"metricName": name, "targetAverageValue": 1}});
        let hpa = json!({"apiVersion": "autoscaling/v2beta1", "kind": "HorizontalPodAutoscaler", "spec": {"metrics": [metric]}});
        migrate(hpa.to_string().as_bytes()).unwrap().notes.join("\n")
    };
    let advice = "--set 'server.aliases.DCGM_FI_DEV_GPU_UTIL_MEAN=DCGM_FI_DEV_GPU_UTIL'";
    assert!(notes("DCGM_FI_DEV_GPU_UTIL_MEAN").contains(advice));
    assert!(!notes("vllm_num_requests_running").contains("alias"));

    let metric = json!({"type": "Pods", "pods": {"metric": {"name": "DCGM_FI_DEV_GPU_UTIL_MEAN"}}});
    let hpa = json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "spec": {"metrics": [metric]}});
    let current = migrate(hpa.to_string().as_bytes()).unwrap();
    assert!(!current.has_changed && current.notes[0].contains(advice));
}

#[test]
fn a_helm_template_is_called_one() {
    let hpa = "apiVersion: autoscaling/v2beta2\nkind: HorizontalPodAutoscaler\n";
    for template in [
        format!("{{{{- if .Values.on }}}}\n{hpa}{{{{- end }}}}\n"),
        format!("{hpa}spec:\n  maxReplicas: {{{{ .Values.most }}}}\n"),
    ] {
        let complaint = migrate(template.as_bytes()).unwrap_err().to_string();
        assert!(complaint.contains("it is a Helm template; render it first"), "{complaint}");
    }
}

#[test]
fn a_long_list_is_no_deep_nesting_and_the_limits_are_named() {
    let list = |items: String| format!("apiVersion: v1\nkind: List\nitems: [{items}]\n");
    let long = list("0,".repeat(260_000));
    assert_eq!(migrate(long.as_bytes()).unwrap().text, long);
    for many in ["---\n", "{}"].map(|document| document.repeat(100_001)) {
        assert!(migrate(many.as_bytes()).unwrap_err().to_string().contains("100,000 documents"));
    }
}
