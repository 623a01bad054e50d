{{- $name := include "gpuscale.name" . }}
{{- $it := list . "server" }}
{{- $server := .Values.server }}
{{- $forward := $server.forward | default dict }}
{{- $forwardCa := and $forward.to $forward.ca }}
{{- $headers := "" }}
{{- range $header, $value := $server.prometheus.headers }}
{{- $headers = printf "%s%s: %s\n" $headers $header (kindIs "string" $value | ternary $value (int64 $value) | toString) }}
{{- end }}
{{- /* A URL with a password goes through a Secret, and the kubelet puts it into the argument. */}}
{{- $secretUrls := dict }}
{{- $sources := list }}
{{- range $position, $url := prepend ($server.exporters | default list) $server.prometheus.url }}
{{- if contains "@" (toString $url) }}
{{- $_ := set $secretUrls (print "SOURCE_URL_" $position) (b64enc $url) }}
{{- $url = printf "$(SOURCE_URL_%d)" $position }}
{{- end }}
{{- if $url }}
{{- $sources = append $sources (print (eq $position 0 | ternary "--prometheus=" "--exporter=") $url) }}
{{- end }}
{{- end }}
{{- if and $headers $server.prometheus.headerFile }}
{{- fail "Set server.prometheus.headers or server.prometheus.headerFile, and not both." }}
{{- end }}
{{- if and $server.hostNetwork (eq (int $server.port) 10250) }}
{{- fail "With server.hostNetwork, set server.port too: the kubelet has 10250." }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuscale.labels" $it | nindent 4 }}
spec:
  replicas: {{ $server.replicas }}
  selector:
    matchLabels: {{- include "gpuscale.selector" $it | nindent 6 }}
  strategy:
    {{- if $server.hostNetwork }}
    # A new pod may need the port of an old one.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- else }}
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  template:
    metadata: {{- include "gpuscale.podMetadata" $it | nindent 6 }}
    spec:
      serviceAccountName: {{ $name }}
      terminationGracePeriodSeconds: {{ add $server.shutdownDelaySeconds 15 }}
      {{- if $server.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- include "gpuscale.placement" $it | nindent 6 }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- include "gpuscale.selector" $it | nindent 14 }}
        {{- end }}
      {{- if not $server.affinity }}
      # The constraints above skip a node with no zone label.
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "gpuscale.selector" $it | nindent 20 }}
      {{- end }}
      containers:
        - name: server
          {{- include "gpuscale.image" . | nindent 10 }}
          args:
            - server
            - --service={{ .Release.Namespace }}/{{ $name }}
            - --owner-cluster-role={{ $name }}
            - --custom-metrics={{ .Values.apis.customMetrics }}
            - --external-metrics={{ .Values.apis.externalMetrics }}
            - --gpuscale-metrics={{ .Values.apis.gpuscaleMetrics }}
            - --direct-reads={{ $server.directReads }}
            {{- range $key, $flag := dict "tokenFile" "prometheus-token-file" "caFile" "prometheus-ca-file" "gpuMatchers" "prometheus-gpu-matchers" "matchers" "prometheus-matchers" }}
            {{- with get $server.prometheus $key }}
            - {{ printf "--%s=%s" $flag . | quote }}
            {{- end }}
            {{- end }}
            {{- if $server.prometheus.headerFile }}
            - {{ print "--prometheus-header-file=" $server.prometheus.headerFile | quote }}
            {{- else if $headers }}
            - --prometheus-header-file=/prometheus-headers/headers
            {{- end }}
            {{- with $forward.to }}
            - --forward-to={{ . }}
            {{- end }}
            {{- if $forwardCa }}
            - --forward-ca-file=/forward/ca.crt
            {{- end }}
            {{- if .Values.controller.enabled }}
            - --controller
            {{- if include "gpuscale.setsDeletionCosts" . }}
            - --pod-deletion-cost
            {{- end }}
            {{- end }}
            - --secure-port={{ $server.port }}
            {{- with $server.bindAddress }}
            - {{ print "--bind-address=" . | quote }}
            {{- end }}
            - --window={{ $server.window }}
            - --max-age={{ $server.maxAge }}
            - --read-interval={{ $server.readInterval }}
            - --shutdown-delay={{ $server.shutdownDelaySeconds }}s
            - --kubelet-root={{ .Values.kubeletRoot }}
            {{- range $new, $known := $server.aliases }}
            - {{ printf "--alias=%s=%s" $new $known | quote }}
            {{- end }}
            {{- range $sources }}
            - {{ quote . }}
            {{- end }}
            {{- if $server.tls.existingSecret }}
            - --tls-cert-file=/tls/tls.crt
            - --tls-private-key-file=/tls/tls.key
            {{- else }}
            - --certificate-lifetime={{ $server.tls.lifetime }}
            {{- end }}
          env:
            - {name: RUST_LOG, value: {{ quote $server.logLevel }}}
          {{- if $secretUrls }}
            # It replaces the pods when a URL changes.
            - {name: SOURCE_URLS_CHECKSUM, value: {{ toJson $secretUrls | sha256sum | trunc 4 | quote }}}
          envFrom:
            - secretRef: {name: {{ $name }}-urls}
          {{- end }}
          ports:
            - {name: https, containerPort: {{ $server.port }}}
          startupProbe:
            httpGet: {scheme: HTTPS, port: https, path: /livez}
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /livez}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /readyz}
            periodSeconds: 2
            timeoutSeconds: 2
          resources: {{ toJson $server.resources }}
          {{- include "gpuscale.restricted" . | nindent 10 }}
      {{- $secrets := dict "tls" $server.tls.existingSecret "prometheus" $server.prometheus.secret "forward" (ternary (print $name "-forward") "" (not (empty $forwardCa))) "prometheus-headers" (ternary (print $name "-headers") "" (not (empty $headers))) }}
      {{- if compact (values $secrets) }}
          volumeMounts:
            {{- range $folder, $secret := $secrets }}{{ if $secret }}
            - {name: {{ $folder }}, mountPath: /{{ $folder }}, readOnly: true}
            {{- end }}{{ end }}
      volumes:
        {{- range $folder, $secret := $secrets }}{{ if $secret }}
        - {name: {{ $folder }}, secret: {secretName: {{ quote $secret }}}}
        {{- end }}{{ end }}
      {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuscale.labels" $it | nindent 4 }}
spec:
  selector: {{- include "gpuscale.selector" $it | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: https}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuscale.labels" $it | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "gpuscale.selector" $it | nindent 6 }}
{{- if $forwardCa }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-forward
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuscale.labels" $it | nindent 4 }}
data:
  ca.crt: {{ b64enc $forwardCa }}
{{- end }}
{{- if $headers }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-headers
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuscale.labels" $it | nindent 4 }}
data:
  headers: {{ b64enc $headers }}
{{- end }}
{{- if $secretUrls }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-urls
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuscale.labels" $it | nindent 4 }}
data: {{ toJson $secretUrls }}
{{- end }}
