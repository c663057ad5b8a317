{{- /* GKE admits the system's priority classes outside kube-system only where a quota names them. */}}
{{- $classes := list .Values.operator.priorityClassName .Values.sidecar.priorityClassName | compact | uniq }}
{{- if $classes }}
apiVersion: v1
kind: ResourceQuota
metadata:
  name: refit-critical-pods
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "refit.labels" (list $ "quota") | nindent 4 }}
spec:
  hard: {pods: 1M}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: {{ toJson $classes }}}
{{- end }}
