{{- /*
RBAC cannot tell one node's sidecar from another's, or one field from another. These policies can:
the API server writes the name of a pod's node into the pod's token.
*/}}

{{- define "refit.policy" }}
{{- $ := first . }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: refit-{{ last . }}
  labels: {{- include "refit.labels" (list $ "admission") | nindent 4 }}
spec:
  policyName: refit-{{ last . }}
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: refit-{{ last . }}
  labels: {{- include "refit.labels" (list $ "admission") | nindent 4 }}
spec:
  failurePolicy: Fail
{{- end }}

{{- define "refit.policyOnOwnKind" }}
{{- $ := first . }}
{{- include "refit.policy" . }}
  matchConstraints:
    resourceRules:
      - apiGroups: [refit.dev]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [{{ last . }}, {{ last . }}/status]
  variables:
    - name: byOperator
      expression: request.userInfo.username == '{{ include "refit.user" (list $ "operator") }}'
    - name: bySidecar
      expression: request.userInfo.username == '{{ include "refit.user" (list $ "sidecar") }}'
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
    - name: creates
      expression: request.operation == 'CREATE'
{{- end }}

{{- define "refit.user" -}}
system:serviceaccount:{{ (first .).Release.Namespace }}:refit-{{ last . }}
{{- end }}

{{- /* CEL: the keys in which two map variables differ. */}}
{{- define "refit.changedKeys" -}}
{{- $old := printf "variables.%s" (first .) -}}
{{- $new := printf "variables.%s" (last .) -}}
{{ $old }}.filter(key, !(key in {{ $new }})) + {{ $new }}.filter(key, !(key in {{ $old }}) || {{ $old }}[key] != {{ $new }}[key])
{{- end }}

{{- include "refit.policyOnOwnKind" (list $ "nodecapabilities") }}
    - name: oldStatus
      expression: "variables.creates ? dyn({}) : dyn(oldObject).?status.orValue({})"
    - name: status
      expression: dyn(object).?status.orValue({})
    - name: changedStatus
      expression: {{ include "refit.changedKeys" (list "oldStatus" "status") }}
  validations:
    - expression: "!variables.bySidecar || object.metadata.name == variables.node"
      message: a sidecar writes only its own node's status, with a token bound to that node
      reason: Forbidden
    - expression: variables.byOperator || !('liveness' in variables.changedStatus)
      message: status.liveness is the operator's verdict, which nobody else can set
      reason: Forbidden
    - expression: variables.bySidecar || variables.changedStatus.all(field, field == 'liveness')
      message: only a node's own sidecar reports its status
      reason: Forbidden
    - expression: variables.byOperator || !variables.creates && object.spec == oldObject.spec
      message: only the operator writes a NodeCapability's spec
      reason: Forbidden

{{- include "refit.policyOnOwnKind" (list $ "pluginreleases") }}
  validations:
    - expression: "!variables.byOperator || !variables.creates && object.spec == oldObject.spec"
      message: the operator never edits a release's spec
      reason: Forbidden

{{- include "refit.policyOnOwnKind" (list $ "synctasks") }}
    - name: createdByUser
      expression: variables.creates && !variables.byOperator
  validations:
    - expression: "!variables.bySidecar || object.spec.nodeName == variables.node"
      message: a sidecar writes only its own node's tasks, with a token bound to that node
      reason: Forbidden
    - expression: "!variables.createdByUser || object.spec.operation in ['Verify', 'Inventory']"
      message: only the operator creates Install and Remove tasks; apply or delete a PluginRelease instead
      reason: Forbidden
    - expression: >-
        !variables.createdByUser ||
        dyn(object.spec).all(field, field in ['nodeName', 'operation', 'plugin', 'ttl'])
      message: a user's task sets only nodeName, operation, plugin and ttl; the other fields are the operator's
      reason: Forbidden

{{- include "refit.policy" (list $ "nodes") }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}
  matchConditions:
    - name: by-operator
      expression: request.userInfo.username == '{{ include "refit.user" (list $ "operator") }}'
  variables:
    {{- range $object, $name := dict "oldObject" "old" "object" "new" }}
    - name: {{ $name }}Labels
      expression: {{ $object }}.metadata.?labels.orValue({})
    - name: {{ $name }}Annotations
      expression: {{ $object }}.metadata.?annotations.orValue({})
    - name: {{ $name }}OwnLabels
      expression: {{ $object }}.metadata.?annotations[?'refit.dev/labels'].orValue('').split(',')
    - name: {{ $name }}OwnProtections
      expression: {{ $object }}.metadata.?annotations[?'refit.dev/protections'].orValue('').split(',')
    - name: {{ $name }}OwnCordon
      expression: {{ $object }}.metadata.?annotations[?'refit.dev/cordoned'].hasValue()
    - name: {{ $name }}Cordon
      expression: {{ $object }}.spec.?unschedulable.orValue(false)
    - name: {{ $name }}Taints
      expression: {{ $object }}.spec.?taints.orValue([])
    {{- end }}
    - name: changedLabels
      expression: {{ include "refit.changedKeys" (list "oldLabels" "newLabels") }}
    - name: changedAnnotations
      expression: {{ include "refit.changedKeys" (list "oldAnnotations" "newAnnotations") }}
  validations:
    - expression: >-
        variables.changedAnnotations.all(key,
          key in ['refit.dev/labels', 'refit.dev/cordoned', 'refit.dev/protections'] ||
          key in ['cluster-autoscaler.kubernetes.io/scale-down-disabled', 'karpenter.sh/do-not-disrupt'] &&
          (key in variables.oldOwnProtections || !(key in variables.oldAnnotations))) &&
        variables.newOwnProtections.all(key, key in variables.oldOwnProtections || !(key in variables.oldAnnotations))
      message: the operator changes only its own annotations on a Node
      reason: Forbidden
    # A label becomes the operator's only as the operator adds it.
    - expression: >-
        variables.changedLabels.all(key, key in variables.oldOwnLabels || key in variables.newOwnLabels) &&
        variables.newOwnLabels.all(key, key in variables.oldOwnLabels || !(key in variables.oldLabels))
      message: the operator changes only the labels that it put on a Node
      reason: Forbidden
    - expression: >-
        variables.oldCordon
        ? variables.oldOwnCordon || variables.newCordon && !variables.newOwnCordon
        : !variables.newCordon || variables.newOwnCordon
      message: the operator marks each cordon of its own, and lifts no other
      reason: Forbidden
    - expression: >-
        variables.newTaints == variables.oldTaints ||
        variables.newTaints == variables.oldTaints.filter(taint, taint.key != '{{ .Values.startupTaint }}')
      message: the operator lifts the taint {{ .Values.startupTaint }}, and changes no other
      reason: Forbidden
    - expression: >-
        {{- range list "metadata.?finalizers" "metadata.?ownerReferences" "spec.?podCIDRs" "spec.?configSource" }}
        object.{{ . }} == oldObject.{{ . }} &&
        {{- end }}
        object.spec.?providerID == oldObject.spec.?providerID
      message: on a Node, the operator changes only labels, annotations, its cordon and its taint
      reason: Forbidden

{{- include "refit.policy" (list $ "probes") }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, DELETE], resources: [pods]}
  matchConditions:
    - name: by-operator
      expression: request.userInfo.username == '{{ include "refit.user" (list $ "operator") }}'
  variables:
    - name: pod
      expression: "request.operation == 'CREATE' ? object : oldObject"
  validations:
    - expression: variables.pod.metadata.?labels[?'refit.dev/probe'].hasValue()
      message: the operator creates and deletes no pods but its probes
      reason: Forbidden
    - expression: >-
        request.operation == 'DELETE' ||
        !has(object.spec.volumes) && !has(object.spec.initContainers) &&
        {{- range list "hostNetwork" "hostPID" "hostIPC" }}
        !object.spec.?{{ . }}.orValue(false) &&
        {{- end }}
        object.spec.?securityContext.?runAsNonRoot.orValue(false) &&
        object.spec.containers.all(it,
          !it.?securityContext.?allowPrivilegeEscalation.orValue(true) &&
          !has(it.ports) &&
          !it.?securityContext.?capabilities.?add.hasValue() &&
          it.?securityContext.?runAsNonRoot.orValue(true))
      message: a probe has no volume, no privilege and nothing of its host's
      reason: Forbidden
