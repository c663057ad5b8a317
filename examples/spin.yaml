# The Spin shim for WebAssembly. A pod asks for it with `runtimeClassName: spin`.
# The shims of runwasi, such as Wasmtime, differ only in their names and URLs.
apiVersion: refit.dev/v1alpha1
kind: PluginRelease
metadata: {name: spin}
spec:
  version: 0.25.1
  artifacts:
    - name: shim
      sources:
        - arch: amd64
          urls: ["https://github.com/spinframework/containerd-shim-spin/releases/download/v$(VERSION)/containerd-shim-spin-v2-linux-x86_64.tar.gz"]
          digest: sha256:FILL-ME-IN
        - arch: arm64
          urls: ["https://github.com/spinframework/containerd-shim-spin/releases/download/v$(VERSION)/containerd-shim-spin-v2-linux-aarch64.tar.gz"]
          digest: sha256:FILL-ME-IN
  files:
    - path: /usr/local/bin/containerd-shim-spin-v2
      from: {artifact: shim, member: containerd-shim-spin-v2}
      mode: "0755"
  containerd:
    runtimes:
      spin: {runtime_type: io.containerd.spin.v2}
  nodeLabels: {runtime.example.com/spin: "true"}
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: spin}
handler: spin
scheduling:
  nodeSelector: {runtime.example.com/spin: "true"}
