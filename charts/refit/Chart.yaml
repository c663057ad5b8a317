apiVersion: v2
name: refit
description: Rolls out binaries, configuration and services to a cluster's hosts, canary first, and undoes a bad version
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.32.0-0"
keywords: [node, host, rollout, canary]
annotations:
  artifacthub.io/license: Apache-2.0
