//! Each pod's own part of a shared GPU, from NVML's figures for processes (value rule 8).
//!
//! NVML names a process by its host PID, its cgroup names the pod's UID, and the kubelet's log
//! folder has the name for that UID. The pod-resources API has no UIDs, and the agent has no
//! cluster credentials to ask for them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;

use gpuscale_core::catalog::field::{self, Field};
use gpuscale_core::catalog::sharing::{PERCENT_SLACK, add_up, memory_adds_up};
use nvml_wrapper::Device;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::struct_wrappers::device::ProcessUtilizationSample;

use crate::Settings;
use crate::holders::{PodName, Users};
use crate::node::{MIB, Node, Part, Shares};
use crate::processes::{self, Kind};
use crate::trouble::{GpuTroubles, Quirk};

type Column = (Field, fn(&ProcessUtilizationSample) -> u32);

const UTILIZATION: [Column; 4] = [
    (field::GPU_UTIL, |sample| sample.sm_util),
    (field::MEM_COPY_UTIL, |sample| sample.mem_util),
    (field::ENC_UTIL, |sample| sample.enc_util),
    (field::DEC_UTIL, |sample| sample.dec_util),
];

/// One reading of one device's processes.
pub struct Splitter<'a> {
    pub node: &'a Node,
    pub troubles: &'a GpuTroubles,
    pub device: &'a Device<'a>,
    /// With the device's own values.
    pub part: &'a Part,
    /// In NVML's microseconds.
    pub since: u64,
}

#[derive(Default)]
pub struct Split {
    pub shares: Shares,
    /// The pods that have a process on the device.
    pub traced: BTreeSet<PodName>,
}

struct Listed {
    /// In MiB, by PID.
    memory: HashMap<u32, Option<f64>>,
    has_mps_clients: bool,
}

/// Whose processes they are.
struct Owners {
    of_pid: HashMap<u32, PodName>,
    /// With those that have no process.
    all: BTreeSet<PodName>,
}

impl Owners {
    fn split(&self, of_process: impl Fn(u32) -> Option<f64>) -> Option<BTreeMap<PodName, f64>> {
        let mut totals = BTreeMap::from_iter(self.all.iter().map(|pod| (pod.clone(), 0.0)));
        for (pid, pod) in &self.of_pid {
            *totals.get_mut(pod)? += of_process(*pid)?;
        }
        Some(totals)
    }
}

