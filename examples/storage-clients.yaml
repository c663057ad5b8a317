# What iSCSI and NFS volumes, such as Longhorn's, need on a host: packages, kernel modules and a daemon.
apiVersion: refit.dev/v1alpha1
kind: PluginRelease
metadata: {name: storage-clients}
spec:
  version: "1"
  packages:
    - name: open-iscsi
      names: {rhel: iscsi-initiator-utils, fedora: iscsi-initiator-utils}
    - name: nfs-common
      names: {rhel: nfs-utils, fedora: nfs-utils, suse: nfs-client}
  modules:
    load: [iscsi_tcp, nfs]
  units:
    - {name: iscsid.service, state: Enabled}
  nodeLabels: {storage.example.com/clients: "true"}
