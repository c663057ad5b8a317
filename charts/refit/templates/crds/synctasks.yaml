# Made by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: synctasks.refit.dev
spec:
  group: refit.dev
  names:
    categories:
    - refit
    kind: SyncTask
    plural: synctasks
    singular: synctask
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.nodeName
      name: Node
      type: string
    - jsonPath: .spec.operation
      name: Operation
      type: string
    - jsonPath: .spec.plugin
      name: Plugin
      type: string
    - jsonPath: .spec.revision.version
      name: Version
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: One job for one node's sidecar. The operator makes them, and you may make Verify and Inventory tasks.
        properties:
          spec:
            description: What to do, and where. It never changes.
            properties:
              attempt:
                description: The operator's notes, which the node repeats in its outcome.
                properties:
                  basis:
                    description: A hash of the URLs, the credentials, the variant, the labels, and the node's key, capabilities and sidecar version. When it changes, a task that failed before its claim is tried again.
                    maxLength: 64
                    type: string
                  excused:
                    description: A failure is not held against the revision, because the plugin was unhealthy there beforehand or because the task is a rollback.
                    type: boolean
                  knownFault:
                    description: The reason, if the node's own disk or network failed its last task. Another failure for that reason does not count against the revision.
                    enum:
                    - NodeOffline
                    - NodeDeleted
                    - BreakerOpen
                    - FetchFailed
                    - DigestMismatch
                    - BadSignature
                    - BadArtifact
                    - Unsupported
                    - Forbidden
                    - Denied
                    - EditFailed
                    - PackageFailed
                    - HookFailed
                    - DrainTimeout
                    - Drifted
                    - InventoryFailed
                    - Conflict
                    - WriteFailed
                    - StartFailed
                    - Unhealthy
                    - Interrupted
                    - Revoked
                    - HealthLost
                    - NodeSilent
                    - WorkloadsBroken
                    - KeptOff
                    - Stalled
                    - Held
                    - Expired
                    - Superseded
                    type: string
                  retries:
                    description: How many times the same change failed on this node just before.
                    format: int32
                    minimum: 0.0
                    type: integer
                  serial:
                    description: The serial of the release's ledger when the task was made.
                    format: int64
                    minimum: 0.0
                    type: integer
                required:
                - basis
                - serial
                type: object
              disruption:
                description: What the change needs from the node. With Drain or Reboot, the node waits to be drained before it claims the task.
                enum:
                - None
                - Drain
                - Reboot
                type: string
              keep:
                description: The stable revision, which the host keeps if it has it, so that rollback needs no download.
                maxLength: 80
                type: string
              labels:
                additionalProperties:
                  maxLength: 63
                  type: string
                description: The Node's labels that the revision expands.
                maxProperties: 16
                type: object
              mirrors:
                description: Where to download the revision's artifacts for this node.
                items:
                  description: Where one digest can be downloaded from. Variables in the URLs are not yet expanded.
                  properties:
                    digest:
                      description: The digest that the download must have.
                      maxLength: 400
                      type: string
                      x-kubernetes-validations:
                      - message: "must be sha256: and 64 hex digits, or sha512: and 128"
                        rule: self.matches('(?i)^\\s*((sha256:)?[0-9a-f]{64}|(sha512:)?[0-9a-f]{128})(\\s|$)')
                    signature:
                      description: The cosign signature that it must have.
                      properties:
                        inline:
                          description: The detached signature or the bundle itself.
                          maxLength: 16384
                          type: string
                        publicKey:
                          description: The signer's public key, in PEM.
                          maxLength: 2048
                          type: string
                        urls:
                          description: Where to download the signature if it is not inline, in the order to try.
                          items:
                            maxLength: 2112
                            type: string
                          maxItems: 16
                          type: array
                      required:
                      - publicKey
                      type: object
                    urls:
                      description: The URLs, in the order to try them.
                      items:
                        maxLength: 2048
                        type: string
                      maxItems: 16
                      type: array
                  required:
                  - digest
                  - urls
                  type: object
                maxItems: 16
                type: array
              nodeName:
                description: The node.
                maxLength: 253
                type: string
              operation:
                description: What to do. Verify repairs drift and checks health. Inventory refreshes the node's snapshot.
                enum:
                - Install
                - Remove
                - Verify
                - Inventory
                type: string
              plugin:
                description: The plugin, named as its release. A Verify task with none is for all of the node's.
                maxLength: 63
                type: string
              revision:
                description: The revision to install.
                properties:
                  hash:
                    description: The hash that its content must have.
                    maxLength: 400
                    type: string
                    x-kubernetes-validations:
                    - message: "must be sha256: and 64 hex digits, or sha512: and 128"
                      rule: self.matches('(?i)^\\s*((sha256:)?[0-9a-f]{64}|(sha512:)?[0-9a-f]{128})(\\s|$)')
                  name:
                    description: The ControllerRevision, in Refit's namespace.
                    maxLength: 80
                    type: string
                  version:
                    description: The plugin's version in it.
                    maxLength: 128
                    type: string
                required:
                - hash
                - name
                - version
                type: object
              sealed:
                description: The secrets that the node needs, sealed to its key, in base64.
                maxLength: 720000
                type: string
              sequence:
                description: The task's place among those that the operator made for its node.
                format: int64
                minimum: 0.0
                type: integer
              ttl:
                default: 1d
                description: How long the task may wait in the queue.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration of at most a year, such as 500ms, 90s, 1h30m or 2d
                  rule: self != '' && self.matches('^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?([0-9]+ms)?$')
              variant:
                description: Which of its variants, from 0. With none, the base.
                format: int32
                minimum: 0.0
                type: integer
            required:
            - nodeName
            - operation
            type: object
            x-kubernetes-validations:
            - message: a task's spec is immutable
              rule: self == oldSelf
            - message: an Install task names a revision, and no other does
              rule: (self.operation == 'Install') == has(self.revision)
            - message: Install and Remove name a plugin, Verify may, and Inventory does not
              rule: self.operation == 'Verify' || has(self.plugin) == (self.operation != 'Inventory')
          status:
            default:
              phase: Pending
            description: How far the task has come. Times are on the API server's clock.
            properties:
              awaitsDrain:
                description: The node has everything that it needs, and waits to be drained.
                type: boolean
              claimedAt:
                description: When the node claimed the task. Before that, it has not touched its host.
                format: date-time
                type: string
              fetchedBytes:
                description: Progress of a long download, reported every 30 seconds.
                format: int64
                minimum: 0.0
                type: integer
              finishedAt:
                description: When the task ended.
                format: date-time
                type: string
              message:
                description: The reason in words, with the end of the failing output.
                maxLength: 1024
                type: string
              phase:
                description: "Pending: the node may claim it. Queued: it waits, and holds no slot. Running: claimed. The rest are final."
                enum:
                - Pending
                - Queued
                - Running
                - Succeeded
                - Failed
                - Skipped
                - Cancelled
                type: string
              reason:
                description: Why it is Queued, Failed, Skipped or Cancelled.
                enum:
                - NodeOffline
                - NodeDeleted
                - BreakerOpen
                - FetchFailed
                - DigestMismatch
                - BadSignature
                - BadArtifact
                - Unsupported
                - Forbidden
                - Denied
                - EditFailed
                - PackageFailed
                - HookFailed
                - DrainTimeout
                - Drifted
                - InventoryFailed
                - Conflict
                - WriteFailed
                - StartFailed
                - Unhealthy
                - Interrupted
                - Revoked
                - HealthLost
                - NodeSilent
                - WorkloadsBroken
                - KeptOff
                - Stalled
                - Held
                - Expired
                - Superseded
                type: string
              receipt:
                description: The node's answer. A task that the operator ended has none.
                properties:
                  after:
                    description: The revision that it has now, if any.
                    maxLength: 80
                    type: string
                  before:
                    description: The revision that the host had before, if any.
                    maxLength: 80
                    type: string
                  changes:
                    description: What was added (+), changed (~) or removed (-), or for Verify what had drifted. It names paths, keys and units, and never their content. A last line counts what did not fit.
                    items:
                      maxLength: 256
                      type: string
                    maxItems: 32
                    type: array
                  duplicate:
                    description: The node had run this task before, and this is its first answer again.
                    type: boolean
                  inventory:
                    description: The answer to an Inventory task.
                    properties:
                      data:
                        description: "The diff or the inventory: compressed JSON, in base64."
                        maxLength: 900000
                        type: string
                      hash:
                        description: The hash of the node's inventory.
                        maxLength: 400
                        type: string
                        x-kubernetes-validations:
                        - message: "must be sha256: and 64 hex digits, or sha512: and 128"
                          rule: self.matches('(?i)^\\s*((sha256:)?[0-9a-f]{64}|(sha512:)?[0-9a-f]{128})(\\s|$)')
                      kind:
                        description: NoChange, a Diff from the inventoryBase of the dispatch, or the Full inventory.
                        enum:
                        - NoChange
                        - Diff
                        - Full
                        type: string
                    required:
                    - hash
                    - kind
                    type: object
                  nonce:
                    default: ""
                    description: The nonce of the dispatch, so that the receipt fits no other task.
                    maxLength: 64
                    type: string
                  payloadHash:
                    description: The hash of the task's result and of the rest of this receipt.
                    maxLength: 400
                    type: string
                    x-kubernetes-validations:
                    - message: "must be sha256: and 64 hex digits, or sha512: and 128"
                      rule: self.matches('(?i)^\\s*((sha256:)?[0-9a-f]{64}|(sha512:)?[0-9a-f]{128})(\\s|$)')
                  signature:
                    default: ""
                    description: The node's Ed25519 signature over its system UUID, the task's name, the nonce, finishedAt and the payload hash, in base64.
                    maxLength: 128
                    type: string
                type: object
              wakes:
                description: How many times the task has come back from the queue.
                format: int32
                minimum: 0.0
                type: integer
            required:
            - phase
            type: object
            x-kubernetes-validations:
            - message: a finished task's status is immutable
              rule: oldSelf.phase in ['Pending', 'Queued', 'Running'] || self == oldSelf
            - message: only a Pending task can be claimed
              rule: self.phase != 'Running' || oldSelf.phase in ['Pending', 'Running']
            - message: a claimed task cannot be withdrawn
              rule: oldSelf.phase != 'Running' || !(self.phase in ['Pending', 'Queued', 'Cancelled'])
        required:
        - spec
        title: SyncTask
        type: object
    selectableFields:
    - jsonPath: .spec.nodeName
    - jsonPath: .spec.plugin
    - jsonPath: .status.phase
    served: true
    storage: true
    subresources:
      status: {}
