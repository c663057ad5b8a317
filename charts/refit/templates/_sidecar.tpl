{{/*
What the two sidecar DaemonSets share. The larger templates take (list $ PROFILE).
*/}}

{{/* Everything up to and including the fields of the pod that both profiles have. */}}
{{- define "refit.daemonSet" -}}
{{- $ := first . -}}
{{- $sidecar := list $ "sidecar" -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: refit-sidecar{{ if eq (last .) "unprivileged" }}-unprivileged{{ end }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "refit.labels" $sidecar | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "refit.selector" $sidecar | nindent 6 }}
      refit.dev/profile: {{ last . }}
  updateStrategy:
    rollingUpdate:
      maxUnavailable: {{ $.Values.sidecar.maxUnavailable }}
  template:
    metadata: {{- include "refit.podMetadata" $sidecar | nindent 6 }}
        refit.dev/profile: {{ last . }}
    spec: {{- include "refit.podSpec" $sidecar | nindent 6 }}
{{- end }}

{{/* Takes the operator, In or NotIn, that compares a Node's profile label with "unprivileged". */}}
{{- define "refit.profileAffinity" -}}
nodeAffinity:
  requiredDuringSchedulingIgnoredDuringExecution:
    nodeSelectorTerms:
      - matchExpressions:
          - {key: refit.dev/profile, operator: {{ . }}, values: [unprivileged]}
{{- end }}

{{/* It ends in args, to which each profile adds its own. */}}
{{- define "refit.sidecarContainer" -}}
{{- $ := first . -}}
{{- $isPrivileged := eq (last .) "privileged" -}}
{{- $downloads := $.Values.downloads -}}
{{ include "refit.container" (list $ "sidecar") }}
volumeMounts:
  - {name: state, mountPath: /var/lib/refit}
  {{- if $isPrivileged }}
  - {name: host, mountPath: /host, mountPropagation: HostToContainer}
  {{- end }}
  {{- if $downloads.caConfigMap }}
  - {name: ca, mountPath: /etc/refit/ca, readOnly: true}
  {{- end }}
env:
  - name: NODE_NAME
    valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
  - name: NODE_IP
    valueFrom: {fieldRef: {fieldPath: {{ ternary "status.hostIP" "status.podIP" $isPrivileged }}}}
  {{- include "refit.env" (dict "HTTP_PROXY" $downloads.httpProxy "HTTPS_PROXY" $downloads.httpsProxy "NO_PROXY" $downloads.noProxy) | indent 2 }}
  {{- with $.Values.sidecar.env }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
args:
  - --namespace={{ $.Release.Namespace }}
  - --node-name=$(NODE_NAME)
  - --node-ip=$(NODE_IP)
  - --http-port={{ $.Values.sidecar.port }}
  - --gossip-port={{ $.Values.heartbeat.port }}
  - --heartbeat-interval={{ $.Values.heartbeat.interval }}
  - --heartbeat-timeout={{ $.Values.heartbeat.timeout }}
  - --suspicion-window={{ $.Values.heartbeat.suspicionWindow }}
  - --inventory-interval={{ $.Values.inventory.interval }}
  - {{ include "refit.literal" (printf "--guardrails=%s" (toJson $.Values.guardrails)) }}
  - --sharing={{ $.Values.sharing.enabled }}
  - --cache-size={{ $downloads.cacheSize }}
  {{- with $downloads.bandwidthLimit }}
  - --bandwidth-limit={{ . }}
  {{- end }}
  {{- if $downloads.caConfigMap }}
  - --ca-file=/etc/refit/ca/ca.crt
  {{- end }}
{{- end }}

{{- define "refit.caVolume" -}}
{{- with .Values.downloads.caConfigMap }}
- name: ca
  configMap:
    name: {{ quote . }}
    items: [{key: ca.crt, path: ca.crt}]
{{- end }}
{{- end }}
