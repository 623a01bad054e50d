//! One GpuAutoscaler's loop: look at the pods, ask the policy, and write `/scale`.

use std::time::{Duration, Instant};

use gpuscale_core::absence::Absence;
use gpuscale_core::selector::Selector;
use gpuscale_policy::{Basis, Decision, Goal, Policy, Settings, Step};
use kube::api::{DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::discovery::{Scope, pinned_kind};
use kube::runtime::events::EventType;
use kube::{Api, ResourceExt};
use serde_json::json;
use tokio::time::{MissedTickBehavior, interval, timeout};

use super::observe::Observer;
use super::resource::{ACTIVE, GpuAutoscaler, LastDecision, METRICS_AVAILABLE, Mode, Spec};
use super::status::{self, Reporter};
use super::{Context, deletion_cost, key};

const PERIOD: Duration = Duration::from_secs(1);
/// How often the target's scale is read. It is also read just before it is written.
const SCALE_PERIOD: Duration = Duration::from_secs(5);
const ROUND_LIMIT: Duration = Duration::from_secs(20);

/// Why the autoscaler is not active: a condition's reason and message.
type Inactive = (&'static str, String);

#[derive(Clone)]
struct Scale {
    replicas: u32,
    selector: Selector,
    version: Option<String>,
}

struct Scaler {
    context: Context,
    namespace: String,
    name: String,
    spec: Spec,
    reporter: Reporter,
    brain: Result<(Policy, Observer), Inactive>,
    target: Option<Api<DynamicObject>>,
    scale: Option<(Instant, Result<Scale, Inactive>)>,
    began: Instant,
}

pub async fn run(context: Context, object: GpuAutoscaler) {
    let mut scaler = Scaler {
        namespace: object.namespace().unwrap_or_default(),
        name: object.name_any(),
        reporter: Reporter::new(&context.client, &object),
        brain: brain(&context, &object),
        spec: object.spec,
        target: None,
        scale: None,
        began: Instant::now(),
        context,
    };
    let mut ticks = interval(PERIOD);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        let round = async {
            let state = scaler.round().await;
            scaler.reporter.set(ACTIVE, state);
            scaler.reporter.write().await;
        };
        if timeout(ROUND_LIMIT, round).await.is_err() {
            tracing::warn!(
                namespace = scaler.namespace,
                name = scaler.name,
                "the API server does not answer"
            );
        }
    }
}

fn brain(
    context: &Context,
    GpuAutoscaler { metadata, spec, status }: &GpuAutoscaler,
) -> Result<(Policy, Observer), Inactive> {
    let (names, invalid) = (&context.state.names, |message: String| ("InvalidSpec", message));
    let (goal, metric) = match (&spec.target, &spec.objective) {
        (Some(target), _) => {
            let asked = names
                .resolve(&target.metric)
                .ok_or_else(|| invalid(names.unknown(&target.metric).to_string()))?;
            (Goal::Target(target.average_value), Some(asked.metric))
        }
        (_, Some(objective)) => {
            let wait: jiff::SignedDuration = objective
                .queue_wait
                .parse()
                .map_err(|error| invalid(format!("queueWait: {error}")))?;
            (
                Goal::Wait {
                    seconds: wait.as_secs_f64(),
                    late_share: 1.0 - objective.percentile / 100.0,
                },
                None,
            )
        }
        _ => return Err(invalid("it has neither objective nor target".into())),
    };
    let settings = Settings {
        goal,
        min_replicas: spec.min_replicas.max(1) as u32,
        max_replicas: spec.max_replicas.max(1) as u32,
    };
    let mut learned = status.as_ref().and_then(|status| status.learned).unwrap_or_default();
    // A debt was run up against the spec of its time.
    learned.late_debt.take_if(|_| {
        status.as_ref().is_some_and(|it| it.observed_generation != metadata.generation)
    });
    Ok((Policy::new(settings, learned.into()), Observer::new(metric)))
}

impl Scaler {
    /// Gives the reason of the condition `Active`.
    async fn round(&mut self) -> Result<&'static str, Inactive> {
        let scale = self.scale().await?;
        self.reporter.status.current_replicas = scale.replicas.try_into().ok();
        if scale.replicas == 0 {
            return Err((
                "ScaledToZero",
                "the target has 0 replicas; it is left alone until someone raises that".into(),
            ));
        }
        let (decision, marks) = self.decide(&scale).await?;
        if self.spec.mode == Mode::Recommend {
            return Ok("Recommending");
        }
        if let Some(rival) = self.rival() {
            return Err((
                "OtherAutoscaler",
                format!("{rival} has the same target; delete one, or use mode Recommend"),
            ));
        }
        if decision.replicas != scale.replicas {
            self.rescale(scale.replicas, &decision, &marks).await?;
        }
        Ok("Scaling")
    }

    fn rival(&self) -> Option<String> {
        let (cluster, own, target) =
            (self.context.state.cluster.read(), key(&self.name), self.spec.reference());
        let mut others =
            cluster.namespace(&self.namespace).autoscalers.iter().filter(|(name, _)| **name != own);
        others
            .find(|(_, other)| other.acts && other.target.is(&target))
            .map(|(name, _)| name.clone())
    }

    async fn decide(&mut self, scale: &Scale) -> Result<(Decision, Vec<(String, bool)>), Inactive> {
        let (policy, observer) = self.brain.as_mut().map_err(|why| why.clone())?;
        let (namespace, reporter) = (&self.namespace, &mut self.reporter);
        if observer.reads_servers() {
            self.context
                .servers
                .ask(|view| view.cluster.namespace(namespace).matching(&scale.selector))
                .await;
        }
        // A recommendation goes on from the last one, so that it does not echo whatever else scales
        // the target.
        let last =
            reporter.status.last_decision.as_ref().filter(|_| self.spec.mode == Mode::Recommend);
        let replicas = last.map_or(scale.replicas, |last| last.replicas.max(1) as u32);
        let (decision, marks) = self.context.state.view(|view| {
            let observation =
                observer.observe(view, view.cluster.namespace(namespace).matching(&scale.selector));
            let pods: Vec<_> = observation.pods.iter().map(|(seen, _)| *seen).collect();
            let decision = policy.decide(self.began.elapsed().as_secs_f64(), replicas, &pods);
            let unread =
                observation.absence.as_ref().map_or("no pod is serving".into(), Absence::to_string);
            let enough = decision.basis != Basis::Nothing;
            reporter.set(
                METRICS_AVAILABLE,
                if enough { Ok("Read") } else { Err(("NoReadings", unread)) },
            );
            let pending = observation.pods.iter().filter(|(_, pod)| pod.lacks_gpus).count();
            let scarce = (
                "PendingForGpus",
                format!("the scheduler finds no free GPU for {pending} of its pods"),
            );
            reporter.set("GpusAvailable", if pending == 0 { Ok("Scheduled") } else { Err(scarce) });
            (decision, deletion_cost::choose(&observation, decision.replicas as usize))
        });
        let is_capped = matches!(decision.step, Step::AtMaximum { .. });
        reporter.set(
            "WithinLimits",
            if is_capped { Err(("AtMaxReplicas", decision.to_string())) } else { Ok("Within") },
        );
        let (time, replicas, reason) =
            (status::now(), decision.replicas as i32, decision.to_string());
        reporter.status.last_decision = Some(LastDecision { time, replicas, reason });
        reporter.status.learned = Some(policy.learned().into());
        Ok((decision, marks))
    }

    async fn rescale(
        &mut self,
        from: u32,
        decision: &Decision,
        marks: &[(String, bool)],
    ) -> Result<(), Inactive> {
        if self.context.deletion_cost
            && decision.replicas < from
            && self.spec.scale_target_ref.kind == "Deployment"
        {
            deletion_cost::mark(&self.context.client, &self.namespace, marks).await;
        }
        self.scale = None;
        let (scale, Some(api)) = (self.scale().await?, &self.target) else { return Ok(()) };
        // Someone else has changed it, perhaps to 0. The next round decides anew.
        if scale.replicas != from {
            return Ok(());
        }
        let patch = json!({"metadata": {"resourceVersion": scale.version}, "spec": {"replicas": decision.replicas}});
        match api
            .patch_scale(
                &self.spec.scale_target_ref.name,
                &PatchParams::default(),
                &Patch::Merge(patch),
            )
            .await
        {
            Err(kube::Error::Api(status)) if status.code == 409 => {}
            Err(error) => return Err(("CannotScale", cause(error))),
            Ok(_) => {
                self.scale =
                    Some((Instant::now(), Ok(Scale { replicas: decision.replicas, ..scale })));
                self.reporter.status.current_replicas = Some(decision.replicas as i32);
                tracing::info!(namespace = self.namespace, name = self.name, from, %decision, "scaled");
                self.reporter
                    .event(EventType::Normal, "Scaled", &format!("From {from}, {decision}"))
                    .await;
            }
        }
        Ok(())
    }

    async fn scale(&mut self) -> Result<Scale, Inactive> {
        if let Some((_, scale)) =
            self.scale.as_ref().filter(|(read, _)| read.elapsed() < SCALE_PERIOD)
        {
            return scale.clone();
        }
        let target = &self.spec.scale_target_ref;
        let what = format!("{} {} ({})", target.kind, target.name, target.api_version);
        let scale = self
            .read_scale()
            .await
            .map_err(|why| ("NoTarget", format!("cannot read the scale of {what}: {why}")));
        self.scale.insert((Instant::now(), scale)).1.clone()
    }

    async fn read_scale(&mut self) -> Result<Scale, String> {
        let (client, target) = (&self.context.client, &self.spec.scale_target_ref);
        let api = match &self.target {
            Some(api) => api,
            None => {
                let (group, version) =
                    target.api_version.split_once('/').unwrap_or(("", &target.api_version));
                let (resource, traits) =
                    pinned_kind(client, &GroupVersionKind::gvk(group, version, &target.kind))
                        .await
                        .map_err(cause)?;
                if traits.scope != Scope::Namespaced {
                    return Err("only a target in this namespace can be scaled".into());
                }
                self.target.insert(Api::namespaced_with(client.clone(), &self.namespace, &resource))
            }
        };
        let scale = api.get_scale(&target.name).await.map_err(cause)?;
        let selector =
            scale.status.and_then(|status| status.selector).filter(|text| !text.is_empty());
        Ok(Scale {
            replicas: scale.spec.and_then(|spec| spec.replicas).unwrap_or(0).max(0) as u32,
            selector: selector
                .ok_or("it has no selector for its pods")?
                .parse()
                .map_err(|error| format!("{error}"))?,
            version: scale.metadata.resource_version,
        })
    }
}

fn cause(error: kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message,
        other => other.to_string(),
    }
}
