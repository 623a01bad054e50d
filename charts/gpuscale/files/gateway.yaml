# A gateway's objects, for the chart and for `gpuscale expose`. Both fill each gap with JSON, so nothing but gaps may stand in braces.
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ .name }}, namespace: {{ .namespace }}, labels: {{ .labels }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: {{ .name }}, namespace: {{ .namespace }}, labels: {{ .labels }}}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
  - {apiGroups: [gpuscale.dev], resources: [gpuautoscalers], resourceNames: {{ .autoscalers }}, verbs: [get, list, watch]}
  - {apiGroups: {{ .scaleGroups }}, resources: {{ .scales }}, resourceNames: {{ .targets }}, verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: {{ .name }}, namespace: {{ .namespace }}, labels: {{ .labels }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .name }}}
subjects:
  - {kind: ServiceAccount, name: {{ .name }}, namespace: {{ .namespace }}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ .name }}, namespace: {{ .namespace }}, labels: {{ .labels }}}
spec:
  replicas: 2
  minReadySeconds: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector: {matchLabels: {{ .labels }}}
  template:
    metadata: {labels: {{ .labels }}}
    spec:
      serviceAccountName: {{ .name }}
      enableServiceLinks: false
      # For a request to be held for its 10 minutes, and then to run for as long.
      terminationGracePeriodSeconds: 1230
      imagePullSecrets: {{ .pullSecrets }}
      nodeSelector: {{ .nodeSelector }}
      tolerations: {{ .tolerations }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
        sysctls: {{ .sysctls }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {{ .labels }}}
          matchLabelKeys: [pod-template-hash]
      containers:
        - name: gateway
          image: {{ .image }}
          imagePullPolicy: {{ .pullPolicy }}
          args: {{ .args }}
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          ports: {{ .ports }}
          readinessProbe: {httpGet: {path: /readyz, port: gpuscale}, periodSeconds: 2, timeoutSeconds: 3, failureThreshold: 3}
          livenessProbe: {httpGet: {path: /healthz, port: gpuscale}, periodSeconds: 10, timeoutSeconds: 3, failureThreshold: 6}
          resources:
            requests: {cpu: 50m, memory: 32Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: {{ .name }}, namespace: {{ .namespace }}, labels: {{ .labels }}}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {{ .labels }}}
  unhealthyPodEvictionPolicy: AlwaysAllow
---
# A shared gateway's own. For one workload's gateway, it leads to that workload's pods.
apiVersion: v1
kind: Service
metadata: {name: {{ .serviceName }}, namespace: {{ .namespace }}, labels: {{ .serviceLabels }}}
spec:
  selector: {{ .serviceSelector }}
  ports: {{ .servicePorts }}
