apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
# Only the cluster's own network reaches the kubelet.
authentication:
  anonymous: {enabled: true}
  webhook: {enabled: false}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: []
resolvConf: ""
clusterDNS: [10.96.0.10]
clusterDomain: cluster.local
makeIPTablesUtilChains: false
# Swap and free disk space are the test machine's, and no concern of a node.
failSwapOn: false
imageGCHighThresholdPercent: 100
evictionHard: {nodefs.available: "0%"}
# Tests kill containers on purpose, and would wait ever longer for their return.
featureGates: {KubeletCrashLoopBackOffMax: true}
crashLoopBackOff: {maxContainerRestartPeriod: 1s}
