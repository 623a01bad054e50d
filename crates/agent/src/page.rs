//! The `/metrics` page, with dcgm-exporter's names, units and labels.

use std::collections::BTreeMap;
use std::fmt::Write;

use gpuscale_core::catalog::field::{self, Field};
use gpuscale_core::parse::exposition::escape;

use crate::holders::PodName;
use crate::node::{Gpu, Node, Part, Status};

static HELP: [(Field, &str); 20] = [
    (field::GPU_UTIL, "Share of the time in which a kernel ran (0-100)."),
    (field::MEM_COPY_UTIL, "Share of the time in which memory was read or written (0-100)."),
    (field::ENC_UTIL, "Encoder utilization (0-100)."),
    (field::DEC_UTIL, "Decoder utilization (0-100)."),
    (field::FB_USED, "Memory in use (MiB)."),
    (field::FB_FREE, "Free memory (MiB)."),
    (field::FB_RESERVED, "Memory that the driver reserves (MiB)."),
    (field::POWER_USAGE, "Power draw (W)."),
    (field::ENERGY, "Energy used since the driver was loaded (mJ)."),
    (field::GPU_TEMP, "GPU temperature (C)."),
    (field::MEMORY_TEMP, "Memory temperature (C)."),
    (field::SM_CLOCK, "SM clock (MHz)."),
    (field::MEM_CLOCK, "Memory clock (MHz)."),
    (field::GR_ENGINE_ACTIVE, "Share of the time in which the graphics engine was active (0-1)."),
    (field::SM_ACTIVE, "Share of the SMs that were busy (0-1)."),
    (field::SM_OCCUPANCY, "Resident warps as a share of the most that fit (0-1)."),
    (field::TENSOR_ACTIVE, "Share of the time in which a tensor pipe was active (0-1)."),
    (field::DRAM_ACTIVE, "Share of the memory bandwidth in use (0-1)."),
    (field::PCIE_TX_BYTES, "PCIe traffic from the GPU (bytes/s)."),
    (field::PCIE_RX_BYTES, "PCIe traffic to the GPU (bytes/s)."),
];

/// Lines, gathered under their family's name and help text.
#[derive(Default)]
struct Families(BTreeMap<(&'static str, &'static str), String>);

impl Families {
    fn add(&mut self, name: &'static str, help: &'static str, labels: &[&str], value: f64) {
        let lines = self.0.entry((name, help)).or_default();
        // Writing to a String cannot fail.
        let _ = writeln!(lines, "{name}{{{}}} {}", labels.join(","), (value * 1e6).round() / 1e6);
    }
}

fn labels<const N: usize>(pairs: [(&str, &str); N]) -> String {
    pairs.map(|(name, value)| format!("{name}=\"{}\"", escape(value))).join(",")
}

pub fn render(node: &Node) -> String {
    let (driver, gpus) = (node.driver.lock().clone(), node.gpus.lock().clone());
    let kubelet_answers = node.holders.lock().kubelet_answers;
    let mut families = Families::default();
    families.add("gpuscale_agent_nvml_up", "Whether NVML is open.", &[], driver.is_some().into());
    families.add(
        "gpuscale_agent_kubelet_up",
        "Whether the kubelet says who holds the GPUs.",
        &[],
        kubelet_answers.into(),
    );
    for (index, slot) in gpus {
        let (index, status) = (index.to_string(), slot.status());
        let up = matches!(status, Status::Read(_));
        families.add(
            "gpuscale_agent_gpu_up",
            "Whether the GPU has a fresh reading.",
            &[&labels([("gpu", &index)])],
            up.into(),
        );
        if let Status::Read(gpu) = status {
            gpu.parts.iter().for_each(|part| {
                add_part(
                    &mut families,
                    node,
                    driver.as_deref().unwrap_or_default(),
                    &index,
                    &gpu,
                    part,
                )
            });
        }
    }
    let mut page = String::new();
    for ((name, help), lines) in families.0 {
        let kind = if name == field::ENERGY.name() { "counter" } else { "gauge" };
        let _ = write!(page, "# HELP {name} {help}\n# TYPE {name} {kind}\n{lines}");
    }
    page
}

fn add_part(
    families: &mut Families,
    node: &Node,
    driver: &str,
    index: &str,
    gpu: &Gpu,
    part: &Part,
) {
    let mut place = labels([("gpu", index)]);
    if let Some((id, profile)) = &part.instance {
        place = format!(
            "{place},{}",
            labels([("GPU_I_PROFILE", profile), ("GPU_I_ID", &id.to_string())])
        );
    }
    let host = &node.settings.node_name;
    // dcgm-exporter renamed Hostname after 4.8.2, and dashboards use either.
    let device = labels([
        ("UUID", &gpu.uuid),
        ("pci_bus_id", &gpu.bus_id),
        ("device", &format!("nvidia{index}")),
        ("modelName", &gpu.model),
        ("Hostname", host),
        ("hostname", host),
        ("DCGM_FI_DRIVER_VERSION", driver),
    ]);
    let holders = node.holders.lock();
    let Some(mut owners) = holders.of_reading(&part.ids, gpu.since) else { return };
    owners.extend(part.guests.iter().map(|pod| (pod, "")));
    let owner = |(pod, container): (&PodName, &str)| {
        (
            pod.clone(),
            labels([("container", container), ("namespace", &pod.namespace), ("pod", &pod.name)]),
        )
    };
    let owners: Vec<(PodName, String)> = owners.into_iter().map(owner).collect();
    for (field, help) in &HELP {
        let (name, shares) = (field.name(), part.shares.get(field));
        let whole = part.value(field);
        // Beside the pods' own shares stands the device's total, with no pod, as in dcgm-exporter.
        if let Some(whole) = whole.filter(|_| owners.is_empty() || shares.is_some()) {
            families.add(name, help, &[&place, &device], unmistakable(field, whole));
        }
        for (pod, owner) in &owners {
            if let Some(value) = shares.map_or(whole, |shares| shares.get(pod).copied()) {
                families.add(name, help, &[&place, &device, owner], unmistakable(field, value));
            }
        }
    }
    for (field, value) in &part.values {
        if let Err(reason) = value {
            let why = labels([("field", field.name()), ("reason", reason)]);
            let help = "A field with no reading, and why.";
            families.add("gpuscale_agent_field_absent", help, &[&place, &why], 1.0);
        }
    }
}

/// A mean utilization under 1% would look like a ratio.
fn unmistakable(field: &Field, value: f64) -> f64 {
    if *field == field::GPU_UTIL && value < 1.0 { 0.0 } else { value }
}