impl Splitter<'_> {
    pub fn split(&self, users: Users) -> Result<Split, String> {
        let Listed { memory, has_mps_clients } = self.list()?;
        // MPS books its clients' work to its own server.
        let samples = if has_mps_clients { None } else { self.samples() };
        let sampled = samples.iter().flatten().map(|sample| sample.pid);
        let pids: BTreeSet<u32> = memory.keys().copied().chain(sampled).collect();
        let owners = trace(&self.node.settings, &pids, users)?;
        // One process that leads to a sharing pod proves that these are the host's PIDs. Only then
        // does "none" mean 0.
        if owners.of_pid.is_empty() {
            let why = "no process on it can be traced to its pod; the agent needs hostPID";
            return if pids.is_empty() { Ok(Split::default()) } else { Err(why.into()) };
        }
        // Work that leads to no pod may be any pod's, such as that of an MPS server. One that has
        // ended is of no account.
        let is_untraced_work = |it: &ProcessUtilizationSample| {
            it.sm_util >= 5 && !owners.of_pid.contains_key(&it.pid) && memory.contains_key(&it.pid)
        };
        let mut shares = Shares::new();
        shares.extend(self.memory_shares(&owners, &memory).map(|it| (field::FB_USED, it)));
        if let Some(samples) = samples.filter(|samples| !samples.iter().any(is_untraced_work)) {
            let of_column = |column: Column| self.utilization_shares(&owners, &samples, column);
            shares.extend(UTILIZATION.into_iter().filter_map(of_column));
        }
        Ok(Split { shares, traced: owners.of_pid.into_values().collect() })
    }

    fn list(&self) -> Result<Listed, String> {
        let driver = self.node.driver.lock().clone().unwrap_or_default();
        let list = |kind: Kind| {
            let list = processes::list(self.device, kind, &driver)?;
            if list.has_wide_records {
                self.troubles.note(Quirk::WideRecords);
            }
            Ok(list.processes)
        };
        let mps_clients = match list(Kind::MpsClient) {
            Err(
                NvmlError::NotSupported
                | NvmlError::FunctionNotFound
                | NvmlError::FailedToLoadSymbol(_),
            ) => Vec::new(),
            listed => listed.map_err(|error| format!("NVML lists no MPS clients: {error}"))?,
        };
        let compute =
            list(Kind::Compute).map_err(|error| format!("NVML lists no processes: {error}"))?;
        let graphics = list(Kind::Graphics).unwrap_or_default();
        let all = compute.iter().chain(&graphics).chain(&mps_clients);
        let in_mib = |bytes: u64| (bytes as f64 / MIB).floor();
        let memory = all.map(|(pid, bytes)| (*pid, bytes.map(in_mib))).collect();
        Ok(Listed { memory, has_mps_clients: !mps_clients.is_empty() })
    }

    fn samples(&self) -> Option<Vec<ProcessUtilizationSample>> {
        // A MIG instance has neither samples nor a utilisation to split.
        let busy = self.part.value(&field::GPU_UTIL)?;
        let usual = processes::samples(self.device, self.since).ok();
        if usual.as_ref().is_some_and(|samples| !samples.is_empty() || busy == 0.0) {
            return usual;
        }
        let newer = processes::samples_by_newer_call(self.device, self.since).ok();
        match (&usual, &newer) {
            (None, Some(_)) => self.troubles.note(Quirk::OnlyNewerSamples),
            (None, None) => self.troubles.note(Quirk::NoSamples),
            _ => {}
        }
        newer.or(usual)
    }

    fn memory_shares(
        &self,
        owners: &Owners,
        memory: &HashMap<u32, Option<f64>>,
    ) -> Option<BTreeMap<PodName, f64>> {
        let sum = memory.values().flatten().sum();
        match self.part.value(&field::FB_USED) {
            Some(whole) if !memory_adds_up(sum, whole) => {
                self.troubles.note(Quirk::MemoryIsNoShares);
                return None;
            }
            Some(_) => {}
            None => self.troubles.note(Quirk::NoMemoryTotal),
        }
        owners.split(|pid| memory.get(&pid).copied().unwrap_or(Some(0.0)))
    }

    fn utilization_shares(
        &self,
        owners: &Owners,
        samples: &[ProcessUtilizationSample],
        (field, column): Column,
    ) -> Option<(Field, BTreeMap<PodName, f64>)> {
        let whole = self.part.value(&field)?;
        let mean = |pid: u32| {
            let own = Vec::from_iter(samples.iter().filter(|it| it.pid == pid).map(column));
            let sum: f64 = own.iter().copied().map(f64::from).sum();
            own.iter().all(|value| *value <= 100).then(|| sum / own.len().max(1) as f64)
        };
        let shares =
            owners.split(mean).filter(|it| add_up(it.values().sum(), whole, PERCENT_SLACK));
        let Some(mut shares) = shares else {
            self.troubles.note(Quirk::SamplesAreNoShares);
            return None;
        };
        shares.values_mut().for_each(|share| *share = share.min(100.0));
        Some((field, shares))
    }
}

fn trace(settings: &Settings, pids: &BTreeSet<u32>, users: Users) -> Result<Owners, String> {
    let names = pod_names(settings)?;
    let pod_of = |pid: &u32| {
        let cgroup = fs::read_to_string(settings.proc_dir.join(format!("{pid}/cgroup"))).ok()?;
        Some((*pid, names.get(&pod_uid(&cgroup)?)?.clone()))
    };
    let mut of_pid: HashMap<u32, PodName> = pids.iter().filter_map(pod_of).collect();
    of_pid.retain(|_, pod| users.may_include(pod));
    let all = match users {
        Users::These(pods) => pods,
        Users::Unlisted => of_pid.values().cloned().collect(),
    };
    Ok(Owners { of_pid, all })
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
