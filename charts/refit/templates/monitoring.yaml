{{- define "refit.monitoringMetadata" -}}
{{- $ := first . -}}
namespace: {{ $.Release.Namespace | quote }}
labels: {{- merge (include "refit.labels" . | fromYaml) $.Values.metrics.labels | toYaml | nindent 2 }}
{{- end }}

{{- if .Values.metrics.podMonitors }}
{{- range $component := list "operator" "sidecar" }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: refit-{{ $component }}
  {{- include "refit.monitoringMetadata" (list $ $component) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "refit.selector" (list $ $component) | nindent 6 }}
  podMetricsEndpoints:
    {{- $port := (get $.Values $component).port }}
    # The pods declare no port, so the address is made here: from IPv4, and from IPv6.
    - relabelings:
        {{- range $ip, $host := dict "([0-9.]+)" "$1" "(.*:.*)" "[$1]" }}
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_ip]
          regex: {{ quote $ip }}
          replacement: {{ printf "%s:%v" $host $port | quote }}
          targetLabel: __address__
        {{- end }}
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
{{- end }}
{{- end }}

{{- if .Values.metrics.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: refit
  {{- include "refit.monitoringMetadata" (list $ "alerts") | nindent 2 }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}

{{- if .Values.metrics.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: refit-dashboard
  {{- include "refit.monitoringMetadata" (list $ "dashboard") | nindent 2 }}
    grafana_dashboard: "1"
data:
  refit.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
