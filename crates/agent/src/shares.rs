//! Each pod's own part of a shared GPU, from NVML's figures for processes (value rule 8).
//!
//! NVML names a process by its host PID, its cgroup names the pod's UID, and the kubelet's log
//! folder has the name for that UID. The pod-resources API has no UIDs, and the agent has no
//! cluster credentials to ask for them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;

use gpuscale_core::catalog::field::{self, Field};
use nvml_wrapper::Device;
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::struct_wrappers::device::ProcessUtilizationSample;

use crate::Settings;
use crate::holders::PodName;
use crate::node::{MIB, Shares};

type Column = (Field, fn(&ProcessUtilizationSample) -> u32);

const UTILIZATION: [Column; 4] = [
    (field::GPU_UTIL, |sample| sample.sm_util),
    (field::MEM_COPY_UTIL, |sample| sample.mem_util),
    (field::ENC_UTIL, |sample| sample.enc_util),
    (field::DEC_UTIL, |sample| sample.dec_util),
];

pub fn read(
    settings: &Settings,
    device: &Device<'_>,
    since: u64,
    pods: BTreeSet<PodName>,
) -> Result<Shares, String> {
    let mps_clients = match device.mps_running_compute_processes() {
        Err(
            NvmlError::NotSupported
            | NvmlError::FunctionNotFound
            | NvmlError::FailedToLoadSymbol(_),
        ) => Vec::new(),
        listed => listed.map_err(|error| format!("NVML lists no MPS clients: {error}"))?,
    };
    let compute = device
        .running_compute_processes()
        .map_err(|error| format!("NVML lists no processes: {error}"))?;
    let graphics = device.running_graphics_processes().unwrap_or_default();
    let memory: HashMap<u32, &UsedGpuMemory> = compute
        .iter()
        .chain(&graphics)
        .chain(&mps_clients)
        .map(|it| (it.pid, &it.used_gpu_memory))
        .collect();
    // MPS books its clients' work to its own server.
    let samples = if mps_clients.is_empty() { process_samples(device, since) } else { None };

    let names = pod_names(settings)?;
    let pids: BTreeSet<u32> =
        memory.keys().copied().chain(samples.iter().flatten().map(|sample| sample.pid)).collect();
    let pod_of = |pid: u32| {
        let cgroup = fs::read_to_string(settings.proc_dir.join(format!("{pid}/cgroup"))).ok()?;
        Some((pid, pods.get(names.get(&pod_uid(&cgroup)?)?)?))
    };
    let owners: HashMap<u32, &PodName> = pids.iter().copied().filter_map(pod_of).collect();
    // One process that leads to a sharing pod proves that these are the host's PIDs. Only then does
    // "none" mean 0.
    if owners.is_empty() {
        return if pids.is_empty() {
            Ok(Shares::new())
        } else {
            Err("no process on it can be traced to its pod; the agent needs hostPID".into())
        };
    }
    // Work that leads to no pod may be any pod's, such as that of an MPS server. One that has ended
    // is of no account.
    let untraced = |it: &&ProcessUtilizationSample| {
        !owners.contains_key(&it.pid) && memory.contains_key(&it.pid)
    };
    let samples =
        samples.filter(|samples| samples.iter().filter(untraced).all(|sample| sample.sm_util < 5));
    let split = |of_process: &dyn Fn(u32) -> Option<f64>| {
        let mut totals: BTreeMap<PodName, f64> =
            pods.iter().map(|pod| (pod.clone(), 0.0)).collect();
        for (pid, pod) in &owners {
            *totals.get_mut(*pod)? += of_process(*pid)?;
        }
        Some(totals)
    };
    let used = split(&|pid| match memory.get(&pid) {
        Some(UsedGpuMemory::Used(bytes)) => Some((*bytes as f64 / MIB).floor()),
        Some(UsedGpuMemory::Unavailable) => None,
        None => Some(0.0),
    });
    let mut shares: Shares = used.map(|used| (field::FB_USED, used)).into_iter().collect();
    for (field, column) in UTILIZATION {
        // A process that did nothing has no sample.
        let mean = |pid: u32| {
            let own = samples
                .as_ref()?
                .iter()
                .filter(|sample| sample.pid == pid && column(sample) <= 100);
            let (sum, count) =
                own.fold((0, 0_u32), |(sum, count), sample| (sum + column(sample), count + 1));
            Some(f64::from(sum) / f64::from(count.max(1)))
        };
        let capped = |totals: BTreeMap<PodName, f64>| {
            totals.into_iter().map(|(pod, sum)| (pod, sum.min(100.0))).collect()
        };
        shares.extend(split(&mean).map(|totals| (field, capped(totals))));
    }
    Ok(shares)
}

fn process_samples(device: &Device<'_>, since: u64) -> Option<Vec<ProcessUtilizationSample>> {
    for _ in 0..3 {
        match device.process_utilization_stats(since) {
            // A process started between counting and fetching.
            Err(NvmlError::InsufficientSize(_)) => {}
            Err(NvmlError::NotFound) => return Some(Vec::new()),
            other => return other.ok(),
        }
    }
    None
}

fn pod_names(settings: &Settings) -> Result<HashMap<String, PodName>, String> {
    let folder = &settings.pod_logs_dir;
    let entries = fs::read_dir(folder)
        .map_err(|error| format!("cannot list {}: {error}", folder.display()))?;
    let parse = |entry: fs::DirEntry| match entry
        .file_name()
        .to_str()?
        .split('_')
        .collect::<Vec<_>>()[..]
    {
        [namespace, name, uid] => {
            Some((uid.to_owned(), PodName { namespace: namespace.into(), name: name.into() }))
        }
        _ => None,
    };
    Ok(entries.flatten().filter_map(parse).collect())
}

/// The first match is the kubelet's own. A container can name the cgroups below it as it likes.
fn pod_uid(cgroup: &str) -> Option<String> {
    cgroup.split("pod").skip(1).find_map(|rest| {
        let uid = rest.split(|c: char| !c.is_ascii_hexdigit() && c != '-' && c != '_').next()?;
        (uid.len() >= 32).then(|| uid.replace('_', "-"))
    })
}

#[cfg(test)]
mod tests {
    use super::pod_uid;

    #[test]
    fn the_pods_uid_is_found_under_both_cgroup_drivers() {
        let uid = "92979f19-9eac-46bf-848e-6cf66d78cc6f";
        let systemd = format!(
            "0::/../../kubepods-burstable-pod{}.slice/cri-containerd-ab.scope",
            uid.replace('-', "_")
        );
        for cgroup in [
            format!("0::/\n4:memory:/kubepods/besteffort/pod{uid}/ab/pod{}", "0".repeat(32)),
            systemd,
        ] {
            assert_eq!(pod_uid(&cgroup).as_deref(), Some(uid));
        }
        assert_eq!(pod_uid("0::/system.slice/podman.service"), None);
    }
}
