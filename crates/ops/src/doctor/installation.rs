//! Whether gpuscale is there, whether the metrics APIs answer, and whose they are.

use std::collections::BTreeSet;

use gpuscale_api::group::ApiGroup;
use serde_json::Value;

use super::check::{Check, Link, UPGRADE};
use super::occupancy::Occupancy;
use super::platform::Platform;
use crate::cluster::{Cluster, Failure, OWN_API, condition, items, text};

const INSTALL: &str = "scripts/install REGISTRY";

pub struct Installation {
    pub platform: Platform,
    pub occupancy: Occupancy,
    /// Empty if they may not be listed.
    registrations: Vec<Value>,
    /// Each group's discovery document. Anyone may ask for it, and it comes from the adapter
    /// itself.
    custom: Result<Value, Failure>,
    external: Result<Value, Failure>,
    own: Result<Value, Failure>,
}

/// A metrics API that answers.
pub struct Answering {
    /// Such as `/apis/custom.metrics.k8s.io/v1beta2`.
    pub root: String,
    pub is_ours: bool,
    pub check: Check,
}

pub enum Unavailable {
    NotRegistered(Check),
    Broken(Check),
}

impl Installation {
    pub async fn look(cluster: &Cluster) -> Self {
        let document = async |group: ApiGroup| {
            let versions = cluster.get(&format!("/apis/{group}")).await?;
            let preferred = text(&versions["preferredVersion"]["groupVersion"]);
            cluster.get(&format!("/apis/{preferred}")).await
        };
        let (platform, occupancy, registrations, custom, external, own) = futures::join!(
            Platform::look(cluster),
            Occupancy::look(cluster),
            cluster.list("/apis/apiregistration.k8s.io/v1", None, "apiservices", ""),
            document(ApiGroup::Custom),
            document(ApiGroup::External),
            cluster.get(OWN_API),
        );
        Self {
            platform,
            occupancy,
            registrations: registrations.unwrap_or_default(),
            custom,
            external,
            own,
        }
    }

    pub fn checks(&self) -> Vec<Check> {
        let server = match self.api(ApiGroup::Own) {
            Ok(_) => Check::ok(Link::Server, "gpuscale answers through the API server"),
            Err(Unavailable::Broken(check)) => Check { link: Link::Server, ..check },
            Err(_) if self.api(ApiGroup::Custom).is_ok_and(|api| api.is_ours) => Check::warning(
                Link::Server,
                "OwnApiOff",
                format!("{} is switched off, so most links cannot be checked", ApiGroup::Own),
                switch_on(ApiGroup::Own),
            ),
            Err(_) => self.platform.server_trouble().unwrap_or_else(|| self.not_installed()),
        };
        [vec![server], self.platform.checks()].concat()
    }

    pub fn can_ask(&self) -> bool {
        self.api(ApiGroup::Own).is_ok()
    }

    pub fn api(&self, group: ApiGroup) -> Result<Answering, Unavailable> {
        if self.backends(group).len() > 1 {
            return Err(Unavailable::Broken(self.split(group)));
        }
        let document = match group {
            ApiGroup::Custom => &self.custom,
            ApiGroup::External => &self.external,
            ApiGroup::Own => &self.own,
        };
        match document {
            Ok(document) => Ok(self.answering(group, document)),
            Err(Failure::Other(why) | Failure::Forbidden(why)) => {
                Err(Unavailable::Broken(self.dead(group, why)))
            }
            Err(Failure::NotFound(_)) if self.registered(group).next().is_some() => {
                Err(Unavailable::Broken(self.dead(group, "not found")))
            }
            Err(Failure::NotFound(_)) => {
                let message = format!("{group} is not registered");
                let check = Check::broken(Link::Api, "NotRegistered", message, switch_on(group));
                Err(Unavailable::NotRegistered(check))
            }
        }
    }

