//! An object's owner, by the way in which Kubernetes' controllers name what they make.

/// Of the random end of a generated name, and of a template's hash.
const ALPHABET: &str = "bcdfghjklmnpqrstvwxz2456789";
const RANDOM_LENGTH: usize = 5;
/// The start of a name is cut so that the random end fits within this.
const LONGEST_NAME: usize = 63;
/// The kind of the pods that share a generated name: a Job's, a DaemonSet's or an operator's.
const GROUP: &str = "Pods";

/// The kind and name of the top-level workload, if the name shows one.
pub fn owner<'a>(kind: &str, name: &'a str) -> Option<(&'static str, &'a str)> {
    match kind {
        "Pod" => of_pod(name),
        "ReplicaSet" => of_replica_set(name),
        "Job" => of_job(name),
        _ => None,
    }
}

fn of_pod(name: &str) -> Option<(&'static str, &str)> {
    let (start, end) = name.rsplit_once('-')?;
    if end.len() == RANDOM_LENGTH {
        let group = is_generated(end).then_some((GROUP, start));
        of_job(start).or_else(|| of_replica_set(start)).or(group)
    } else if end.len() < RANDOM_LENGTH {
        end.parse::<u16>().is_ok().then_some(("StatefulSet", start))
    } else if name.len() == LONGEST_NAME && is_generated(end) {
        // The cut has joined a part of the hash to the random end.
        Some(("Deployment", start))
    } else {
        None
    }
}

fn of_replica_set(name: &str) -> Option<(&'static str, &str)> {
    let (start, hash) = name.rsplit_once('-')?;
    let is_digit = |c: char| c.is_ascii_hexdigit() || ALPHABET.contains(c);
    let is_hash = match hash.len() {
        // Eight hex digits are more often the start of a UUID.
        6..=8 => hash.chars().all(|c| "456789bcdf".contains(c)),
        9..=10 => hash.chars().all(is_digit),
        _ => false,
    };
    is_hash.then_some(("Deployment", start))
}

/// A CronJob adds the minutes since the epoch. No hash begins with 2 or 3, and a date is less.
fn of_job(name: &str) -> Option<(&'static str, &str)> {
    let (start, minutes) = name.rsplit_once('-')?;
    (25_000_000..40_000_000).contains(&minutes.parse::<u32>().ok()?).then_some(("CronJob", start))
}

fn is_generated(text: &str) -> bool {
    text.chars().all(|c| ALPHABET.contains(c))
}

#[cfg(test)]
mod tests {
    use super::owner;

    #[test]
    fn a_pods_name_gives_its_workload() {
        let long = "a".repeat(52);
        let cut = format!("{long}-7d9f8x2v4q");
        let cases = [
            ("chat-7d9f8c6b54-x2v4q", Some(("Deployment", "chat"))),
            ("llama-3-70b-5c8d9f7-24567", Some(("Deployment", "llama-3-70b"))),
            ("chat-58749967-x2v4q", Some(("Deployment", "chat"))),
            (&cut, Some(("Deployment", long.as_str()))),
            ("nightly-29975040-x2v4q", Some(("CronJob", "nightly"))),
            ("llama-3-12", Some(("StatefulSet", "llama-3"))),
            ("train-resnet50-x2v4q", Some(("Pods", "train-resnet50"))),
            ("train-20260304-x2v4q", Some(("Pods", "train-20260304"))),
            ("tune-a1b2c3d4-x2v4q", Some(("Pods", "tune-a1b2c3d4"))),
            ("jupyter-alice", None),
            ("llama-70b", None),
            ("notebook", None),
        ];
        for (name, workload) in cases {
            assert_eq!(owner("Pod", name), workload, "{name}");
        }
    }
}
