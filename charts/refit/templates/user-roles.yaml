{{- /*
Roles for people, bound to nobody. Each is a ClusterRole for Refit's kinds, and a Role of the same
name for what lives in its namespace. Neither reads Secrets.
*/}}
{{- range $name := list "viewer" "release-manager" }}
{{- $labels := include "refit.labels" (list $ $name) }}
{{- $manages := eq $name "release-manager" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: refit-{{ $name }}
  labels: {{- $labels | nindent 4 }}
rules:
  - apiGroups: [refit.dev]
    resources: [pluginreleases, synctasks, nodecapabilities]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  {{- if $manages }}
  # This is root on the nodes, within the guardrails.
  - apiGroups: [refit.dev]
    resources: [pluginreleases]
    verbs: [create, update, patch, delete]
  # So that a plan can say what its drains would evict.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  # Admission allows only Verify and Inventory tasks.
  - apiGroups: [refit.dev]
    resources: [synctasks]
    verbs: [create]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: refit-{{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- $labels | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [get, list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [refit-operator]
    verbs: [get]
  {{- if $manages }}
  # The stop switch. A name limits a create only when that is a server-side apply.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [refit-stop]
    verbs: [create, patch, delete]
  {{- end }}
{{- end }}
