image:
  # The one required value.
  repository: ""
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Which APIs the server registers. It never takes one that another adapter has.
apis:
  customMetrics: true
  # KEDA needs this group for itself.
  externalMetrics: false
  # metrics.gpuscale.dev, which `gpuscale top` and `gpuscale doctor` ask.
  gpuscaleMetrics: true

controller:
  # Acts on GpuAutoscalers. It gives the server the right to scale any workload.
  enabled: false
  # With the controller, has a shrinking Deployment empty whole nodes, under an HPA too. It gives the server the right to patch pods,
  # which an admission policy confines to one annotation, and to delete those that it has drained. Before Kubernetes 1.30 there is no such policy, and this is off.
  podDeletionCost: true

# Shared gateways, each the one address of a namespace's models. They need the controller. The namespace must exist, and have image.pullSecrets too.
gateways: []
#  - namespace: llm
#    # What a GpuAutoscaler's spec.gateway.name says. Its Service is NAME-gateway.
#    name: models
#    # Flags of `gpuscale gateway`.
#    args: [--access-log, --hold-timeout=5m]
#    # What it may wake besides Deployments and StatefulSets.
#    scales: [rollouts.argoproj.io]
#    nodeSelector: {}
#    tolerations: []

# The kubelet's folder on the nodes.
kubeletRoot: /var/lib/kubelet

server:
  replicas: 2
  # The control plane of a private GKE cluster reaches only ports 443 and 10250.
  port: 10250
  # Empty means all addresses.
  bindAddress: ""
  # For a control plane that cannot reach pod addresses. It needs another port, since the kubelet has 10250.
  hostNetwork: false

  # A value is the mean over this long, from 1s to 60s.
  window: 15s
  # After this long without a successful read, a source gives no values.
  maxAge: 30s
  readInterval: 1s
  # How long a stopping replica goes on answering, while the Service's endpoints catch up.
  shutdownDelaySeconds: 10
  # More names for metrics, such as {cuda_test_gpu_avg: gpu_utilization, wait_ms: queue_wait_seconds*1000}.
  aliases: {}
  # An adapter that stays behind gpuscale, and answers the names that it does not know. See docs/prometheus-adapter.md.
  forward:
    # Its Service, as NAMESPACE/NAME or NAMESPACE/NAME:PORT.
    to: ""
    # The CA of its certificate, in PEM. Empty means the cluster's.
    ca: ""
  # URLs of pages to read besides those of the agents and exporters found in the cluster.
  exporters: []
  # With false, no pod is contacted, and the only sources are `exporters` and `prometheus`.
  directReads: true
  prometheus:
    # What comes before /api/v1.
    url: ""
    # A Secret to mount at /prometheus.
    secret: ""
    # Such as /prometheus/token, or /var/run/secrets/kubernetes.io/serviceaccount/token for the server's own.
    tokenFile: ""
    caFile: ""
    # Such as job="dcgm-exporter". Without, only the series of the exporters that the server finds in the cluster count.
    gpuMatchers: ""
    # For all series, such as cluster="prod" in a store of several clusters.
    matchers: ""
    # Such as {X-Scope-OrgID: team}. The chart keeps them in a Secret.
    headers: {}
    # Or a file of your own Secret, such as /prometheus/headers, with one NAME: VALUE on each line.
    headerFile: ""
  logLevel: info

  tls:
    # A Secret with tls.crt, tls.key and ca.crt, as cert-manager writes it. Empty means that the server makes its own.
    existingSecret: ""
    # The life of the server's own certificate.
    lifetime: 8760h

  # Enough for 1,000 GPUs. For 10,000, request 150m and 128Mi. Add 150m for each 1,000 inference servers that are read.
  resources:
    requests: {cpu: 50m, memory: 64Mi}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}
  podAnnotations: {}
  podLabels: {}

agent:
  enabled: true
  # "nvidia" where NVIDIA's runtime is not the node's default.
  runtimeClassName: ""
  # The driver's folder on the host, with the library in lib64/, where no NVIDIA runtime puts it into the container.
  driverHostPath: ""
  # Empty means libnvidia-ml.so.1 from the usual places.
  nvmlLibrary: ""

  # Where a container with no privileges cannot open the GPUs (GKE) or the kubelet's socket (SELinux).
  privileged: false
  # Reads MIG instances. NVIDIA's runtime shows all of them only to a container with SYS_ADMIN.
  mig: false
  # Gives each pod its own share of a time-sliced GPU. It needs hostPID to trace processes to pods, and mounts
  # /var/log/pods read-only, for the pods' names.
  perPodShares: false
  # Binds the agent to OpenShift's "privileged" SecurityContextConstraints.
  openshiftScc: false

  # With neither of these, the agent runs on nodes that have one of the usual GPU labels, except the GPU Operator's.
  nodeSelector: {}
  affinity: {}
  tolerations:
    - operator: Exists
  resources:
    requests: {cpu: 10m, memory: 32Mi}
  priorityClassName: ""
  podAnnotations: {}
  podLabels: {}
  env: []
  logLevel: info

networkPolicy:
  # Lets anyone reach the server, which authenticates its callers. The agents' pages name pods, so only the server and
  # agentReaders may reach those. With server.hostNetwork they stay open, unless agentReaders has the nodes' ipBlock.
  enabled: true
  # NetworkPolicy peers. By default, the namespaces that Prometheus is usually in.
  agentReaders:
    - namespaceSelector:
        matchExpressions:
          - {key: kubernetes.io/metadata.name, operator: In, values: [monitoring, prometheus, openshift-monitoring, gmp-system]}

monitoring:
  # ServiceMonitors for the server and the agents, PodMonitors for gateways, and a PrometheusRule. They need the Prometheus Operator.
  serviceMonitors: false
  alerts: false
  # The labels by which your Prometheus selects those, such as {release: kube-prometheus-stack}.
  labels: {}
  # A ConfigMap with the label that Grafana's sidecar looks for.
  dashboard: false
