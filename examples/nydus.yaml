# The Nydus snapshotter, which starts a container before its image has been downloaded.
# Pods keep the snapshotter that they were started with, so each node is drained first.
apiVersion: refit.dev/v1alpha1
kind: PluginRelease
metadata: {name: nydus}
spec:
  version: 0.15.2
  artifacts:
    - name: nydus
      image: ghcr.io/containerd/nydus-snapshotter:v$(VERSION)@sha256:FILL-ME-IN
  files:
    - path: /usr/local/bin/containerd-nydus-grpc
      from: {artifact: nydus, member: /opt/nydus-artifacts/usr/local/bin/containerd-nydus-grpc}
    - path: /usr/local/bin/nydusd
      from: {artifact: nydus, member: /opt/nydus-artifacts/usr/local/bin/nydusd}
    - path: /usr/local/bin/nydus-image
      from: {artifact: nydus, member: /opt/nydus-artifacts/usr/local/bin/nydus-image}
    - path: /etc/nydus/config.json
      from: {artifact: nydus, member: /opt/nydus-artifacts/etc/nydus/nydusd-fusedev.json}
  services:
    - name: snapshotter
      command: [/usr/local/bin/containerd-nydus-grpc, --nydusd-config=/etc/nydus/config.json, --log-to-stdout]
  containerd:
    set:
      - key: [proxy_plugins, nydus]
        value: {type: snapshot, address: /run/containerd-nydus/containerd-nydus-grpc.sock}
      - {plugin: io.containerd.cri.v1.images, key: [snapshotter], value: nydus}
      - {plugin: io.containerd.cri.v1.images, key: [disable_snapshot_annotations], value: false}
      - {plugin: io.containerd.cri.v1.images, key: [discard_unpacked_layers], value: false}
  disruption: Drain
