# AWS's Systems Manager agent, from a package that is in no repository.
apiVersion: refit.dev/v1alpha1
kind: PluginRelease
metadata: {name: ssm-agent}
spec:
  version: 3.3.3050.0
  artifacts:
    - name: agent
      sources:
        - arch: amd64
          urls: ["https://s3.amazonaws.com/ec2-downloads-windows/SSMAgent/$(VERSION)/debian_amd64/amazon-ssm-agent.deb"]
          digest: sha256:FILL-ME-IN
        - arch: arm64
          urls: ["https://s3.amazonaws.com/ec2-downloads-windows/SSMAgent/$(VERSION)/debian_arm64/amazon-ssm-agent.deb"]
          digest: sha256:FILL-ME-IN
  packages:
    - {artifact: agent}
  units:
    - {name: amazon-ssm-agent.service, state: Enabled}
  variants:
    - when: {os: [rhel, fedora, suse]}
      artifacts:
        - name: agent
          sources:
            - arch: amd64
              urls: ["https://s3.amazonaws.com/ec2-downloads-windows/SSMAgent/$(VERSION)/linux_amd64/amazon-ssm-agent.rpm"]
              digest: sha256:FILL-ME-IN
            - arch: arm64
              urls: ["https://s3.amazonaws.com/ec2-downloads-windows/SSMAgent/$(VERSION)/linux_arm64/amazon-ssm-agent.rpm"]
              digest: sha256:FILL-ME-IN
