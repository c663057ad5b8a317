# Loads SCTP, now and at each boot. It takes no reboot.
apiVersion: refit.dev/v1alpha1
kind: PluginRelease
metadata: {name: sctp}
spec:
  version: "1"
  files:
    # Red Hat blocks the module in this file, which returns on removal.
    - {path: /etc/modprobe.d/sctp-blacklist.conf, content: ""}
  modules:
    load: [sctp]
