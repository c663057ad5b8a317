# A CNI plugin that ships only in an image, here Istio's, and its entry in the node's chain of plugins.
# Istio's node agent must run too. For a plugin that stands alone, such as /opt/cni/bin/cilium-cni
# in quay.io/cilium/cilium, change the names and leave out the edit.
apiVersion: refit.dev/v1alpha1
kind: PluginRelease
metadata: {name: cni-from-image}
spec:
  version: 1.27.1
  artifacts:
    - name: cni
      image: docker.io/istio/install-cni:$(VERSION)@sha256:FILL-ME-IN
  files:
    - {path: /opt/cni/bin/istio-cni, from: {artifact: cni, member: /opt/cni/bin/istio-cni}}
  edits:
    # The runtime uses the first of these files, whatever its name.
    - path: /etc/cni/net.d/*.conflist
      format: json
      set:
        - key: [plugins]
          match: {type: istio-cni}
          value: {type: istio-cni, cni_agent_run_dir: /var/run/istio-cni, exclude_namespaces: [kube-system]}
