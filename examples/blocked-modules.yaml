# Keeps kernel modules from loading. Each node is drained and rebooted, so that none stays loaded.
apiVersion: refit.dev/v1alpha1
kind: PluginRelease
metadata:
  name: blocked-modules
spec:
  version: "1"
  modules:
    block: [dccp, rds, tipc]
  disruption: Reboot
  rollout:
    maxUnavailable: 1
