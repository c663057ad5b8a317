# The reference CNI plugins, beside whatever else is in /opt/cni/bin.
apiVersion: refit.dev/v1alpha1
kind: PluginRelease
metadata:
  name: cni-plugins
spec:
  version: 1.8.0
  artifacts:
    - name: plugins
      sources:
        - arch: amd64
          urls:
            - https://github.com/containernetworking/plugins/releases/download/v$(VERSION)/cni-plugins-linux-amd64-v$(VERSION).tgz
          digest: sha256:FILL-ME-IN
        - arch: arm64
          urls:
            - https://github.com/containernetworking/plugins/releases/download/v$(VERSION)/cni-plugins-linux-arm64-v$(VERSION).tgz
          digest: sha256:FILL-ME-IN
  # Only these members are installed. A plugin that one of them replaces returns on removal.
  files:
    - path: /opt/cni/bin/bridge
      from: {artifact: plugins, member: bridge}
    - path: /opt/cni/bin/host-local
      from: {artifact: plugins, member: host-local}
    - path: /opt/cni/bin/loopback
      from: {artifact: plugins, member: loopback}
    - path: /opt/cni/bin/portmap
      from: {artifact: plugins, member: portmap}
  health:
    checks:
      # With no CNI_COMMAND, a plugin prints its version.
      - exec: {command: [/opt/cni/bin/bridge]}
