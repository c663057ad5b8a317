{{/*
The workload check's pod, which passes the Pod Security level "restricted". The operator adds its
name, its node and its containers' arguments. It asks for no resources, so that a busy node takes it.
*/}}
{{- define "refit.probe" -}}
metadata:
  labels: {{- include "refit.selector" (list $ "probe") | nindent 4 }}
    sidecar.istio.io/inject: "false"
  annotations:
    linkerd.io/inject: disabled
    cluster-autoscaler.kubernetes.io/safe-to-evict: "true"
  ownerReferences:
    - {apiVersion: v1, kind: Pod, name: $(POD_NAME), uid: $(POD_UID)}
spec:
  restartPolicy: Never
  activeDeadlineSeconds: 300
  terminationGracePeriodSeconds: 1
  automountServiceAccountToken: false
  enableServiceLinks: false
  tolerations: [{operator: Exists}]
  {{- include "refit.pullSecrets" . | nindent 2 }}
  securityContext: {{- include "refit.restrictedPod" . | nindent 4 }}
  containers:
    {{- range list "listen" "dial" }}
    - name: {{ . }}
      image: {{ include "refit.image" $ }}
      imagePullPolicy: IfNotPresent
      command: [/refit-operator, probe]
      resources:
        requests: {cpu: "0", memory: "0"}
        limits: {memory: 64Mi}
      securityContext: {{- include "refit.restrictedContainer" $ | nindent 8 }}
    {{- end }}
{{- end }}
