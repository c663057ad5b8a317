# Lets the kubelet pull from Amazon ECR with the node's own role.
apiVersion: refit.dev/v1alpha1
kind: PluginRelease
metadata:
  name: credential-provider
spec:
  version: 1.31.7
  artifacts:
    - name: provider
      sources:
        - arch: amd64
          urls:
            - https://artifacts.k8s.io/binaries/cloud-provider-aws/v$(VERSION)/linux/amd64/ecr-credential-provider-linux-amd64
          digest: sha256:FILL-ME-IN
        - arch: arm64
          urls:
            - https://artifacts.k8s.io/binaries/cloud-provider-aws/v$(VERSION)/linux/arm64/ecr-credential-provider-linux-arm64
          digest: sha256:FILL-ME-IN
      format: raw
  files:
    - path: /opt/credential-providers/ecr-credential-provider
      from: {artifact: provider}
      mode: "0755"
  edits:
    # Other providers in this file stay as they are.
    - &providers
      path: /etc/kubernetes/credential-providers.yaml
      format: yaml
      set: &entries
        - {key: [apiVersion], value: kubelet.config.k8s.io/v1}
        - {key: [kind], value: CredentialProviderConfig}
        - key: [providers]
          match: {name: ecr-credential-provider}
          value:
            name: ecr-credential-provider
            apiVersion: credentialprovider.kubelet.k8s.io/v1
            matchImages: ["*.dkr.ecr.*.amazonaws.com"]
            defaultCacheDuration: 12h
    - path: /etc/default/kubelet
      format: env
      set: &flags
        - key: [KUBELET_EXTRA_ARGS]
          flags:
            - --image-credential-provider-config=/etc/kubernetes/credential-providers.yaml
            - --image-credential-provider-bin-dir=/opt/credential-providers
  # A kubelet that refuses the entry does not come back healthy, and the change is undone.
  restart: [kubelet.service]
  variants:
    # k3s needs no flags for these paths. On its servers, the unit is k3s.service.
    - when: {runtime: k3s}
      files:
        - path: /var/lib/rancher/credentialprovider/bin/ecr-credential-provider
          from: {artifact: provider}
          mode: "0755"
      edits:
        - {path: /var/lib/rancher/credentialprovider/config.yaml, format: yaml, set: *entries}
      restart: [k3s-agent.service]
    - when: {os: [rhel, fedora, suse]}
      edits:
        - *providers
        - {path: /etc/sysconfig/kubelet, format: env, set: *flags}
