# Keeps a dump when the kernel crashes. Each node is drained and rebooted.
apiVersion: refit.dev/v1alpha1
kind: PluginRelease
metadata: {name: kdump}
spec:
  version: "1"
  packages:
    - name: kdump-tools
  kernelArgs: [crashkernel=256M]
  units:
    - {name: kdump-tools.service, state: Enabled}
  disruption: Reboot
  rollout: {maxUnavailable: 1}
  variants:
    - when: {os: [rhel, fedora]}
      packages:
        - name: kexec-tools
      units:
        - {name: kdump.service, state: Enabled}
