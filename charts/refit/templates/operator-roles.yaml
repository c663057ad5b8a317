{{- $labels := include "refit.labels" (list $ "operator") -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: refit-operator
  labels: {{- $labels | nindent 4 }}
rules:
  # Admission narrows the patch to the operator's own labels, cordons and taint.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  # For drains and the workload check.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # The patch is for the finalizer. Admission keeps the operator away from a release's spec.
  - apiGroups: [refit.dev]
    resources: [pluginreleases]
    verbs: [list, watch, patch]
  - apiGroups: [refit.dev]
    resources: [nodecapabilities]
    verbs: [create, list, watch, patch, delete]
  - apiGroups: [refit.dev]
    resources: [synctasks]
    verbs: [create, get, list, watch, delete]
  - apiGroups: [refit.dev]
    resources: [pluginreleases/status, synctasks/status, nodecapabilities/status]
    verbs: [patch]
  # Events about cluster-scoped objects live in the namespace "default".
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: refit-operator
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- $labels | nindent 4 }}
rules:
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [create, list, watch, delete]
  - apiGroups: [""]
    resources: [configmaps, secrets]
    verbs: [create, get, list, watch, update, patch, delete]
  # Its own replicas, and the workload check's pods. Admission allows it no other kind of pod.
  - apiGroups: [""]
    resources: [pods]
    verbs: [watch, delete{{ if .Values.workloadCheck.enabled }}, create{{ end }}]
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  # RBAC cannot limit a create to one name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [refit-operator]
    verbs: [get, list, watch, update]
