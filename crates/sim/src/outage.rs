//! What does not work for the moment, apart from the pods.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outage {
    /// Nobody reaches it, so the workload's controller and the kubelets stand still too.
    ApiServer,
    /// Only those stand still.
    Controllers,
    /// No new pod finds a GPU.
    Gpus,
    /// The nodes that are ordered do not come.
    NewNodes,
    /// No new pod is created.
    Quota,
    /// Neither the server's watches nor its requests get through.
    ServersLink,
    PodWatch,
    Pages,
    /// No server leads. Another takes over at the end.
    Leader,
    StatusWrites,
    CostWrites,
    /// A write to `/scale` is made, and its answer is an error.
    WriteAnswers,
    /// Between the gateway's pods.
    GatewayLink,
    /// These are of one gateway pod. It restarts at the end of the first.
    GatewayPod(usize),
    GatewayPage(usize),
    GatewayWatch(usize),
}

#[derive(Default)]
pub struct Outages(pub Vec<Outage>);

impl Outages {
    pub fn has(&self, outage: Outage) -> bool {
        self.0.contains(&outage)
    }

    pub fn set(&mut self, outage: Outage, is_out: bool) {
        self.0.retain(|other| *other != outage);
        self.0.extend(is_out.then_some(outage));
    }

    pub(crate) fn stop_controllers(&self) -> bool {
        self.has(Outage::ApiServer) || self.has(Outage::Controllers)
    }

    pub(crate) fn cut_off_server(&self) -> bool {
        self.has(Outage::ApiServer) || self.has(Outage::ServersLink)
    }
}
