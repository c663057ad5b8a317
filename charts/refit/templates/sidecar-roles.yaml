{{- $labels := include "refit.labels" (list $ "sidecar") -}}
# All sidecars share one account. Admission narrows these writes to each one's own node.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: refit-sidecar
  labels: {{- $labels | nindent 4 }}
rules:
  - apiGroups: [refit.dev]
    resources: [nodecapabilities]
    verbs: [get, list, watch]
  - apiGroups: [refit.dev]
    resources: [nodecapabilities/status]
    verbs: [patch]
  - apiGroups: [refit.dev]
    resources: [synctasks]
    verbs: [get]
  - apiGroups: [refit.dev]
    resources: [synctasks/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: refit-sidecar
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- $labels | nindent 4 }}
rules:
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [get]
