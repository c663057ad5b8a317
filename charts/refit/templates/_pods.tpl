{{/*
What the operator's and the sidecar's objects share. Most templates take (list $ COMPONENT).
Names are fixed, because a cluster has one Refit: its kinds are cluster-scoped.
*/}}

{{- define "refit.selector" -}}
app.kubernetes.io/name: refit
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "refit.labels" -}}
{{- $ := first . -}}
{{ include "refit.selector" . }}
app.kubernetes.io/instance: {{ $.Release.Name | quote }}
app.kubernetes.io/version: {{ $.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $.Release.Service }}
{{- end }}

{{- define "refit.podMetadata" -}}
{{- $ := first . -}}
{{- $values := get $.Values (last .) -}}
{{- $annotations := deepCopy ($values.podAnnotations | default dict) -}}
{{- if $.Values.metrics.scrapeAnnotations -}}
{{- $_ := merge $annotations (dict "prometheus.io/scrape" "true" "prometheus.io/port" (toString $values.port)) -}}
{{- end -}}
annotations: {{- toYaml $annotations | nindent 2 }}
labels: {{- include "refit.labels" . | nindent 2 }}
{{- end }}

{{- define "refit.podSpec" -}}
{{- $ := first . -}}
serviceAccountName: refit-{{ last . }}
enableServiceLinks: false
{{- $values := get $.Values (last .) }}
{{ pick $values "priorityClassName" "nodeSelector" | toYaml }}
{{- /* Refit may be what lifts the first and brings the network. Tolerated only for scheduling, a node that fails still loses the operator. */}}
{{- $own := list (dict "key" $.Values.startupTaint "operator" "Exists") }}
{{- if ne $.Values.unprivileged.nodes "All" }}
{{- range list "not-ready" "network-unavailable" }}
{{- $own = append $own (dict "key" (print "node.kubernetes.io/" .) "operator" "Exists" "effect" "NoSchedule") }}
{{- end }}
{{- end }}
tolerations: {{- concat ($values.tolerations | default list) $own | toYaml | nindent 2 }}
{{- include "refit.pullSecrets" $ }}
{{- end }}

{{- define "refit.image" -}}
{{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
{{- end }}

{{- define "refit.pullSecrets" -}}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "refit.container" -}}
{{- $ := first . -}}
name: {{ last . }}
image: {{ include "refit.image" $ }}
imagePullPolicy: {{ $.Values.image.pullPolicy }}
command: [/refit-{{ last . }}]
resources: {{- toYaml (get $.Values (last .)).resources | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
# No port is declared, since the scheduler would preempt a pod that has it on the host's network.
# Nor is there a liveness probe, which another program on that port would fail: a stuck server ends itself.
readinessProbe:
  httpGet: {path: /readyz, port: {{ (get $.Values (last .)).port }}}
  periodSeconds: 5
  timeoutSeconds: 5
{{- end }}

{{- define "refit.restrictedPod" -}}
runAsNonRoot: true
runAsUser: 65532
runAsGroup: 65532
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "refit.restrictedContainer" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}

{{/* Takes text for a container's args or env, where the kubelet would expand $(NAME). */}}
{{- define "refit.literal" -}}
{{ replace "$" "$$" . | quote }}
{{- end }}

{{/* Takes a map of environment variables, and leaves out the empty ones. */}}
{{- define "refit.env" -}}
{{- range $name, $value := . }}
{{- if $value }}
- name: {{ $name }}
  value: {{ include "refit.literal" $value }}
{{- end }}
{{- end }}
{{- end }}
