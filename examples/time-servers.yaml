# Gives chrony other time servers. The rest of its file stays as it is.
apiVersion: refit.dev/v1alpha1
kind: PluginRelease
metadata: {name: time-servers}
spec:
  version: "1"
  edits:
    - path: /etc/chrony/chrony.conf
      format: lines
      mustExist: true
      set: &servers
        - {key: [pool], value: time.example.com iburst}
  restart: [chrony.service]
  variants:
    - when: {os: [rhel, fedora, suse]}
      edits:
        - {path: /etc/chrony.conf, format: lines, mustExist: true, set: *servers}
      restart: [chronyd.service]
