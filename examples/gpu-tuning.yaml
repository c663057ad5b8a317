# What GPU and other large nodes are often given: huge pages, locked memory and IOMMU passthrough.
# Each node is drained and rebooted.
apiVersion: refit.dev/v1alpha1
kind: PluginRelease
metadata: {name: gpu-tuning}
spec:
  version: "1"
  nodeSelector: {matchLabels: {pool: gpu}}
  kernelArgs: [iommu=pt, numa_balancing=disable]
  sysctls:
    vm.max_map_count: 262144
  sysfs:
    kernel/mm/hugepages/hugepages-1048576kB/nr_hugepages: 8
  files:
    - path: /etc/security/limits.d/memlock.conf
      content: "* - memlock unlimited\n"
    - path: /etc/systemd/system/containerd.service.d/memlock.conf
      content: "[Service]\nLimitMEMLOCK=infinity\n"
  edits:
    - path: /etc/pam.d/common-session
      format: lines
      mustExist: true
      set:
        - {key: [session], add: required pam_limits.so}
  disruption: Reboot
  rollout: {maxUnavailable: 1}
