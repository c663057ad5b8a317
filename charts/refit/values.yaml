# values.schema.json describes every value, and docs/reference.md lists them.

image:
  repository: refit
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

operator:
  replicas: 2
  leaseDuration: 15s
  grace: 2m
  nodeRetention: 1h
  bindAddress: ""
  port: 19790
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 1Gi}
  priorityClassName: system-cluster-critical
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: []
  podAnnotations: {}
  env: []

sidecar:
  stateDir: /var/lib/refit
  port: 19791
  # No memory limit: the services that the sidecar supervises live in its cgroup.
  resources:
    requests: {cpu: 10m, memory: 32Mi}
  priorityClassName: system-node-critical
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: [{operator: Exists}]
  maxUnavailable: 10%
  podAnnotations: {}
  env: []

unprivileged:
  nodes: Labelled
  volume: {}

startupTaint: refit.dev/startup

workloadCheck:
  enabled: true

disruptions:
  maxUnavailable: 10%

downloads:
  httpProxy: ""
  httpsProxy: ""
  noProxy: ""
  caConfigMap: ""
  bandwidthLimit: ""
  cacheSize: 1Gi

sharing:
  enabled: true

guardrails:
  allowedPaths: []
  allowedOrigins: []
  allowCommands: true
  requiredSigners: []
  classPlugins: {}

heartbeat:
  port: 19792
  interval: 5s
  timeout: 12s
  suspicionWindow: 20s

flowControl:
  enabled: true
  sidecarShares: 30

inventory:
  interval: 5m

audit:
  webhookURL: ""
  tokenSecret: ""

analysis:
  prometheusURL: ""

metrics:
  scrapeAnnotations: true
  podMonitors: false
  alerts: false
  dashboard: false
  labels: {}
