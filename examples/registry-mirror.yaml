# Sends pulls to mirrors: those of one registry to a server with a private CA, and those of Docker Hub
# to a cache on each node's own address, as Spegel has. First:
#   kubectl --namespace refit-system create secret generic private-ca --from-file=ca.crt
apiVersion: refit.dev/v1alpha1
kind: PluginRelease
metadata: {name: registry-mirror}
spec:
  version: "1"
  files:
    - {path: /etc/containerd/mirror-ca.crt, from: {secret: private-ca, key: ca.crt}}
  containerd:
    registries:
      registry.example.com:5000:
        mirrors: ["https://mirror.example.com:5443"]
        ca: /etc/containerd/mirror-ca.crt
      docker.io:
        mirrors: ["http://$(NODE_IP):30020"]
