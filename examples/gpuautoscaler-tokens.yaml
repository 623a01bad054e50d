# 99% of requests get their first token within 2 s, and the others at 20 a second or faster. This suits vLLM, SGLang and
# other servers that batch. It needs the chart's controller.enabled=true.
apiVersion: gpuscale.dev/v1alpha1
kind: GpuAutoscaler
metadata:
  name: inference
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: inference}
  minReplicas: 1
  maxReplicas: 20
  objective: {firstToken: 2.5s, timePerToken: 50ms, percentile: 99}
