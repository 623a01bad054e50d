{{- define "gpuscale.name" -}}
{{- ternary .Release.Name (printf "%s-gpuscale" .Release.Name) (contains "gpuscale" .Release.Name) | trunc 50 | trimSuffix "-" -}}
{{- end }}

{{/* These two take a list of the root context and a component. */}}
{{- define "gpuscale.selector" -}}
app.kubernetes.io/name: gpuscale
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "gpuscale.labels" -}}
{{ include "gpuscale.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{/* A pod's metadata, from the same list. A mesh's sidecar would break aggregation, and the reads of the agents. */}}
{{- define "gpuscale.podMetadata" -}}
{{- $values := get (first .).Values (last .) -}}
labels:
  {{- merge (include "gpuscale.labels" . | fromYaml) $values.podLabels (dict "sidecar.istio.io/inject" "false") | toYaml | nindent 2 }}
annotations:
  {{- merge (dict) $values.podAnnotations (dict "linkerd.io/inject" "disabled") | toYaml | nindent 2 }}
{{- end }}

{{- define "gpuscale.image" -}}
{{- /* A values file makes a tag of digits a float, which would print as 2.0261225e+07. */ -}}
{{- $tag := .Values.image.tag | default .Chart.AppVersion -}}
image: "{{ required "Set image.repository to where the gpuscale image is." .Values.image.repository }}:{{ kindIs "string" $tag | ternary $tag (int64 $tag) }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* Where and how a component's pods run, from the same list. */}}
{{- define "gpuscale.placement" -}}
{{- $values := get (first .).Values (last .) -}}
enableServiceLinks: false
nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") $values.nodeSelector | toJson }}
{{- with $values.tolerations }}
tolerations: {{ toJson . }}
{{- end }}
{{- with $values.affinity }}
affinity: {{ toJson . }}
{{- end }}
{{- with $values.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- with (first .).Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{/* The "restricted" level. The image has a numeric user, and OpenShift refuses a fixed runAsUser. */}}
{{- define "gpuscale.restricted" -}}
securityContext:
  runAsNonRoot: true
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* Labels that mark a node with an NVIDIA GPU. An empty value means any. */}}
{{- define "gpuscale.gpuLabels" -}}
nvidia.com/gpu.present: "true"
feature.node.kubernetes.io/pci-10de.present: "true"
feature.node.kubernetes.io/pci-0300_10de.present: "true"
feature.node.kubernetes.io/pci-0302_10de.present: "true"
cloud.google.com/gke-accelerator: ""
kubernetes.azure.com/accelerator: nvidia
karpenter.k8s.aws/instance-gpu-manufacturer: nvidia
karpenter.azure.com/sku-gpu-manufacturer: nvidia
eks.amazonaws.com/instance-gpu-manufacturer: nvidia
{{- end }}

{{/* Not empty if the server may patch pods. It never may without the admission policy, which came with 1.30. */}}
{{- define "gpuscale.setsDeletionCosts" -}}
{{- if and .Values.controller.podDeletionCost (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}true{{ end }}
{{- end }}
