//! The page that dcgm-exporter or HAMi's monitor would serve for a simulated node.

use crate::sources::simulation::{Exporter, Gpu};

/// A field's name, its type, and its value at a utilisation and a time in seconds.
type Field = (&'static str, &'static str, fn(f64, f64) -> f64);

const FIELDS: [Field; 6] = [
    ("DCGM_FI_DEV_GPU_TEMP", "gauge", |busy, _| 30.0 + (busy / 2.0).round()),
    ("DCGM_FI_DEV_POWER_USAGE", "gauge", |busy, _| 60.0 + busy * 3.0),
    ("DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION", "counter", |_, seconds| (seconds * 1000.0).round()),
    ("DCGM_FI_DEV_GPU_UTIL", "gauge", |busy, _| busy.round()),
    ("DCGM_FI_DEV_FB_USED", "gauge", |_, _| 8000.0),
    ("DCGM_FI_PROF_GR_ENGINE_ACTIVE", "gauge", |busy, _| busy / 100.0),
];

pub fn page(node: &str, gpus: &[Gpu], exporter: Exporter) -> String {
    let seconds = jiff::Timestamp::now().as_duration().as_secs_f64();
    let mut page = String::new();
    for (name, kind, value) in FIELDS {
        if exporter == Exporter::NoProfiling && name.starts_with("DCGM_FI_PROF_") {
            continue;
        }
        page += &format!("# HELP {name} Simulated.\n# TYPE {name} {kind}\n");
        for (index, Gpu { uuid, holder, utilization }) in gpus.iter().enumerate() {
            let holder = holder.as_ref().filter(|_| exporter != Exporter::NamesNoPods);
            let owner = holder.map(|it| {
                format!(
                    r#",container="{}",namespace="{}",pod="{}""#,
                    it.container, it.namespace, it.pod
                )
            });
            let device = format!(
                r#"gpu="{index}",UUID="{uuid}",device="nvidia{index}",modelName="Simulated",Hostname="{node}""#
            );
            page += &format!(
                "{name}{{{device}{}}} {}\n",
                owner.unwrap_or_default(),
                value(*utilization, seconds)
            );
        }
    }
    page
}

/// What HAMi's monitor would serve, if the node's GPUs were shares of its first one.
pub fn hami_page(gpus: &[Gpu]) -> String {
    let uuid = gpus.first().map_or("", |gpu| &gpu.uuid);
    let whole = gpus.iter().map(|gpu| gpu.utilization).sum::<f64>().min(100.0);
    let mut page = format!("HostCoreUtilization{{deviceuuid=\"{uuid}\"}} {whole}\n");
    for Gpu { holder, utilization, .. } in gpus {
        // A container shows only once it has used the GPU.
        let Some(it) = holder.as_ref().filter(|holder| holder.serving) else { continue };
        let labels = format!(
            r#"ctrname="{}",deviceuuid="{uuid}",podname="{}",podnamespace="{}""#,
            it.container, it.pod, it.namespace
        );
        page += &format!("Device_utilization_desc_of_container{{{labels}}} {utilization}\n");
    }
    page
}
