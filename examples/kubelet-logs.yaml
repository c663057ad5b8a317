# How much of each container's log the kubelet keeps. The path is kubeadm's; GKE has
# /home/kubernetes/kubelet-config.yaml.
apiVersion: refit.dev/v1alpha1
kind: PluginRelease
metadata: {name: kubelet-logs}
spec:
  version: "1"
  edits:
    - path: /var/lib/kubelet/config.yaml
      format: yaml
      mustExist: true
      set:
        - {key: [containerLogMaxSize], value: 50Mi}
        - {key: [containerLogMaxFiles], value: 3}
  restart: [kubelet.service]
