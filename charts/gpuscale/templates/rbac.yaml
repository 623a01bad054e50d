{{- $name := include "gpuscale.name" . }}
{{- $labels := include "gpuscale.labels" (list . "server") }}
{{- $forwards := (.Values.server.forward | default dict).to }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- $labels | nindent 4 }}
---
# This role also owns the APIServices and the Secret that the server creates, so they are deleted with it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods, services]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [daemonsets, deployments, replicasets, statefulsets]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [list, watch]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list, watch]
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    verbs: [list, watch]
  # With an API switched off, the server may still withdraw what it registered before, or give it back.
  {{- range $switch, $names := dict "customMetrics" "v1beta1.custom.metrics.k8s.io, v1beta2.custom.metrics.k8s.io" "externalMetrics" "v1beta1.external.metrics.k8s.io" "gpuscaleMetrics" "v1alpha1.metrics.gpuscale.dev" }}
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    resourceNames: [{{ $names }}]
    verbs: [{{ if get $.Values.apis $switch }}create, patch, {{ else if and $forwards (ne $switch "gpuscaleMetrics") }}patch, {{ end }}delete]
  {{- end }}
  {{- if $forwards }}
  # The adapter behind gpuscale is asked with the server's own account, once the caller's right has been checked.
  # An API that is being switched off is still forwarded until it has been given back.
  - apiGroups: [custom.metrics.k8s.io, external.metrics.k8s.io]
    resources: ["*"]
    verbs: [get, list]
  {{- end }}
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [{{ $name }}]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- $labels | nindent 4 }}
rules:
  # For `helm test`.
  - apiGroups: [custom.metrics.k8s.io]
    resources: [pods/gpu_utilization]
    verbs: [get]
  {{- if not .Values.server.tls.existingSecret }}
  # Where owner references are guarded, as on OpenShift, setting one takes the right to delete.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ $name }}-tls]
    verbs: [get, create, patch, update, delete]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-authentication-reader
  namespace: kube-system
  labels: {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-reader
  labels:
    {{- $labels | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  # A group that is switched off or forwarded may have another adapter's data, which this must not open.
  - apiGroups: [metrics.gpuscale.dev{{ if and .Values.apis.customMetrics (not $forwards) }}, custom.metrics.k8s.io{{ end }}{{ if and .Values.apis.externalMetrics (not $forwards) }}, external.metrics.k8s.io{{ end }}]
    resources: ["*"]
    verbs: [get, list]
  - apiGroups: [gpuscale.dev]
    resources: [gpuautoscalers]
    verbs: [get, list, watch]
