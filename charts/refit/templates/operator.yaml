{{- $operator := list $ "operator" -}}
{{- /* Each replica needs a node of its own, and one that finds none would block every upgrade. */}}
{{- $nodes := 0 }}
{{- range $node := (lookup "v1" "Node" "" "").items }}
{{- $fits := true }}
{{- range $key, $value := $.Values.operator.nodeSelector }}
{{- $fits = and $fits (eq (get ($node.metadata.labels | default dict) $key) $value) }}
{{- end }}
{{- range $taint := dig "spec" "taints" list $node }}
{{- $isPassing := or (eq $taint.key $.Values.startupTaint) (hasPrefix "node.kubernetes.io/" $taint.key) }}
{{- $isTolerated := or $isPassing (eq $taint.effect "PreferNoSchedule") }}
{{- range $.Values.operator.tolerations }}
{{- $isTolerated = or $isTolerated (eq (.key | default $taint.key) $taint.key) }}
{{- end }}
{{- $fits = and $fits $isTolerated }}
{{- end }}
{{- if $fits }}{{ $nodes = add1 $nodes }}{{ end }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: refit-operator
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "refit.labels" $operator | nindent 4 }}
spec:
  replicas: {{ min .Values.operator.replicas ($nodes | default .Values.operator.replicas) }}
  # There may be no node to spare for one more.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels: {{- include "refit.selector" $operator | nindent 6 }}
  template:
    metadata: {{- include "refit.podMetadata" $operator | nindent 6 }}
    spec:
      {{- include "refit.podSpec" $operator | nindent 6 }}
      {{- if ne .Values.unprivileged.nodes "All" }}
      # It must outlive a plugin that breaks the pods' network.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      # A plugin that breaks the leader's node must leave a standby to roll it back.
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {{- include "refit.selector" $operator | nindent 18 }}
      securityContext: {{- include "refit.restrictedPod" . | nindent 8 }}
      containers:
        - {{ include "refit.container" $operator | indent 10 | trim }}
          args:
            - --namespace={{ .Release.Namespace }}
            - --identity=$(POD_NAME)
            - --lease-duration={{ .Values.operator.leaseDuration }}
            - --grace={{ .Values.operator.grace }}
            - --node-retention={{ .Values.operator.nodeRetention }}
            - --sharing={{ .Values.sharing.enabled }}
            - --max-disrupted={{ .Values.disruptions.maxUnavailable }}
            - --startup-taint={{ .Values.startupTaint }}
            - --node-name=$(NODE_NAME)
            - --http={{ .Values.operator.bindAddress | default "0.0.0.0" }}:{{ .Values.operator.port }}
            {{- if not .Values.operator.bindAddress }}
            - --http-ip=$(POD_IP)
            {{- end }}
            {{- if .Values.workloadCheck.enabled }}
            - {{ printf "--probe-pod=%s" (include "refit.probe" . | fromYaml | toJson) | quote }}
            {{- end }}
          env:
            {{- range $name, $path := dict "POD_NAME" "metadata.name" "POD_UID" "metadata.uid" "POD_IP" "status.podIP" "NODE_NAME" "spec.nodeName" }}
            - name: {{ $name }}
              valueFrom: {fieldRef: {fieldPath: {{ $path }}}}
            {{- end }}
            {{- include "refit.env" (dict "REFIT_PROMETHEUS_URL" .Values.analysis.prometheusURL "REFIT_AUDIT_WEBHOOK" .Values.audit.webhookURL) | indent 12 }}
            {{- with .Values.audit.tokenSecret }}
            - name: REFIT_AUDIT_TOKEN
              valueFrom: {secretKeyRef: {name: {{ quote . }}, key: token}}
            {{- end }}
            {{- with .Values.operator.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          securityContext: {{- include "refit.restrictedContainer" . | nindent 12 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: refit-operator
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "refit.labels" $operator | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "refit.selector" $operator | nindent 6 }}
