# What iSCSI volumes need on a host: the distribution's package, a kernel module and a daemon.
apiVersion: refit.dev/v1alpha1
kind: PluginRelease
metadata:
  name: iscsi
spec:
  version: "1"
  packages:
    - name: open-iscsi
      names: {rhel: iscsi-initiator-utils, fedora: iscsi-initiator-utils}
  modules:
    load: [iscsi_tcp]
  units:
    - {name: iscsid.service, state: Enabled}
  nodeLabels:
    storage.example.com/iscsi: "true"
