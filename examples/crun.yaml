# crun as a second runtime of containerd. A pod asks for it with `runtimeClassName: crun`.
apiVersion: refit.dev/v1alpha1
kind: PluginRelease
metadata: {name: crun}
spec:
  version: "1.28"
  artifacts:
    - name: crun
      format: raw
      sources:
        - arch: amd64
          urls: ["https://github.com/containers/crun/releases/download/$(VERSION)/crun-$(VERSION)-linux-amd64"]
          digest: sha256:FILL-ME-IN
        - arch: arm64
          urls: ["https://github.com/containers/crun/releases/download/$(VERSION)/crun-$(VERSION)-linux-arm64"]
          digest: sha256:FILL-ME-IN
  files:
    - {path: /usr/local/bin/crun, from: {artifact: crun}, mode: "0755"}
  containerd:
    runtimes:
      crun:
        runtime_type: io.containerd.runc.v2
        options: {BinaryName: /usr/local/bin/crun}
  health:
    checks:
      - exec: {command: [/usr/local/bin/crun, --version]}
  nodeLabels: {runtime.example.com/crun: "true"}
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: crun}
handler: crun
scheduling:
  nodeSelector: {runtime.example.com/crun: "true"}
