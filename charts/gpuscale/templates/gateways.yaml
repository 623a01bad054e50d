{{- range $gateway := .Values.gateways }}
{{- if not $.Values.controller.enabled }}
{{- fail "Gateways need the controller: set controller.enabled=true." }}
{{- end }}
{{- $shared := .name | default "models" }}
{{- $name := printf "%s-gateway" $shared }}
{{- $labels := dict "gpuscale.dev/shared-gateway" $shared }}

{{- $args := list "gateway" (printf "--shared=%s" $shared) (printf "--namespace=%s" .namespace) "--listen=[::]:8000" "--admin-listen=[::]:9410" }}
{{- range .args }}
{{- /* The kubelet would put a variable in place of $(NAME). */}}
{{- $args = append $args (replace "$" "$$" .) }}
{{- end }}

{{- $groups := list }}
{{- $scales := list }}
{{- range concat (list "deployments.apps" "statefulsets.apps") (.scales | default list) }}
{{- $parts := splitn "." 2 . }}
{{- $groups = append $groups $parts._1 }}
{{- $scales = append $scales (printf "%s/scale" $parts._0) }}
{{- end }}

{{- $pullSecrets := list }}
{{- range $.Values.image.pullSecrets }}
{{- $pullSecrets = append $pullSecrets (dict "name" .) }}
{{- end }}
{{- $image := include "gpuscale.image" $ | fromYaml }}

{{- $gaps := dict "Template" $.Template }}
{{- range $gap, $value := dict
  "name" $name
  "namespace" .namespace
  "labels" $labels
  "autoscalers" list
  "scaleGroups" ($groups | uniq | sortAlpha)
  "scales" ($scales | uniq | sortAlpha)
  "targets" list
  "pullSecrets" $pullSecrets
  "nodeSelector" (.nodeSelector | default dict)
  "tolerations" (.tolerations | default list)
  "sysctls" list
  "image" $image.image
  "pullPolicy" $image.imagePullPolicy
  "args" $args
  "ports" (list (dict "containerPort" 8000) (dict "containerPort" 9410 "name" "gpuscale"))
  "serviceName" $name
  "serviceLabels" $labels
  "serviceSelector" $labels
  "servicePorts" (list (dict "name" "http" "port" 80 "targetPort" 8000 "appProtocol" "http"))
}}
{{- $_ := set $gaps $gap (toJson $value) }}
{{- end }}
---
{{ tpl ($.Files.Get "files/gateway.yaml") $gaps }}
{{- end }}
