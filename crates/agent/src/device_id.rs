//! The names that device plugins and DRA drivers give to NVIDIA's devices.

/// A minor is the N of `/dev/nvidiaN`, which is not NVML's index.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum DeviceId {
    /// Of a GPU or a MIG device.
    Uuid(String),
    InstanceOfUuid(String, u32),
    Minor(u32),
    InstanceOfMinor(u32, u32),
    Placement {
        minor: u32,
        profile: u32,
        start: u32,
    },
}

impl DeviceId {
    /// A device plugin's id, and whether it is one of several replicas of the device.
    ///
    /// The resource's name is not looked at, since administrators can change it. UUIDs and
    /// `nvidiaN` are NVIDIA's alone.
    pub fn of_plugin(id: &str) -> Option<(Self, bool)> {
        // Volcano has an id for each MiB and each percent.
        if id.contains("-memory-") || id.contains("-core-") {
            return None;
        }
        let replica = id.split_once("::").or_else(|| id.split_once("/vgpu"));
        let device = replica.map_or(id, |(device, _)| device);
        let parsed = if let Some(gke) = device.strip_prefix("nvidia") {
            match gke.split_once("/gi") {
                Some((minor, instance)) => {
                    Self::InstanceOfMinor(minor.parse().ok()?, instance.parse().ok()?)
                }
                None => Self::Minor(gke.parse().ok()?),
            }
        } else if let [parent, instance, _compute] = device.split('/').collect::<Vec<_>>()[..] {
            // Drivers before R470.
            Self::InstanceOfUuid(parent.strip_prefix("MIG-")?.to_owned(), instance.parse().ok()?)
        } else {
            (device.starts_with("GPU-") || device.starts_with("MIG-"))
                .then(|| Self::Uuid(device.to_owned()))?
        };
        Some((parsed, replica.is_some()))
    }

    /// A device of the DRA driver `gpu.nvidia.com`.
    pub fn of_claim(name: &str) -> Option<Self> {
        let placement = |minor: &str, profile: &str, start: &str| {
            Some(Self::Placement {
                minor: minor.parse().ok()?,
                profile: profile.parse().ok()?,
                start: start.parse().ok()?,
            })
        };
        match name.split('-').collect::<Vec<_>>()[..] {
            ["gpu", minor] => Some(Self::Minor(minor.parse().ok()?)),
            // From 25.3 to 25.8.
            ["gpu", minor, "mig", profile, start, _size] if profile.parse::<u32>().is_ok() => {
                placement(minor, profile, start)
            }
            // The profile's name can hold hyphens.
            ["gpu", minor, "mig", _, .., profile, start] => placement(minor, profile, start),
            _ => None,
        }
    }
}
