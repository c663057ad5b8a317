# gVisor as a runtime of containerd. A pod asks for it with `runtimeClassName: gvisor`.
apiVersion: refit.dev/v1alpha1
kind: PluginRelease
metadata: {name: gvisor}
spec:
  version: "20261026.0"
  artifacts:
    - name: gvisor
      sources:
        - arch: amd64
          urls: ["https://storage.googleapis.com/gvisor/releases/release/$(VERSION)/x86_64/gvisor.tar.bz2"]
          digest: sha512:FILL-ME-IN
        - arch: arm64
          urls: ["https://storage.googleapis.com/gvisor/releases/release/$(VERSION)/aarch64/gvisor.tar.bz2"]
          digest: sha512:FILL-ME-IN
  files:
    - {path: /usr/local/bin/runsc, from: {artifact: gvisor, member: runsc}}
    - {path: /usr/local/bin/containerd-shim-runsc-v1, from: {artifact: gvisor, member: containerd-shim-runsc-v1}}
    - {path: /usr/local/bin/gvisor-bin, from: {artifact: gvisor, member: gvisor-bin}}
  containerd:
    runtimes:
      runsc: {runtime_type: io.containerd.runsc.v1}
  health:
    checks:
      - exec: {command: [/usr/local/bin/runsc, --version]}
  nodeLabels: {runtime.example.com/gvisor: "true"}
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: gvisor}
handler: runsc
scheduling:
  nodeSelector: {runtime.example.com/gvisor: "true"}
