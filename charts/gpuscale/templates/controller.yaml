{{- if .Values.controller.enabled }}
{{- $account := include "gpuscale.name" . }}
{{- $name := printf "%s-controller" $account }}
{{- $labels := include "gpuscale.labels" (list . "server") }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
rules:
  - apiGroups: [gpuscale.dev]
    resources: [gpuautoscalers]
    verbs: [list, watch]
  - apiGroups: [gpuscale.dev]
    resources: [gpuautoscalers/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: ["*"]
    resources: ["*/scale"]
    verbs: [get, patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  {{- if include "gpuscale.setsDeletionCosts" . }}
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch, delete]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- $labels | nindent 4 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $account }}]
    # Where owner references are guarded, setting one takes delete.
    verbs: [get, create, patch, delete]
---
# The server makes it where it is missing, as under Argo CD 3, which does not sync Leases.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: {{ $account }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- $labels | nindent 4 }}
{{- range list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ . }}Binding
metadata:
  name: {{ $name }}
  {{- if eq . "Role" }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
  labels: {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ . }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $account }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
---
# As with HPAs, whoever may edit a namespace may autoscale in it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $account }}-editor
  labels:
    {{- $labels | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [gpuscale.dev]
    resources: [gpuautoscalers]
    verbs: [create, delete, deletecollection, patch, update]
{{- if include "gpuscale.setsDeletionCosts" . }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE, DELETE], resources: [pods]}
  matchConditions:
    - name: by-gpuscale
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ $account }}"
  variables:
    - {name: cost, expression: '"controller.kubernetes.io/pod-deletion-cost"'}
    - {name: after, expression: "object.metadata.?annotations.orValue({})"}
    - {name: before, expression: "oldObject.metadata.?annotations.orValue({})"}
  validations:
    - message: gpuscale may delete only a ReplicaSet's or a StatefulSet's pod
      expression: >-
        request.operation != "DELETE"
        || oldObject.metadata.?ownerReferences.orValue([]).exists(it, it.kind in ["ReplicaSet", "StatefulSet"])
    - message: gpuscale may change only a pod's deletion cost
      expression: >-
        request.operation == "DELETE"
        || object.spec == oldObject.spec
        && object.metadata.?labels == oldObject.metadata.?labels
        && object.metadata.?finalizers == oldObject.metadata.?finalizers
        && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
        && object.metadata.?generateName == oldObject.metadata.?generateName
        && variables.after.all(k, k == variables.cost || (k in variables.before && variables.before[k] == variables.after[k]))
        && variables.before.all(k, k == variables.cost || k in variables.after)
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
{{- end }}
