# Made by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodecapabilities.refit.dev
spec:
  group: refit.dev
  names:
    categories:
    - refit
    kind: NodeCapability
    plural: nodecapabilities
    shortNames:
    - nodecap
    singular: nodecapability
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.liveness
      name: Liveness
      type: string
    - jsonPath: .status.class
      name: Class
      type: string
    - jsonPath: .status.system.arch
      name: Arch
      type: string
    - jsonPath: .status.system.os
      name: OS
      type: string
    - jsonPath: .status.summary
      name: Plugins
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: "A node as Refit knows it: its inbox and peers, what it can do, and which plugins it has."
        properties:
          spec:
            description: What the operator tells the node.
            properties:
              bulletin:
                description: The last bulletin that the operator handed to this node, to pass on to its peers.
                properties:
                  bulletin:
                    description: The notice.
                    properties:
                      epoch:
                        description: The epoch of the leader that issued it.
                        format: int64
                        minimum: 0.0
                        type: integer
                      generations:
                        additionalProperties:
                          format: int64
                          minimum: 0.0
                          type: integer
                        description: For each plugin, a number that rises when another revision becomes stable.
                        maxProperties: 256
                        type: object
                      leader:
                        description: That leader's name.
                        maxLength: 253
                        type: string
                      nodeCount:
                        description: How many nodes the cluster had when it was issued.
                        format: int32
                        minimum: 0.0
                        type: integer
                      revoked:
                        description: Install tasks that their nodes must undo. Each has a stored rollback or removal task.
                        items:
                          maxLength: 253
                          type: string
                        maxItems: 64
                        type: array
                      version:
                        description: Orders the bulletins of one epoch.
                        format: int64
                        minimum: 0.0
                        type: integer
                    required:
                    - epoch
                    - leader
                    - nodeCount
                    - version
                    type: object
                  signature:
                    description: The operator's Ed25519 signature, in base64.
                    maxLength: 128
                    type: string
                required:
                - bulletin
                - signature
                type: object
              class:
                description: The class that the Node's labels give it, in place of the probed one.
                enum:
                - Server
                - Edge
                - Container
                - Restricted
                - Hardened
                type: string
              epoch:
                description: The epoch of the leader that last wrote here. An earlier leader's write is refused.
                format: int64
                minimum: 0.0
                type: integer
              fleetSize:
                description: How many nodes there were at the last write. After an outage, a larger fleet spreads its return over more time.
                format: int32
                minimum: 0.0
                type: integer
              healthRequests:
                description: Plugins whose health the node should check now, and confirm in its status.
                items:
                  properties:
                    plugin:
                      description: The plugin.
                      maxLength: 63
                      type: string
                    token:
                      description: The value to repeat in the plugin's confirmed field, once its checks have run again.
                      maxLength: 64
                      type: string
                  required:
                  - plugin
                  - token
                  type: object
                maxItems: 128
                type: array
                x-kubernetes-list-map-keys:
                - plugin
                x-kubernetes-list-type: map
              hostsOperator:
                description: Whether a replica of the operator runs on it. Such a node is not the first canary.
                type: boolean
              identity:
                description: The key that the operator has bound to that identity.
                properties:
                  previousKey:
                    description: The node's public key before it was re-imaged or replaced.
                    maxLength: 128
                    type: string
                  publicKey:
                    description: The node's public key, in base64.
                    maxLength: 128
                    type: string
                  since:
                    description: When the operator first saw the key.
                    format: date-time
                    type: string
                required:
                - publicKey
                - since
                type: object
              inbox:
                description: The task that the node should look at. The node may run it only if it can claim it, while it is Pending.
                items:
                  properties:
                    drained:
                      description: The node has been drained for this task, and may claim it.
                      type: boolean
                    epoch:
                      description: The epoch of the leader that dispatched it. A sidecar ignores one from a deposed leader.
                      format: int64
                      minimum: 0.0
                      type: integer
                    inventoryBase:
                      description: For an Inventory task, the hash of the stored snapshot. With none, a full sync is wanted.
                      maxLength: 400
                      type: string
                      x-kubernetes-validations:
                      - message: "must be sha256: and 64 hex digits, or sha512: and 128"
                        rule: self.matches('(?i)^\\s*((sha256:)?[0-9a-f]{64}|(sha512:)?[0-9a-f]{128})(\\s|$)')
                    issuedAt:
                      description: When it was dispatched.
                      format: date-time
                      type: string
                    nonce:
                      description: The task's UID.
                      maxLength: 64
                      type: string
                    payloadHash:
                      description: The hash of the task's spec.
                      maxLength: 400
                      type: string
                      x-kubernetes-validations:
                      - message: "must be sha256: and 64 hex digits, or sha512: and 128"
                        rule: self.matches('(?i)^\\s*((sha256:)?[0-9a-f]{64}|(sha512:)?[0-9a-f]{128})(\\s|$)')
                    redelivery:
                      description: The node has answered a task of this name before. It must answer again, and never run it.
                      type: boolean
                    signature:
                      description: The operator's Ed25519 signature over the system UUID and the rest of this entry, in base64.
                      maxLength: 128
                      type: string
                    supply:
                      description: The nodes that hold the task's artifacts. The origin is the last resort.
                      properties:
                        holders:
                          description: The nodes to ask, in this order. Each serves on the TCP port of its heartbeat address.
                          items:
                            properties:
                              address:
                                description: "Its UDP address: IP:PORT, or [IP]:PORT."
                                maxLength: 64
                                type: string
                              name:
                                description: The peer's node.
                                maxLength: 253
                                type: string
                              publicKey:
                                description: Its public key, in base64.
                                maxLength: 128
                                type: string
                              roles:
                                description: Its Node's role labels.
                                items:
                                  maxLength: 63
                                  type: string
                                maxItems: 8
                                type: array
                            required:
                            - address
                            - name
                            - publicKey
                            type: object
                          maxItems: 3
                          type: array
                        ticket:
                          description: The proof for those nodes that this node may fetch the artifacts.
                          properties:
                            digests:
                              description: What that node may ask for.
                              items:
                                maxLength: 400
                                type: string
                                x-kubernetes-validations:
                                - message: "must be sha256: and 64 hex digits, or sha512: and 128"
                                  rule: self.matches('(?i)^\\s*((sha256:)?[0-9a-f]{64}|(sha512:)?[0-9a-f]{128})(\\s|$)')
                              maxItems: 16
                              type: array
                            expiresAt:
                              description: When it expires, on the API server's clock.
                              format: date-time
                              type: string
                            publicKey:
                              description: The key of the one node that may use it, in base64.
                              maxLength: 128
                              type: string
                            signature:
                              description: The operator's Ed25519 signature over the rest, in base64.
                              maxLength: 128
                              type: string
                          required:
                          - digests
                          - expiresAt
                          - publicKey
                          - signature
                          type: object
                      required:
                      - holders
                      - ticket
                      type: object
                    task:
                      description: The SyncTask.
                      maxLength: 253
                      type: string
                    wakes:
                      description: How many times the task has come back from the queue. A change makes the node look at it again.
                      format: int32
                      minimum: 0.0
                      type: integer
                  required:
                  - epoch
                  - issuedAt
                  - nonce
                  - payloadHash
                  - signature
                  - task
                  type: object
                maxItems: 8
                type: array
                x-kubernetes-list-map-keys:
                - task
                x-kubernetes-list-type: map
              neverReady:
                description: Whether the Node has not been Ready since Refit first saw it. It then needs no pod network to count as online, so that a release can bring one.
                type: boolean
              operatorKeys:
                description: The public keys that a dispatch or a bulletin may be signed with, in base64.
                items:
                  maxLength: 128
                  type: string
                maxItems: 2
                type: array
              peers:
                description: The nodes that this one exchanges heartbeats with.
                items:
                  properties:
                    address:
                      description: "Its UDP address: IP:PORT, or [IP]:PORT."
                      maxLength: 64
                      type: string
                    name:
                      description: The peer's node.
                      maxLength: 253
                      type: string
                    publicKey:
                      description: Its public key, in base64.
                      maxLength: 128
                      type: string
                    roles:
                      description: Its Node's role labels.
                      items:
                        maxLength: 63
                        type: string
                      maxItems: 8
                      type: array
                  required:
                  - address
                  - name
                  - publicKey
                  type: object
                maxItems: 6
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              retiring:
                description: Whether an autoscaler is removing the node. Its silence then does not count against a revision.
                type: boolean
              roles:
                description: The Node's role labels.
                items:
                  maxLength: 63
                  type: string
                maxItems: 8
                type: array
              runtime:
                description: The container runtime that the Node last reported with a version.
                maxLength: 128
                type: string
              sequence:
                description: The highest sequence number of any task that has been in the inbox.
                format: int64
                minimum: 0.0
                type: integer
              staging:
                description: Artifacts that the node should fetch now, since its turn is next.
                items:
                  description: Artifacts to fetch into the cache ahead of a node's turn. It changes nothing on the host.
                  properties:
                    issuedAt:
                      description: When the node was asked.
                      format: date-time
                      type: string
                    mirrors:
                      description: The origin's URLs. Only the first node of a zone gets them, and only if no node holds the artifacts.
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
                    plugin:
                      description: The plugin.
                      maxLength: 63
                      type: string
                    supply:
                      description: The digests, and the nodes that hold them.
                      properties:
                        holders:
                          description: The nodes to ask, in this order. Each serves on the TCP port of its heartbeat address.
                          items:
                            properties:
                              address:
                                description: "Its UDP address: IP:PORT, or [IP]:PORT."
                                maxLength: 64
                                type: string
                              name:
                                description: The peer's node.
                                maxLength: 253
                                type: string
                              publicKey:
                                description: Its public key, in base64.
                                maxLength: 128
                                type: string
                              roles:
                                description: Its Node's role labels.
                                items:
                                  maxLength: 63
                                  type: string
                                maxItems: 8
                                type: array
                            required:
                            - address
                            - name
                            - publicKey
                            type: object
                          maxItems: 3
                          type: array
                        ticket:
                          description: The proof for those nodes that this node may fetch the artifacts.
                          properties:
                            digests:
                              description: What that node may ask for.
                              items:
                                maxLength: 400
                                type: string
                                x-kubernetes-validations:
                                - message: "must be sha256: and 64 hex digits, or sha512: and 128"
                                  rule: self.matches('(?i)^\\s*((sha256:)?[0-9a-f]{64}|(sha512:)?[0-9a-f]{128})(\\s|$)')
                              maxItems: 16
                              type: array
                            expiresAt:
                              description: When it expires, on the API server's clock.
                              format: date-time
                              type: string
                            publicKey:
                              description: The key of the one node that may use it, in base64.
                              maxLength: 128
                              type: string
                            signature:
                              description: The operator's Ed25519 signature over the rest, in base64.
                              maxLength: 128
                              type: string
                          required:
                          - digests
                          - expiresAt
                          - publicKey
                          - signature
                          type: object
                      required:
                      - holders
                      - ticket
                      type: object
                    version:
                      description: Its version, for $(VERSION) in the URLs.
                      maxLength: 128
                      type: string
                  required:
                  - issuedAt
                  - plugin
                  - supply
                  - version
                  type: object
                maxItems: 128
                type: array
                x-kubernetes-list-map-keys:
                - plugin
                x-kubernetes-list-type: map
              systemUUID:
                description: The long-lived identity that the operator binds to the node's name.
                maxLength: 36
                type: string
            required:
            - epoch
            - sequence
            - systemUUID
            type: object
            x-kubernetes-validations:
            - message: systemUUID is immutable
              rule: self.systemUUID == oldSelf.systemUUID
            - message: a newer leader has written to this node
              rule: self.epoch >= oldSelf.epoch
            - message: sequence never goes back
              rule: self.sequence >= oldSelf.sequence
          status:
            description: What the node has observed. Times are on the API server's clock.
            properties:
              address:
                description: The UDP address that it takes heartbeats on.
                maxLength: 64
                type: string
              badHolders:
                description: The latest nodes that served this node an artifact which did not match its digest.
                items:
                  properties:
                    at:
                      description: When it answered.
                      format: date-time
                      type: string
                    digest:
                      description: What it was asked for.
                      maxLength: 400
                      type: string
                      x-kubernetes-validations:
                      - message: "must be sha256: and 64 hex digits, or sha512: and 128"
                        rule: self.matches('(?i)^\\s*((sha256:)?[0-9a-f]{64}|(sha512:)?[0-9a-f]{128})(\\s|$)')
                    node:
                      description: The holder.
                      maxLength: 253
                      type: string
                  required:
                  - at
                  - digest
                  - node
                  type: object
                maxItems: 8
                type: array
              capabilities:
                description: What the sidecar found that it can do on the host.
                items:
                  enum:
                  - Root
                  - Systemd
                  - Exec
                  - Shell
                  - PersistentState
                  - KernelModules
                  type: string
                maxItems: 16
                type: array
              class:
                description: What kind of host this is.
                enum:
                - Server
                - Edge
                - Container
                - Restricted
                - Hardened
                type: string
              forwarded:
                description: What peers that have lost the API server have asked this node to pass on.
                items:
                  description: A statement from a node that has lost the API server, which a peer publishes for it.
                  properties:
                    node:
                      description: The node that made it.
                      maxLength: 253
                      type: string
                    signature:
                      description: That node's Ed25519 signature over its name and the statement, in base64.
                      maxLength: 128
                      type: string
                    statement:
                      description: A receipt or a loss of health, as JSON.
                      maxLength: 16384
                      type: string
                  required:
                  - node
                  - signature
                  - statement
                  type: object
                maxItems: 12
                type: array
              incarnation:
                description: Rises when the sidecar starts, and when it refutes a suspicion. Suspicions of an earlier incarnation are ignored.
                format: int64
                minimum: 0.0
                type: integer
              inventory:
                description: The hash of the node's inventory. The inventory itself travels in a task.
                maxLength: 400
                type: string
                x-kubernetes-validations:
                - message: "must be sha256: and 64 hex digits, or sha512: and 128"
                  rule: self.matches('(?i)^\\s*((sha256:)?[0-9a-f]{64}|(sha512:)?[0-9a-f]{128})(\\s|$)')
              keptOff:
                description: The plugins that someone on the node keeps off it, with refit-rescue.
                items:
                  maxLength: 63
                  type: string
                maxItems: 128
                type: array
              lastNonce:
                description: That task's nonce, which tells it from a later object of the same name.
                maxLength: 64
                type: string
              lastTask:
                description: The last task that this status accounts for. Naming it frees its slot.
                maxLength: 253
                type: string
              liveness:
                description: The operator's verdict, from the node's peers and its Node's readiness.
                enum:
                - Online
                - Suspect
                - Offline
                - Left
                type: string
              outcomes:
                description: How each plugin's last task ended. A removal that succeeds leaves no entry.
                items:
                  description: The summary of a finished task, which stays after the task is deleted.
                  properties:
                    attempt:
                      description: The task's spec.attempt, repeated.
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
                    claimed:
                      description: Whether it was claimed, and so may have touched the host.
                      type: boolean
                    finishedAt:
                      description: When it ended.
                      format: date-time
                      type: string
                    message:
                      description: The reason in words.
                      maxLength: 1024
                      type: string
                    operation:
                      description: Its operation.
                      enum:
                      - Install
                      - Remove
                      - Verify
                      - Inventory
                      type: string
                    phase:
                      description: Succeeded, Failed or Skipped.
                      enum:
                      - Pending
                      - Queued
                      - Running
                      - Succeeded
                      - Failed
                      - Skipped
                      - Cancelled
                      type: string
                    plugin:
                      description: The plugin.
                      maxLength: 63
                      type: string
                    reason:
                      description: Why it did not succeed.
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
                    revision:
                      description: The revision that it was to install.
                      maxLength: 80
                      type: string
                    task:
                      description: The task.
                      maxLength: 253
                      type: string
                  required:
                  - attempt
                  - claimed
                  - finishedAt
                  - operation
                  - phase
                  - plugin
                  - task
                  type: object
                maxItems: 128
                type: array
                x-kubernetes-list-map-keys:
                - plugin
                x-kubernetes-list-type: map
              plugins:
                description: The plugins that the host has.
                items:
                  properties:
                    confirmed:
                      description: The token of the last health request that the node has answered.
                      maxLength: 64
                      type: string
                    drift:
                      description: The last time since its install that the host differed from it, and what was repaired.
                      properties:
                        at:
                          description: When it happened.
                          format: date-time
                          type: string
                        during:
                          description: Another plugin that Refit was changing on the node then, or had just changed.
                          maxLength: 63
                          type: string
                        first:
                          description: The first lapse since the install that no other plugin's change explains, if that was earlier.
                          format: date-time
                          type: string
                        message:
                          description: What was wrong, with the end of any failing output.
                          maxLength: 1024
                          type: string
                      required:
                      - at
                      - message
                      type: object
                    health:
                      description: Unknown from the sidecar's start until the checks have answered.
                      enum:
                      - Healthy
                      - Unhealthy
                      - Unknown
                      type: string
                    labels:
                      additionalProperties:
                        maxLength: 63
                        type: string
                      description: The Node's labels that were expanded in it.
                      maxProperties: 16
                      type: object
                    lapse:
                      description: The last time since its install that the plugin lost its health, even if it is back.
                      properties:
                        at:
                          description: When it happened.
                          format: date-time
                          type: string
                        during:
                          description: Another plugin that Refit was changing on the node then, or had just changed.
                          maxLength: 63
                          type: string
                        first:
                          description: The first lapse since the install that no other plugin's change explains, if that was earlier.
                          format: date-time
                          type: string
                        message:
                          description: What was wrong, with the end of any failing output.
                          maxLength: 1024
                          type: string
                      required:
                      - at
                      - message
                      type: object
                    name:
                      description: The plugin, named as its release.
                      maxLength: 63
                      type: string
                    revision:
                      description: Its revision.
                      maxLength: 80
                      type: string
                    variant:
                      description: Which of the revision's variants, from 0. With none, the base.
                      format: int32
                      minimum: 0.0
                      type: integer
                    version:
                      description: Its version.
                      maxLength: 128
                      type: string
                  required:
                  - health
                  - name
                  - revision
                  - version
                  type: object
                maxItems: 128
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              publicKey:
                description: The node's public key, in base64.
                maxLength: 128
                type: string
              rejections:
                description: The latest dispatches that the node dropped as forged or replayed.
                items:
                  properties:
                    at:
                      description: When it was dropped.
                      format: date-time
                      type: string
                    flaw:
                      description: What was wrong with it.
                      enum:
                      - BadSignature
                      - BadHash
                      - BadNonce
                      type: string
                    task:
                      description: The task that the dispatch named.
                      maxLength: 253
                      type: string
                  required:
                  - at
                  - flaw
                  - task
                  type: object
                maxItems: 8
                type: array
              sidecarVersion:
                description: The version of Refit that the sidecar runs.
                maxLength: 64
                type: string
              stopped:
                description: Whether the sidecar has announced that it is stopping.
                type: boolean
              summary:
                description: The plugins on one line, for kubectl get.
                maxLength: 1024
                type: string
              suspicions:
                description: The peers that this node has stopped hearing from.
                items:
                  properties:
                    incarnation:
                      description: The incarnation that was last heard from it.
                      format: int64
                      minimum: 0.0
                      type: integer
                    level:
                      description: "Quiet: it has fallen silent while it was closely watched. Isolated: it sends heartbeats, but has lost the API server. Suspected, then Evicted: it has been silent for longer. Left: it announced its stop."
                      enum:
                      - Quiet
                      - Isolated
                      - Suspected
                      - Evicted
                      - Left
                      type: string
                    node:
                      description: The peer.
                      maxLength: 253
                      type: string
                  required:
                  - incarnation
                  - level
                  - node
                  type: object
                maxItems: 6
                type: array
                x-kubernetes-list-map-keys:
                - node
                x-kubernetes-list-type: map
              system:
                description: The host's architecture, OS and kernel. It is there once the sidecar has registered.
                properties:
                  arch:
                    description: The architecture, as Kubernetes names it.
                    enum:
                    - amd64
                    - x86_64
                    - arm64
                    - aarch64
                    - arm
                    - armv7l
                    - armv7
                    - ppc64le
                    - riscv64
                    - s390x
                    type: string
                  kernel:
                    description: The kernel's release, as uname -r prints it.
                    maxLength: 128
                    type: string
                  os:
                    description: The ID in the host's os-release, such as debian.
                    maxLength: 64
                    type: string
                  osLike:
                    description: The ID_LIKE in the host's os-release.
                    items:
                      maxLength: 64
                      type: string
                    maxItems: 8
                    type: array
                  osVersion:
                    description: The VERSION_ID in the host's os-release.
                    maxLength: 64
                    type: string
                required:
                - arch
                - kernel
                - os
                type: object
            type: object
        required:
        - spec
        title: NodeCapability
        type: object
    served: true
    storage: true
    subresources:
      status: {}
