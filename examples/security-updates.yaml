# Takes two packages to given versions, as Debian names them. Deleting the release takes them back, so keep it.
apiVersion: refit.dev/v1alpha1
kind: PluginRelease
metadata: {name: security-updates}
spec:
  version: "1"
  packages:
    - {name: curl, version: 8.14.1-2}
    - {name: openssl, version: 3.5.1-1}
