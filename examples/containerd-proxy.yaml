# Makes containerd pull through a proxy.
apiVersion: refit.dev/v1alpha1
kind: PluginRelease
metadata: {name: containerd-proxy}
spec:
  version: "1"
  files:
    - path: /etc/systemd/system/containerd.service.d/proxy.conf
      expand: true
      content: |
        [Service]
        Environment=HTTPS_PROXY=http://proxy.example.com:3128
        Environment=NO_PROXY=localhost,127.0.0.1,$(NODE_IP),.svc,.cluster.local
  restart: [containerd.service]
