//! Whether gpuscale is there, whether the metrics APIs answer, and whose they are.

use std::collections::BTreeSet;

use serde_json::Value;

use super::platform::Platform;
use super::{Check, Status};
use crate::cluster::{Cluster, Failure, OWN_API, condition, items, text};

pub const CUSTOM: &str = "custom.metrics.k8s.io";
pub const EXTERNAL: &str = "external.metrics.k8s.io";
const OWN: &str = "metrics.gpuscale.dev";
pub const UPGRADE: &str = "helm upgrade gpuscale charts/gpuscale -n gpuscale --reuse-values";

pub struct Installation {
    pub platform: Platform,
    registrations: Result<Vec<Value>, Failure>,
    /// Each group's discovery document. Anyone may ask for it, and it comes from the adapter
    /// itself.
    documents: [(&'static str, Result<Value, Failure>); 3],
}

/// A metrics API that answers.
pub struct Answering {
    /// Such as `/apis/custom.metrics.k8s.io/v1beta2`.
    pub root: String,
    pub is_ours: bool,
    pub check: Check,
}

impl Installation {
    pub async fn look(cluster: &Cluster) -> Self {
        let document = async |group: &str| {
            let versions = cluster.get(&format!("/apis/{group}")).await?;
            cluster
                .get(&format!("/apis/{}", text(&versions["preferredVersion"]["groupVersion"])))
                .await
        };
        let (platform, registrations, custom, external, own) = futures::join!(
            Platform::look(cluster),
            cluster.list("/apis/apiregistration.k8s.io/v1", None, "apiservices", ""),
            document(CUSTOM),
            document(EXTERNAL),
            cluster.get(OWN_API),
        );
        Self {
            platform,
            registrations,
            documents: [(CUSTOM, custom), (EXTERNAL, external), (OWN, own)],
        }
    }

    pub fn checks(&self) -> Vec<Check> {
        let server = match self.api(OWN) {
            Ok(_) => Check::ok("server", "gpuscale answers through the API server"),
            Err(check) if check.code != "NotRegistered" => Check { link: "server", ..check },
            Err(_) if self.api(CUSTOM).is_ok_and(|api| api.is_ours) => {
                let fix = format!("{UPGRADE} --set apis.gpuscaleMetrics=true");
                Check::warning(
                    "server",
                    "OwnApiOff",
                    format!("{OWN} is switched off, so most links cannot be checked"),
                    fix,
                )
            }
            Err(_) => self.platform.server_trouble().unwrap_or_else(|| self.not_installed()),
        };
        [vec![server], self.platform.checks()].concat()
    }

    pub fn can_ask(&self) -> bool {
        self.api(OWN).is_ok()
    }

    fn not_installed(&self) -> Check {
        let mut message = "gpuscale is not installed".to_owned();
        for group in [CUSTOM, EXTERNAL].into_iter().filter(|group| self.api(group).is_ok()) {
            message += &format!(
                "; {group} belongs to {}, and gpuscale would leave it alone",
                self.owner(group)
            );
        }
        let files: String = self
            .platform
            .values_files()
            .iter()
            .map(|file| format!(" -f charts/gpuscale/values/{file}"))
            .collect();
        let fix = "helm install gpuscale charts/gpuscale -n gpuscale --create-namespace --set image.repository=REGISTRY/gpuscale";
        Check::broken("server", "NotInstalled", message, format!("{fix}{files}"))
    }

    fn registered(&self, group: &str) -> Vec<&Value> {
        self.registrations.iter().flatten().filter(|it| it["spec"]["group"] == group).collect()
    }

    fn backends(&self, group: &str) -> Vec<String> {
        let backend = |it: &Value| {
            format!(
                "{}/{}",
                text(&it["spec"]["service"]["namespace"]),
                text(&it["spec"]["service"]["name"])
            )
        };
        self.registered(group)
            .into_iter()
            .map(backend)
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect()
    }

    fn owner(&self, group: &str) -> String {
        self.backends(group).pop().unwrap_or_else(|| "another adapter".into())
    }

    pub fn api(&self, group: &str) -> Result<Answering, Check> {
        let names = self
            .registered(group)
            .iter()
            .map(|it| text(&it["metadata"]["name"]))
            .collect::<Vec<_>>()
            .join(" ");
        if let backends @ [_, _, ..] = &self.backends(group)[..] {
            let message = format!(
                "the versions of {group} lead to {}, and HPAs use only the preferred one",
                backends.join(" and ")
            );
            return Err(Check::broken(
                "api",
                "SplitApi",
                message,
                format!("Delete the one that is not wanted:\nkubectl get apiservice {names}"),
            ));
        }
        match self.documents.iter().find(|(name, _)| *name == group).map(|(_, document)| document) {
            Some(Ok(document)) => {
                let offers = |it: &Value| {
                    ["gpu_memory_used_mib", "gpupods"]
                        .iter()
                        .any(|name| text(&it["name"]).ends_with(name))
                };
                let is_ours = items(&document["resources"]).iter().any(offers);
                let check = if is_ours {
                    Check::ok("api", format!("{group} answers, and is gpuscale's"))
                } else {
                    let message = format!(
                        "{group} belongs to {}, so the HPA gets that one's values",
                        self.owner(group)
                    );
                    Check::warning(
                        "api",
                        "OtherAdapter",
                        message,
                        "Uninstall that adapter, and gpuscale registers by itself.",
                    )
                };
                Ok(Answering {
                    root: format!("/apis/{}", text(&document["groupVersion"])),
                    is_ours,
                    check,
                })
            }
            Some(Err(why @ (Failure::Other(_) | Failure::Forbidden(_)))) => {
                Err(self.dead(group, why, &names))
            }
            _ if !names.is_empty() => {
                Err(self.dead(group, &Failure::Other("not found".into()), &names))
            }
            _ => {
                let switch = if group == EXTERNAL { "externalMetrics" } else { "customMetrics" };
                Err(Check::broken(
                    "api",
                    "NotRegistered",
                    format!("{group} is not registered"),
                    format!("{UPGRADE} --set apis.{switch}=true"),
                ))
            }
        }
    }

    fn dead(&self, group: &str, why: &Failure, names: &str) -> Check {
        let unavailable = self
            .registered(group)
            .into_iter()
            .map(|it| condition(it, "Available"))
            .find(|it| it["status"] == "False");
        let cause =
            unavailable.map_or_else(|| why.to_string(), |it| text(&it["message"]).to_owned());
        let message = format!("{group} is registered, but does not answer: {cause}");
        match self.platform.unreachable(&cause) {
            Some(check) => Check {
                link: "api",
                message: format!("{message}; {}", check.message),
                status: Status::Broken,
                ..check
            },
            None => Check::broken(
                "api",
                "ApiDown",
                message,
                format!(
                    "See to the pods behind it. While it is down, namespaces cannot be deleted.\nkubectl describe apiservice {}",
                    if names.is_empty() { "NAME" } else { names },
                ),
            ),
        }
    }
}