    fn answering(&self, group: ApiGroup, document: &Value) -> Answering {
        let is_only_ours = |resource: &Value| {
            let name = text(&resource["name"]);
            name.ends_with("gpu_memory_used_mib") || name.ends_with("gpupods")
        };
        let is_ours = items(&document["resources"]).iter().any(is_only_ours);
        let check = if is_ours {
            Check::ok(Link::Api, format!("{group} answers, and is gpuscale's"))
        } else {
            let owner = self.owner(group);
            let message = format!("{group} belongs to {owner}, so the HPA gets that one's values");
            let fix = self.share_with(group);
            Check::warning(Link::Api, "OtherAdapter", message, fix)
        };
        Answering { root: format!("/apis/{}", text(&document["groupVersion"])), is_ours, check }
    }

    /// Other HPAs may need that adapter, in namespaces that the caller cannot see.
    fn share_with(&self, group: ApiGroup) -> String {
        if group == ApiGroup::External {
            return "Use an Object or a Pods metric, or have KEDA read from gpuscale's Service."
                .into();
        }
        let service = self.backends(group).pop_last().unwrap_or_else(|| "NAMESPACE/SERVICE".into());
        let mut fix = format!(
            "Put gpuscale before it, which passes the names that it does not know on:\n\
             {UPGRADE} --set server.forward.to={service} --set-file server.forward.ca=ITS_CA.crt"
        );
        if matches!(self.external, Err(Failure::NotFound(_))) {
            fix += &format!("\nOr use an External metric:\n{}", switch_on(ApiGroup::External));
        }
        fix
    }

    fn split(&self, group: ApiGroup) -> Check {
        let backends = Vec::from_iter(self.backends(group)).join(" and ");
        let message = format!(
            "the versions of {group} lead to {backends}, and HPAs use only the preferred one"
        );
        let names = self.names(group);
        let fix = format!("Delete the one that is not wanted:\nkubectl get apiservice {names}");
        Check::broken(Link::Api, "SplitApi", message, fix)
    }

    fn dead(&self, group: ApiGroup, why: &str) -> Check {
        let mut conditions = self.registered(group).map(|it| condition(it, "Available"));
        let unavailable = conditions.find(|it| it["status"] == "False");
        let cause = unavailable.map_or(why, |it| text(&it["message"]));
        let message = format!("{group} is registered, but does not answer: {cause}");
        if let Some(check) = self.platform.unreachable(cause) {
            let message = format!("{message}; {}", check.message);
            return Check::broken(Link::Api, check.code, message, check.fix);
        }
        let names = self.names(group);
        let fix = format!(
            "See to the pods behind it. While it is down, namespaces cannot be deleted.\n\
             kubectl describe apiservice {}",
            if names.is_empty() { "NAME" } else { &names },
        );
        Check::broken(Link::Api, "ApiDown", message, fix)
    }

    fn not_installed(&self) -> Check {
        let mut message = "gpuscale is not installed".to_owned();
        for group in [ApiGroup::Custom, ApiGroup::External] {
            if self.api(group).is_ok() {
                let owner = self.owner(group);
                message +=
                    &format!("; {group} belongs to {owner}, and gpuscale would leave it alone");
            }
        }
        let files = self.platform.values_files().into_iter();
        let flags: String =
            files.map(|file| format!(" -f charts/gpuscale/values/{file}")).collect();
        Check::broken(Link::Server, "NotInstalled", message, format!("{INSTALL}{flags}"))
    }

    fn registered(&self, group: ApiGroup) -> impl Iterator<Item = &Value> {
        self.registrations.iter().filter(move |it| it["spec"]["group"] == group.name())
    }

    /// Of the group's APIServices, as kubectl takes them.
    fn names(&self, group: ApiGroup) -> String {
        self.registered(group).map(|it| text(&it["metadata"]["name"])).collect::<Vec<_>>().join(" ")
    }

    fn backends(&self, group: ApiGroup) -> BTreeSet<String> {
        let services = self.registered(group).map(|it| &it["spec"]["service"]);
        services.map(|it| format!("{}/{}", text(&it["namespace"]), text(&it["name"]))).collect()
    }

    fn owner(&self, group: ApiGroup) -> String {
        self.backends(group).pop_last().unwrap_or_else(|| "another adapter".into())
    }
}

fn switch_on(group: ApiGroup) -> String {
    format!("{UPGRADE} --set apis.{}Metrics=true", group.switch())
}
