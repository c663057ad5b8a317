# Kata Containers with QEMU, for nodes that have /dev/kvm. A pod asks with `runtimeClassName: kata`.
apiVersion: refit.dev/v1alpha1
kind: PluginRelease
metadata: {name: kata}
spec:
  version: 3.21.0
  artifacts:
    - name: kata
      sources:
        - arch: amd64
          urls: ["https://github.com/kata-containers/kata-containers/releases/download/$(VERSION)/kata-static-$(VERSION)-amd64.tar.zst"]
          digest: sha256:FILL-ME-IN
        - arch: arm64
          urls: ["https://github.com/kata-containers/kata-containers/releases/download/$(VERSION)/kata-static-$(VERSION)-arm64.tar.zst"]
          digest: sha256:FILL-ME-IN
  files:
    - {path: /opt/kata, from: {artifact: kata, member: opt/kata}}
    - {path: /usr/local/bin/containerd-shim-kata-v2, link: /opt/kata/bin/containerd-shim-kata-v2}
  containerd:
    runtimes:
      kata:
        runtime_type: io.containerd.kata.v2
        privileged_without_host_devices: true
        options: {ConfigPath: /opt/kata/share/defaults/kata-containers/configuration-qemu.toml}
  nodeLabels: {runtime.example.com/kata: "true"}
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: kata}
handler: kata
scheduling:
  nodeSelector: {runtime.example.com/kata: "true"}
