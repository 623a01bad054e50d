{{- $name := include "gpuscale.name" . }}
{{- $monitoring := .Values.monitoring }}
{{- $labels := merge (include "gpuscale.labels" (list . "server") | fromYaml) $monitoring.labels | toJson }}
{{- if $monitoring.serviceMonitors }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ $labels }}
spec:
  selector:
    matchLabels: {{- include "gpuscale.selector" (list . "server") | nindent 6 }}
  endpoints:
    - port: https
      scheme: https
      # The label "namespace" stays the workload's.
      honorLabels: true
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      tlsConfig:
        serverName: {{ $name }}.{{ .Release.Namespace }}.svc
        ca:
          secret: {name: {{ .Values.server.tls.existingSecret | default (print $name "-tls") | quote }}, key: ca.crt}
{{- if .Values.controller.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}-gateways
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ $labels }}
spec:
  namespaceSelector: {any: true}
  selector:
    matchExpressions:
      - {key: gpuscale.dev/gateway, operator: Exists}
  sampleLimit: 20000
  podMetricsEndpoints:
    - port: gpuscale
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_label_gpuscale_dev_gateway], targetLabel: autoscaler}
      # Any tenant can give a pod that label.
      metricRelabelings:
        - {action: keep, sourceLabels: [__name__], regex: gpuscale_gateway_.*}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}-shared-gateways
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ $labels }}
spec:
  namespaceSelector: {any: true}
  selector:
    matchExpressions:
      - {key: gpuscale.dev/shared-gateway, operator: Exists}
  # A model takes about 150, and has the label autoscaler already.
  sampleLimit: 50000
  podMetricsEndpoints:
    - port: gpuscale
      metricRelabelings:
        - {action: keep, sourceLabels: [__name__], regex: gpuscale_gateway_.*}
{{- end }}
{{- if .Values.agent.enabled }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-agent
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuscale.labels" (list . "agent") | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "gpuscale.selector" (list . "agent") | nindent 4 }}
  ports:
    - {name: metrics, port: 9400}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}-agent
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ $labels }}
spec:
  selector:
    matchLabels: {{- include "gpuscale.selector" (list . "agent") | nindent 6 }}
  endpoints:
    - port: metrics
      honorLabels: true
      # Otherwise a GPU that no pod holds would be the agent's.
      relabelings:
        - {action: labeldrop, regex: namespace|pod|container}
{{- end }}
{{- end }}
{{- if $monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ $labels }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "gpuscale.labels" (list . "server") | nindent 4 }}
    grafana_dashboard: "1"
data:
  gpuscale.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
