{{- if .Values.networkPolicy.enabled }}
{{- $name := include "gpuscale.name" . }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuscale.labels" (list . "server") | nindent 4 }}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: gpuscale, app.kubernetes.io/instance: {{ quote .Release.Name }}}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [server, test]}
  policyTypes: [Ingress, Egress]
  # No selector can name the API server, and sources can be anywhere.
  ingress:
    - ports: [{port: {{ .Values.server.port }}}]
  egress:
    - {}
{{- $admitsServer := not .Values.server.hostNetwork }}
{{- range .Values.networkPolicy.agentReaders }}{{ if .ipBlock }}{{ $admitsServer = true }}{{ end }}{{ end }}
{{- if and .Values.agent.enabled $admitsServer }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}-agent
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuscale.labels" (list . "agent") | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "gpuscale.selector" (list . "agent") | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 9400}]
      from:
        - podSelector:
            matchLabels: {{- include "gpuscale.selector" (list . "server") | nindent 14 }}
        {{- range .Values.networkPolicy.agentReaders }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
{{- end }}
