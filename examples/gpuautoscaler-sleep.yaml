# Behind a gateway it goes to 0 replicas after 15 idle minutes. See docs/serve.md.
apiVersion: gpuscale.dev/v1alpha1
kind: GpuAutoscaler
metadata:
  name: chat
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: chat}
  minReplicas: 0
  maxReplicas: 4
  idleTimeout: 15m
  objective: {queueWait: 2s}
