//! What is known of the ways to share a GPU (value rule 8).

use super::Field;

/// How a pod has come by a part of a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    /// Time-slicing or MPS, under a resource name that says so.
    Replicas,
    /// Volcano's too.
    Hami,
    Kai,
}

/// Whole GPUs, MIG slices, shares of either, and AMD's partitions such as `amd.com/cpx_nps4`.
pub fn is_gpu_resource(resource: &str) -> bool {
    let memory_or_cores = ["gpumem", "gpucores"].iter().any(|part| resource.contains(part));
    let amd = ["gpu", "spx_", "dpx_", "qpx_", "cpx_"];
    match resource.split_once('/') {
        Some(("nvidia.com", name)) => {
            (name.starts_with("gpu") || name.starts_with("mig-")) && !memory_or_cores
        }
        Some(("amd.com", name)) => amd.iter().any(|start| name.starts_with(start)),
        Some(("gpu.intel.com", "i915" | "xe")) => true,
        Some(("habana.ai", "gaudi") | ("volcano.sh", "vgpu-number")) => true,
        _ => false,
    }
}

/// KAI has such a pod hold a GPU, so that others can use it. It does no work.
pub fn is_reservation(pod_name: &str) -> bool {
    pod_name.starts_with("gpu-reservation-")
}

/// Whether parts with this sum can be shares of that whole. The two are sampled apart, so they may
/// differ by 30%, and by `slack` in their own unit.
pub fn add_up(sum: f64, whole: f64, slack: f64) -> bool {
    (sum - whole).abs() <= slack + 0.3 * sum.max(whole)
}

pub const PERCENT_SLACK: f64 = 5.0;
/// The driver uses some memory for no process.
const MEMORY_SLACK_MIB: f64 = 1024.0;

/// A process of the host's may be left out, so a sum that is merely low proves nothing.
pub fn memory_adds_up(sum: f64, whole: f64) -> bool {
    (sum > 0.0 && sum <= whole) || add_up(sum, whole, MEMORY_SLACK_MIB)
}

/// What a source says of the pods that hold one device, at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub struct Shares {
    pub pods: u32,
    sum: f64,
    highest: f64,
    differ: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Split {
    /// Each has its own part, and those add up to the device's value.
    Own,
    /// Each has the device's value, which counts once in a total.
    Copies,
    /// They contradict the device's value, which stands in for each.
    Wrong,
}

impl Shares {
    pub fn add(&mut self, value: f64) {
        self.differ |= self.pods > 0 && value != self.highest;
        self.pods += 1;
        self.sum += value;
        self.highest = self.highest.max(value);
    }

    /// `whole` is the device's value, which a source has beside true shares.
    pub fn split(&self, field: &Field, whole: Option<f64>) -> Split {
        let Some(whole) = whole else {
            let fits = field.ceiling().is_none_or(|most| self.sum <= 1.3 * most);
            return if self.differ && fits { Split::Own } else { Split::Copies };
        };
        let are_shares = match field.ceiling() {
            Some(most) => add_up(self.sum, whole, PERCENT_SLACK * most / 100.0),
            None => memory_adds_up(self.sum, whole),
        };
        // A whole that is under one of its parts was sampled in a lull.
        let is_in_doubt = self.highest > whole;
        if !self.differ && (self.highest == whole || (is_in_doubt && !are_shares)) {
            Split::Copies
        } else if are_shares || is_in_doubt {
            Split::Own
        } else {
            Split::Wrong
        }
    }
}

/// The part of its GPU that a slice is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SliceSize {
    parts: u8,
    of: u8,
}

/// The GPUs that MIG does not cut into sevenths, by words of their names.
const MIG_PARTS: [(&str, u8); 4] =
    [("A30", 4), ("RTX PRO 6000", 4), ("RTX PRO 5000", 2), ("RTX PRO 4500", 2)];

impl SliceSize {
    /// By its compute: `3g.40gb` is three parts.
    pub fn of_mig(profile: &str, model: &str) -> Option<Self> {
        let parts = profile.split('.').find_map(|word| word.strip_suffix('g')?.parse().ok())?;
        let model = format!(" {} ", model.replace('-', " ").to_uppercase());
        let special = MIG_PARTS.iter().find(|(name, _)| model.contains(&format!(" {name} ")));
        let of = special.map_or(7, |(_, of)| *of);
        (1..=of).contains(&parts).then_some(Self { parts, of })
    }

    /// CPX has as many partitions as its GPU has dies, so its name does not say.
    pub fn of_amd(partitioning: &str) -> Option<Self> {
        let counts = [("spx", 1), ("dpx", 2), ("tpx", 3), ("qpx", 4)];
        let (_, of) =
            counts.into_iter().find(|(name, _)| partitioning.eq_ignore_ascii_case(name))?;
        Some(Self { parts: 1, of })
    }

    pub fn fraction(self) -> f64 {
        f64::from(self.parts) / f64::from(self.of)
    }
}
