# NVIDIA's container toolkit, from its image. The driver must be on the node already.
# A pod asks for it with `runtimeClassName: nvidia`. On Red Hat, put the libraries into /usr/lib64.
apiVersion: refit.dev/v1alpha1
kind: PluginRelease
metadata: {name: nvidia}
spec:
  version: 1.17.8
  artifacts:
    - name: toolkit
      image: nvcr.io/nvidia/k8s/container-toolkit:v$(VERSION)-ubi8@sha256:FILL-ME-IN
  files:
    - {path: /usr/bin/nvidia-container-runtime, from: {artifact: toolkit, member: /usr/bin/nvidia-container-runtime}}
    - {path: /usr/bin/nvidia-container-runtime-hook, from: {artifact: toolkit, member: /usr/bin/nvidia-container-runtime-hook}}
    - {path: /usr/bin/nvidia-container-cli, from: {artifact: toolkit, member: /usr/bin/nvidia-container-cli}}
    - {path: /usr/bin/nvidia-ctk, from: {artifact: toolkit, member: /usr/bin/nvidia-ctk}}
    - {path: /usr/lib/libnvidia-container.so.1, from: {artifact: toolkit, member: /usr/lib64/libnvidia-container.so.1}}
    - {path: /usr/lib/libnvidia-container-go.so.1, from: {artifact: toolkit, member: /usr/lib64/libnvidia-container-go.so.1}}
  containerd:
    runtimes:
      nvidia:
        runtime_type: io.containerd.runc.v2
        options: {BinaryName: /usr/bin/nvidia-container-runtime}
  health:
    checks:
      - exec: {command: [/usr/bin/nvidia-container-cli, --version]}
  nodeLabels: {runtime.example.com/nvidia: "true"}
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: nvidia}
handler: nvidia
scheduling:
  nodeSelector: {runtime.example.com/nvidia: "true"}
