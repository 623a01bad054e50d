# A model behind its namespace's shared gateway, which `gpuscale expose --shared models` prints.
# It sleeps after 15 idle minutes, or sooner if another model waits for its GPU.
apiVersion: gpuscale.dev/v1alpha1
kind: GpuAutoscaler
metadata:
  name: chat
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: chat}
  minReplicas: 0
  maxReplicas: 4
  gateway: {name: models}
  objective: {firstToken: 2500ms, batchWait: 1h}
