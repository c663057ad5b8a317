# Prometheus's node exporter, as a systemd unit that does not run as root.
apiVersion: refit.dev/v1alpha1
kind: PluginRelease
metadata:
  name: node-exporter
spec:
  version: 1.9.1
  artifacts:
    - name: bundle
      stripComponents: 1
      sources:
        - arch: amd64
          urls:
            - https://github.com/prometheus/node_exporter/releases/download/v$(VERSION)/node_exporter-$(VERSION).linux-amd64.tar.gz
          digest: sha256:FILL-ME-IN
        - arch: arm64
          urls:
            - https://github.com/prometheus/node_exporter/releases/download/v$(VERSION)/node_exporter-$(VERSION).linux-arm64.tar.gz
          digest: sha256:FILL-ME-IN
  files:
    - path: /usr/local/bin/node_exporter
      from: {artifact: bundle, member: node_exporter}
  services:
    - name: exporter
      command: [/usr/local/bin/node_exporter, "--web.listen-address=$(NODE_IP):9100"]
      user: nobody
      limits: {memory: 256Mi}
  health:
    checks:
      # An old process that still holds the port does not pass for the new one.
      - httpGet: {port: 9100, path: /metrics, contains: ',version="$(VERSION)"'}
