# One setting of sshd. A new line goes ahead of any Match block, so that it holds for everyone.
apiVersion: refit.dev/v1alpha1
kind: PluginRelease
metadata: {name: sshd}
spec:
  version: "1"
  edits:
    - path: /etc/ssh/sshd_config
      format: lines
      mustExist: true
      set:
        - {key: [LoginGraceTime], value: 30}
  restart: [ssh.service]
  variants:
    - when: {os: [rhel, fedora, suse]}
      restart: [sshd.service]
