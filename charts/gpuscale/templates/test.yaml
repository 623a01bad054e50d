{{- if .Values.apis.customMetrics }}
{{- $name := include "gpuscale.name" . }}
apiVersion: v1
kind: Pod
metadata:
  name: {{ $name }}-test
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "gpuscale.labels" (list . "test") | nindent 4 }}
    sidecar.istio.io/inject: "false"
  annotations:
    linkerd.io/inject: disabled
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  restartPolicy: Never
  serviceAccountName: {{ $name }}
  {{- include "gpuscale.placement" (list . "server") | nindent 2 }}
  containers:
    - name: test
      {{- include "gpuscale.image" . | nindent 6 }}
      args: [helm-test, {{ .Release.Namespace }}/{{ $name }}{{ if (.Values.server.forward | default dict).to }}, --forwards{{ end }}]
      {{- include "gpuscale.restricted" . | nindent 6 }}
{{- end }}
