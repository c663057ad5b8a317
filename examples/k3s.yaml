# Upgrades k3s: its servers one by one, and then its agents.
# 
# An undo puts the old program back, and not the old data. Between patch versions that is safe. Once a
# server has run a new minor version it is not, so take a snapshot of the datastore first. For that
# reason a failure halts the rollout, though the node that failed still undoes its own change.
# Deleting the release is an undo too, to the version that the nodes had before it.
apiVersion: refit.dev/v1alpha1
kind: PluginRelease
metadata: {name: k3s}
spec:
  version: 1.34.1+k3s1
  artifacts:
    - name: k3s
      format: raw
      sources:
        - arch: amd64
          urls: ["https://github.com/k3s-io/k3s/releases/download/v$(VERSION)/k3s"]
          digest: sha256:FILL-ME-IN
        - arch: arm64
          urls: ["https://github.com/k3s-io/k3s/releases/download/v$(VERSION)/k3s-arm64"]
          digest: sha256:FILL-ME-IN
  files:
    - {path: /usr/local/bin/k3s, from: {artifact: k3s}, mode: "0755"}
  restart: [k3s-agent.service]
  variants:
    - when: {labels: &servers {node-role.kubernetes.io/control-plane: "true"}}
      restart: [k3s.service]
  rollout:
    maxUnavailable: 1
    onFailure: Halt
    steps:
      - {nodeSelector: {matchLabels: *servers}, bake: 2m}
