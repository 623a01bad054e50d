//! The manual's commands, manifests and links.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use gpuscale_lab::nodes::manifests;
use serde_json::{Value, json};

use crate::cluster::Cluster;

struct Block {
    language: String,
    text: String,
}

fn pages() -> Result<Vec<(PathBuf, String)>> {
    let docs = fs::read_dir("docs")?.map(|file| file.unwrap().path());
    let paths = docs.chain(["README.md", "CHANGELOG.md"].map(PathBuf::from));
    paths.map(|path| Ok((path.clone(), fs::read_to_string(path)?))).collect()
}

fn blocks(markdown: &str) -> impl Iterator<Item = Block> {
    markdown.split("```").skip(1).step_by(2).map(|fenced| {
        let (language, text) = fenced.split_once('\n').unwrap();
        Block { language: language.into(), text: text.trim_end().into() }
    })
}

/// The `sh` blocks from this heading to the next.
pub fn commands_under(page: &str, heading: &str) -> Result<Vec<String>> {
    let text = fs::read_to_string(page)?;
    let (_, rest) = text.split_once(&format!("{heading}\n")).context(heading.to_owned())?;
    let section = rest.split("\n##").next().unwrap();
    let commands = blocks(section).filter(|it| it.language == "sh").map(|it| it.text);
    let commands = Vec::from_iter(commands);
    ensure!(!commands.is_empty(), "{page} has no commands under {heading}");
    Ok(commands)
}

pub async fn its_commands_are_accepted_by_their_programs(cluster: &Cluster) -> Result<()> {
    let check = async |lines: &str| {
        let lines = lines.replace(" &\n", "\n");
        cluster
            .shell(&format!("source tests/system/manual.sh\n{}", lines.trim_end_matches('&')))
            .await
    };
    for wrong in [
        "gpuscale top --wach | kubectl apply -f -",
        "kubectl apply -f examples/none.yaml",
        "kubectl delete gpa --al",
        "helm upgrade gpuscale charts/gpuscale --set controler.enabled=true",
    ] {
        ensure!(check(wrong).await.is_err(), "the check lets this pass: {wrong}");
    }
    for (page, text) in pages()? {
        for Block { language, text } in blocks(&text) {
            let lines = match language.as_str() {
                "sh" => text,
                "console" => {
                    Vec::from_iter(text.lines().filter_map(|it| it.strip_prefix("$ "))).join("\n")
                }
                _ => continue,
            };
            check(&lines).await.with_context(|| page.display().to_string())?;
        }
    }
    Ok(())
}

pub async fn its_manifests_and_values_are_accepted(cluster: &Cluster) -> Result<()> {
    cluster.run("kubectl apply --server-side --force-conflicts -f charts/gpuscale/crds")?;
    cluster.run("kubectl wait --for=condition=Established -f charts/gpuscale/crds")?;
    cluster.lab.api.namespace("llm").await?;
    let values: Value =
        serde_saphyr::from_str(&fs::read_to_string("charts/gpuscale/values.yaml")?)?;
    for (page, text) in pages()? {
        for block in blocks(&text).filter(|it| it.language == "yaml") {
            let place = || format!("{}: {}", page.display(), block.text);
            let part: Value = serde_saphyr::from_str(&block.text).with_context(place)?;
            let first = part.as_object().and_then(|it| it.keys().next());
            let (file, check) = if first.is_some_and(|key| values.get(key).is_some()) {
                (part, "helm template charts/gpuscale --set image.repository=r -f block.json")
            } else {
                (
                    whole_object(part),
                    "kubectl create --dry-run=server --validate=strict -f block.json",
                )
            };
            fs::write(cluster.folder().join("block.json"), file.to_string())?;
            cluster.shell(check).await.with_context(place)?;
        }
    }
    Ok(())
}

/// The manual also shows an HPA's metrics, a pod's spec, and parts of a GpuAutoscaler.
fn whole_object(part: Value) -> Value {
    let mut object = manifests::gpu_autoscaler("chat", json!({"maxReplicas": 20}));
    if part["kind"].is_string() {
        return part;
    } else if part.is_array() {
        object["apiVersion"] = "autoscaling/v2".into();
        object["kind"] = "HorizontalPodAutoscaler".into();
        object["spec"]["metrics"] = part;
    } else if part["containers"].is_array() {
        object =
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": part});
        object["spec"]["containers"][0]["name"] = "a".into();
        object["spec"]["containers"][0]["image"] = "a".into();
    } else {
        object["spec"]["objective"] = json!({"queueWait": "2s"});
        object["status"] = part["status"].clone();
        let fields = part.get("spec").unwrap_or(&part).as_object().into_iter().flatten();
        for (field, value) in fields.filter(|(field, _)| *field != "status") {
            object["spec"][field] = value.clone();
        }
    }
    object
}

pub async fn its_links_lead_somewhere(_: &Cluster) -> Result<()> {
    let mut broken = Vec::new();
    for (page, text) in pages()? {
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|it| !it.starts_with("https://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let path = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            if !path.exists() || !(anchor.is_empty() || has_heading(&path, anchor)?) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    ensure!(broken.is_empty(), "{broken:#?}");
    Ok(())
}

fn has_heading(page: &Path, anchor: &str) -> Result<bool> {
    let anchor_of = |heading: &str| {
        let words = heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
        words.replace(|it: char| !it.is_alphanumeric() && it != '-' && it != '_', "")
    };
    Ok(fs::read_to_string(page)?.lines().any(|it| it.starts_with('#') && anchor_of(it) == anchor))
}
