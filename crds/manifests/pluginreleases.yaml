# Made by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: pluginreleases.refit.dev
spec:
  group: refit.dev
  names:
    categories:
    - refit
    kind: PluginRelease
    plural: pluginreleases
    shortNames:
    - plugin
    singular: pluginrelease
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.version
      name: Version
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.nodes.targeted
      name: Targeted
      type: integer
    - jsonPath: .status.nodes.updated
      name: Updated
      type: integer
    - jsonPath: .status.nodes.failed
      name: Failed
      type: integer
    - jsonPath: .status.breaker.state
      name: Breaker
      type: string
    - jsonPath: .status.hold.reason
      name: Hold
      type: string
    - jsonPath: .status.revision
      name: Revision
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Software for the cluster's hosts, rolled out through canary steps and undone when it fails.
        properties:
          spec:
            description: The plugin, the nodes that get it, and the rollout.
            properties:
              artifacts:
                description: Downloads that files are taken from.
                items:
                  properties:
                    auth:
                      description: Credentials for the download. Changing them makes no new revision.
                      properties:
                        secret:
                          description: A Secret in Refit's namespace. Its username and password, or its token, go only to the host of each source's first URL; a .dockerconfigjson, to the hosts that it names. Its ca.crt is trusted for the download.
                          maxLength: 253
                          minLength: 1
                          type: string
                      required:
                      - secret
                      type: object
                    format:
                      description: How to unpack it, where the URL does not tell. A compressed file is one file in gzip, bzip2, xz or zstd. An archive is a zip, or a tar that is plain or compressed in those ways.
                      enum:
                      - raw
                      - archive
                      - compressed
                      type: string
                    image:
                      description: "In place of sources: a container image as NAME:TAG@sha256:HEX, whose members are paths in it. One digest serves every architecture. kubectl refit pin fills it in."
                      maxLength: 1024
                      type: string
                      x-kubernetes-validations:
                      - message: must end in @sha256:HEX; kubectl refit pin fills that in
                        rule: self.matches('@sha(256|512):[0-9a-fA-F]+$')
                    name:
                      description: The name that files refer to.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    signature:
                      description: Who must have signed it, with cosign sign-blob, or for an image with cosign sign.
                      properties:
                        publicKey:
                          description: The content of cosign.pub.
                          maxLength: 2048
                          pattern: BEGIN PUBLIC KEY
                          type: string
                        suffix:
                          default: .sig
                          description: What to add to a source's URL to get its signature, detached or in a bundle.
                          maxLength: 64
                          minLength: 1
                          type: string
                      required:
                      - publicKey
                      type: object
                    sources:
                      description: Where to get it, one source for each architecture.
                      items:
                        properties:
                          arch:
                            description: The architecture that this source is for. Leave it out for any.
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
                          digest:
                            description: "The download's digest: sha256:HEX or sha512:HEX. For oci:// it is the file's, as a layer."
                            maxLength: 400
                            type: string
                            x-kubernetes-validations:
                            - message: "must be sha256: and 64 hex digits, or sha512: and 128"
                              rule: self.matches('(?i)^\\s*((sha256:)?[0-9a-f]{64}|(sha512:)?[0-9a-f]{128})(\\s|$)')
                          signature:
                            description: The signature or bundle itself, or its URL, where it is not beside the download.
                            maxLength: 16384
                            minLength: 1
                            type: string
                          urls:
                            description: "A URL, then its mirrors: http://, https:// or oci://REGISTRY/REPOSITORY. Changing them makes no new revision."
                            items:
                              maxLength: 2048
                              pattern: ^(https?|oci)://
                              type: string
                            maxItems: 8
                            minItems: 1
                            type: array
                        required:
                        - digest
                        - urls
                        type: object
                      maxItems: 8
                      minItems: 1
                      type: array
                    stripComponents:
                      description: How many leading folders to drop from each member's name, as tar does.
                      format: int32
                      maximum: 32.0
                      minimum: 0.0
                      type: integer
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: an artifact needs exactly one of sources and image
                    rule: has(self.sources) != has(self.image)
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              collector:
                description: A command that prints JSON, which joins the node's inventory.
                properties:
                  command:
                    description: The program and its arguments, run with no shell. Variables are expanded.
                    items:
                      maxLength: 16384
                      type: string
                    maxItems: 128
                    minItems: 1
                    type: array
                required:
                - command
                type: object
              containerd:
                description: containerd's runtimes, registries and other keys. The node finds the file, its version and the unit to restart. Variables are expanded.
                properties:
                  registries:
                    additionalProperties:
                      properties:
                        ca:
                          description: A file on the host with the certificate authority of the mirrors, or of the registry if there are no mirrors.
                          maxLength: 1024
                          type: string
                          x-kubernetes-validations:
                          - message: must be an absolute path below /, with no ..
                            rule: self.matches('^/.*[^/]') && !self.matches('/[.][.](/|$)')
                        mirrors:
                          description: URLs to pull from, in this order, before the registry itself.
                          items:
                            maxLength: 1024
                            pattern: ^https?://
                            type: string
                          maxItems: 8
                          type: array
                      type: object
                    description: Registry settings, by the registry's host, or by _default for all registries.
                    maxProperties: 32
                    type: object
                  runtimes:
                    additionalProperties:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    description: Runtimes, by the handler that a RuntimeClass names. Each is the runtime's table in containerd's file.
                    maxProperties: 16
                    type: object
                  set:
                    description: Any other keys.
                    items:
                      properties:
                        key:
                          description: The path to the key, one name for each level.
                          items:
                            maxLength: 256
                            type: string
                          maxItems: 12
                          minItems: 1
                          type: array
                        plugin:
                          description: The plugin, as containerd 2 names it, such as io.containerd.cri.v1.images. The node translates that for a file of version 2. Leave it out for the top level.
                          maxLength: 128
                          minLength: 1
                          type: string
                        value:
                          description: "The value: any JSON."
                          x-kubernetes-preserve-unknown-fields: true
                      required:
                      - key
                      - value
                      type: object
                    maxItems: 32
                    type: array
                type: object
              deletionPolicy:
                default: Remove
                description: Whether deleting the release removes the plugin from the hosts, under the same budget.
                enum:
                - Remove
                - Retain
                type: string
              dependsOn:
                description: Other releases that must be healthy on a node first. They are removed from it last.
                items:
                  properties:
                    name:
                      description: The other release.
                      maxLength: 63
                      type: string
                    version:
                      description: Its exact version, or comparisons such as ">=1.4, <2". Leave it out for any.
                      maxLength: 128
                      minLength: 1
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              disruption:
                default: None
                description: What a change needs from the node. Drain cordons it and evicts its pods first. Reboot also reboots it, before health is judged.
                enum:
                - None
                - Drain
                - Reboot
                type: string
              edits:
                description: Reversible changes to keys in files that others own.
                items:
                  properties:
                    expand:
                      description: Expands variables in the strings of value, add and flags.
                      type: boolean
                    format:
                      description: The file's syntax. env is KEY=VALUE lines, and lines is a first word and the rest of its line.
                      enum:
                      - toml
                      - yaml
                      - json
                      - env
                      - lines
                      - ini
                      type: string
                    mustExist:
                      description: Fails the change where the file is missing. Otherwise the file is made.
                      type: boolean
                    path:
                      description: The absolute path of the file. With a * in its last part, it is the first match by name.
                      maxLength: 1024
                      type: string
                      x-kubernetes-validations:
                      - message: must be an absolute path below /, with no ..
                        rule: self.matches('^/.*[^/]') && !self.matches('/[.][.](/|$)')
                    set:
                      description: The keys to set. Everything else in the file stays as it is, comments included.
                      items:
                        description: A key, with one of value, literal, add and flags.
                        properties:
                          add:
                            description: A string, number or boolean to have in the list at key, beside its other entries.
                            x-kubernetes-preserve-unknown-fields: true
                          flags:
                            description: "In an env file: flags such as --max-pods=200, to merge with those that the variable has."
                            items:
                              maxLength: 1024
                              pattern: ^--?[A-Za-z0-9][A-Za-z0-9_.-]*(=[^\s'"`]*)?$
                              type: string
                            maxItems: 32
                            type: array
                          key:
                            description: The path to the key, one name for each level. A name may contain dots.
                            items:
                              maxLength: 256
                              type: string
                            maxItems: 16
                            minItems: 1
                            type: array
                          literal:
                            description: The value on one line in the file's own syntax, such as "1.0". It is written as it is.
                            maxLength: 4096
                            minLength: 1
                            type: string
                          match:
                            additionalProperties:
                              maxLength: 256
                              type: string
                            description: "Makes the value one entry of the list at key: the one whose fields have these values."
                            maxProperties: 4
                            type: object
                          value:
                            description: "The value: any JSON. A number keeps the type that the file has for it."
                            x-kubernetes-preserve-unknown-fields: true
                        required:
                        - key
                        type: object
                      maxItems: 64
                      minItems: 1
                      type: array
                  required:
                  - format
                  - path
                  - set
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - path
                x-kubernetes-list-type: map
              files:
                description: Files to put on the host. What they replace is kept, and returns on removal.
                items:
                  properties:
                    content:
                      description: The file's text.
                      maxLength: 524288
                      type: string
                    expand:
                      description: Expands variables in its content, or in the text of its ConfigMap.
                      type: boolean
                    from:
                      description: The artifact, ConfigMap or Secret to take it from.
                      properties:
                        artifact:
                          description: The name of one of the release's artifacts.
                          maxLength: 63
                          type: string
                        configMap:
                          description: A ConfigMap in Refit's namespace. A change to its content is a new revision.
                          maxLength: 253
                          minLength: 1
                          type: string
                        key:
                          description: The key in the ConfigMap or Secret.
                          maxLength: 253
                          minLength: 1
                          type: string
                        member:
                          description: A file or folder in the archive or image, after stripComponents. Leave it out for all of it.
                          maxLength: 1024
                          minLength: 1
                          type: string
                        secret:
                          description: A Secret in Refit's namespace. A change to its content is a new revision. The content is sealed to each node.
                          maxLength: 253
                          minLength: 1
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: needs exactly one of artifact, configMap and secret
                        rule: "[has(self.artifact), has(self.configMap), has(self.secret)].exists_one(given, given)"
                      - message: a configMap or secret needs a key, and only an artifact takes a member
                        rule: "has(self.artifact) ? !has(self.key) : has(self.key) && !has(self.member)"
                    link:
                      description: Makes it a symbolic link to this target.
                      maxLength: 1024
                      minLength: 1
                      type: string
                    mode:
                      description: Permissions, such as "0755". The default is the archive member's own, "0600" for a Secret's content, and else "0644".
                      maxLength: 8
                      pattern: ^0?[0-7]{3,4}$
                      x-kubernetes-int-or-string: true
                      x-kubernetes-validations:
                      - message: "must be an octal mode in quotes, such as \"0644\": Kubernetes reads an unquoted number as decimal"
                        rule: "type(self) in [int] ? self >= 0 && self <= 511 && !(self in [400, 440, 444, 500]) : true"
                    owner:
                      description: USER or USER:GROUP on the host, by name or number. The default is the sidecar's own.
                      maxLength: 128
                      pattern: ^[A-Za-z0-9_][A-Za-z0-9_.-]*(:[A-Za-z0-9_][A-Za-z0-9_.-]*)?$
                      type: string
                    path:
                      description: The absolute path on the host. Missing folders are made.
                      maxLength: 1024
                      type: string
                      x-kubernetes-validations:
                      - message: must be an absolute path below /, with no ..
                        rule: self.matches('^/.*[^/]') && !self.matches('/[.][.](/|$)')
                  required:
                  - path
                  type: object
                  x-kubernetes-validations:
                  - message: a file needs exactly one of content, from and link
                    rule: "[has(self.content), has(self.from), has(self.link)].exists_one(given, given)"
                maxItems: 256
                type: array
                x-kubernetes-list-map-keys:
                - path
                x-kubernetes-list-type: map
              health:
                default: {}
                description: How a node tells that the plugin works.
                properties:
                  checks:
                    description: Checks that must all pass. Every service must also be running.
                    items:
                      description: Exactly one of the fields is set.
                      properties:
                        exec:
                          description: Passes when a command exits with 0.
                          properties:
                            command:
                              description: The program and its arguments, run with no shell. Variables are expanded.
                              items:
                                maxLength: 16384
                                type: string
                              maxItems: 128
                              minItems: 1
                              type: array
                          required:
                          - command
                          type: object
                        httpGet:
                          description: Passes on an HTTP status from 200 to 399.
                          properties:
                            contains:
                              description: Text that the body must contain. Variables are expanded.
                              maxLength: 1024
                              minLength: 1
                              type: string
                            host:
                              description: The host to dial. The default is $(NODE_IP).
                              maxLength: 253
                              minLength: 1
                              type: string
                            path:
                              description: The path and query. The default is /.
                              maxLength: 2048
                              type: string
                            port:
                              description: The port.
                              format: int32
                              maximum: 65535.0
                              minimum: 1.0
                              type: integer
                          required:
                          - port
                          type: object
                        tcpSocket:
                          description: Passes when a TCP connection opens.
                          properties:
                            host:
                              description: The host to dial. The default is $(NODE_IP).
                              maxLength: 253
                              minLength: 1
                              type: string
                            port:
                              description: The port.
                              format: int32
                              maximum: 65535.0
                              minimum: 1.0
                              type: integer
                          required:
                          - port
                          type: object
                        unit:
                          description: Passes while a systemd unit is active.
                          properties:
                            name:
                              description: The unit, such as containerd.service.
                              maxLength: 255
                              pattern: ^[A-Za-z0-9_][A-Za-z0-9:_.@\\-]*$
                              type: string
                          required:
                          - name
                          type: object
                      type: object
                      x-kubernetes-validations:
                      - message: a check needs exactly one of httpGet, tcpSocket, exec and unit
                        rule: "[has(self.httpGet), has(self.tcpSocket), has(self.exec), has(self.unit)].exists_one(given, given)"
                    maxItems: 16
                    type: array
                  interval:
                    default: 10s
                    description: How often the checks run afterwards. The plugin is unhealthy after three misses, or when a service exits.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration of at most a year, such as 500ms, 90s, 1h30m or 2d
                      rule: self != '' && self.matches('^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?([0-9]+ms)?$')
                  stableFor:
                    description: How long it must then stay healthy. The default is 5s, or 0s with no services, restarts or checks.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration of at most a year, such as 500ms, 90s, 1h30m or 2d
                      rule: self != '' && self.matches('^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?([0-9]+ms)?$')
                  timeout:
                    default: 1m
                    description: How long a new revision has to become healthy, before the node undoes it.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration of at most a year, such as 500ms, 90s, 1h30m or 2d
                      rule: self != '' && self.matches('^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?([0-9]+ms)?$')
                type: object
              hooks:
                description: Commands to run around a change. What a hook does is the hook's to undo.
                properties:
                  afterApply:
                    description: Runs after validate. It runs again after an undo or a removal, so that it can act on the restored files.
                    properties:
                      command:
                        description: The program and its arguments, run with no shell. Variables are expanded.
                        items:
                          maxLength: 16384
                          type: string
                        maxItems: 128
                        minItems: 1
                        type: array
                      env:
                        description: Its environment.
                        items:
                          properties:
                            name:
                              description: The variable's name.
                              maxLength: 256
                              pattern: ^[A-Za-z_][A-Za-z0-9_]*$
                              type: string
                            value:
                              default: ""
                              description: Its value. Variables are expanded.
                              maxLength: 16384
                              type: string
                          required:
                          - name
                          type: object
                        maxItems: 128
                        type: array
                        x-kubernetes-list-map-keys:
                        - name
                        x-kubernetes-list-type: map
                      timeout:
                        default: 2m
                        description: How long it may take, before it is killed and counts as failed.
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration of at most a year, such as 500ms, 90s, 1h30m or 2d
                          rule: self != '' && self.matches('^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?([0-9]+ms)?$')
                    required:
                    - command
                    type: object
                  beforeRemove:
                    description: Runs before the plugin is removed.
                    properties:
                      command:
                        description: The program and its arguments, run with no shell. Variables are expanded.
                        items:
                          maxLength: 16384
                          type: string
                        maxItems: 128
                        minItems: 1
                        type: array
                      env:
                        description: Its environment.
                        items:
                          properties:
                            name:
                              description: The variable's name.
                              maxLength: 256
                              pattern: ^[A-Za-z_][A-Za-z0-9_]*$
                              type: string
                            value:
                              default: ""
                              description: Its value. Variables are expanded.
                              maxLength: 16384
                              type: string
                          required:
                          - name
                          type: object
                        maxItems: 128
                        type: array
                        x-kubernetes-list-map-keys:
                        - name
                        x-kubernetes-list-type: map
                      timeout:
                        default: 2m
                        description: How long it may take, before it is killed and counts as failed.
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration of at most a year, such as 500ms, 90s, 1h30m or 2d
                          rule: self != '' && self.matches('^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?([0-9]+ms)?$')
                    required:
                    - command
                    type: object
                  validate:
                    description: Runs once the files and edits are in place, before anything is started or restarted.
                    properties:
                      command:
                        description: The program and its arguments, run with no shell. Variables are expanded.
                        items:
                          maxLength: 16384
                          type: string
                        maxItems: 128
                        minItems: 1
                        type: array
                      env:
                        description: Its environment.
                        items:
                          properties:
                            name:
                              description: The variable's name.
                              maxLength: 256
                              pattern: ^[A-Za-z_][A-Za-z0-9_]*$
                              type: string
                            value:
                              default: ""
                              description: Its value. Variables are expanded.
                              maxLength: 16384
                              type: string
                          required:
                          - name
                          type: object
                        maxItems: 128
                        type: array
                        x-kubernetes-list-map-keys:
                        - name
                        x-kubernetes-list-type: map
                      timeout:
                        default: 2m
                        description: How long it may take, before it is killed and counts as failed.
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration of at most a year, such as 500ms, 90s, 1h30m or 2d
                          rule: self != '' && self.matches('^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?([0-9]+ms)?$')
                    required:
                    - command
                    type: object
                type: object
              kernelArgs:
                description: "Arguments for the kernel, which need disruption: Reboot. They are tried for one boot, and become the default only once that boot is healthy."
                items:
                  maxLength: 256
                  pattern: ^[A-Za-z0-9_][A-Za-z0-9_.,:=/@+!^-]*$
                  type: string
                maxItems: 32
                type: array
              modules:
                description: Kernel modules to load or to block.
                properties:
                  block:
                    description: "Unloaded, and kept from loading. One that is in use needs disruption: Reboot."
                    items:
                      maxLength: 64
                      pattern: ^[A-Za-z0-9_][A-Za-z0-9_-]*$
                      type: string
                    maxItems: 64
                    type: array
                  load:
                    description: Loaded now and at each boot.
                    items:
                      maxLength: 64
                      pattern: ^[A-Za-z0-9_][A-Za-z0-9_-]*$
                      type: string
                    maxItems: 64
                    type: array
                type: object
              nodeLabels:
                additionalProperties:
                  maxLength: 63
                  type: string
                description: Labels for the Node, while the plugin is healthy there.
                maxProperties: 16
                type: object
              nodeSelector:
                description: The nodes that get the plugin. Leave it out for every node.
                properties:
                  matchExpressions:
                    description: Requirements that must all hold.
                    items:
                      properties:
                        key:
                          description: The label's key.
                          maxLength: 317
                          minLength: 1
                          type: string
                        operator:
                          description: How the label relates to the values.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: The values, for In and NotIn.
                          items:
                            maxLength: 63
                            type: string
                          maxItems: 256
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values; Exists and DoesNotExist take none
                        rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                    maxItems: 32
                    type: array
                  matchLabels:
                    additionalProperties:
                      maxLength: 63
                      type: string
                    description: Labels that must be there, with these values.
                    maxProperties: 32
                    type: object
                type: object
                x-kubernetes-validations:
                - message: needs matchLabels or matchExpressions; to select all, leave the selector out
                  rule: has(self.matchLabels) && size(self.matchLabels) > 0 || has(self.matchExpressions) && size(self.matchExpressions) > 0
              packages:
                description: Packages, installed with apt, dnf or zypper. On removal, what Refit added goes and what it upgraded returns.
                items:
                  properties:
                    allowIrreversible:
                      description: Accepts that it, or what it needs, replaces a version that can no longer be downloaded. No undo then brings that version back.
                      type: boolean
                    artifact:
                      description: "In place of a name: one of the release's artifacts, which is a .deb or an .rpm."
                      maxLength: 63
                      type: string
                    name:
                      description: Its name in the host's own repositories.
                      maxLength: 128
                      pattern: ^[A-Za-z0-9][A-Za-z0-9_.+-]*[A-Za-z0-9+]$
                      type: string
                    names:
                      additionalProperties:
                        maxLength: 128
                        pattern: ^[A-Za-z0-9][A-Za-z0-9_.+-]*[A-Za-z0-9+]$
                        type: string
                      description: Its name on other distributions, by the ID or ID_LIKE in their os-release.
                      maxProperties: 16
                      type: object
                    version:
                      description: The version, as the package manager prints it. Without one, any that is installed will do.
                      maxLength: 128
                      pattern: ^[0-9][A-Za-z0-9_.+:~^-]*$
                      type: string
                  type: object
                  x-kubernetes-validations:
                  - message: a package needs either a name or an artifact, and only a name takes names and version
                    rule: "has(self.artifact) ? !has(self.name) && !has(self.names) && !has(self.version) : has(self.name)"
                maxItems: 64
                type: array
              requiredAtStartup:
                description: A new node keeps its startup taint until this plugin is healthy on it.
                type: boolean
              requires:
                description: What a node needs beside what the rest implies. A node that lacks it is Unsupported.
                properties:
                  capabilities:
                    description: Capabilities that the node's sidecar must have found.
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
                  kernel:
                    description: Kernel versions, such as ">=5.4" or ">=5.4, <6.2".
                    maxLength: 64
                    type: string
                    x-kubernetes-validations:
                    - message: must be comparisons such as ">=5.4" or ">=5.4, <6.2"
                      rule: (self + ',').matches('^( *([<>]=?|=) *[0-9]+([.][0-9]+){0,2} *,)+$')
                type: object
              restart:
                description: Other people's systemd units, restarted in this order when something has changed.
                items:
                  maxLength: 255
                  pattern: ^[A-Za-z0-9_][A-Za-z0-9:_.@\\-]*$
                  type: string
                maxItems: 16
                type: array
              rollout:
                default: {}
                description: How a change spreads, and when it is stopped.
                properties:
                  breaker:
                    default: {}
                    description: When failures stop a revision. During the first step, any failure does.
                    properties:
                      consecutiveFailures:
                        default: 3
                        description: Opens after this many failed tasks in a row.
                        format: int32
                        maximum: 1000000.0
                        minimum: 1.0
                        type: integer
                      failureRate:
                        default: 20%
                        description: Opens when this share of the nodes that tried the revision, or of one platform's, failed.
                        maxLength: 8
                        type: string
                        x-kubernetes-validations:
                        - message: must be a whole percentage from 1% to 100%
                          rule: self.matches('^([1-9][0-9]?|100)%$')
                      minSamples:
                        default: 5
                        description: How many nodes must have tried it before failureRate applies.
                        format: int32
                        maximum: 1000000.0
                        minimum: 1.0
                        type: integer
                      observationWindow:
                        default: 10m
                        description: How long after its update a node's trouble is blamed on the revision.
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration of at most a year, such as 500ms, 90s, 1h30m or 2d
                          rule: self != '' && self.matches('^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?([0-9]+ms)?$')
                      resetAfter:
                        description: Gives a revision one new trial, on one node, this long after its breaker opened on failures.
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration of at most a year, such as 500ms, 90s, 1h30m or 2d
                          rule: self != '' && self.matches('^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?([0-9]+ms)?$')
                    type: object
                  drain:
                    description: "Which pods a drain may evict. By default no data is lost: a pod with no controller, or with an emptyDir, blocks the drain of its node."
                    properties:
                      deleteEmptyDirData:
                        description: Also evicts pods with an emptyDir, whose data is then lost.
                        type: boolean
                      force:
                        description: Also evicts pods that have no controller, and those that are annotated not to be evicted.
                        type: boolean
                      podSelector:
                        description: Evicts only these pods, and leaves the others on the node.
                        properties:
                          matchExpressions:
                            description: Requirements that must all hold.
                            items:
                              properties:
                                key:
                                  description: The label's key.
                                  maxLength: 317
                                  minLength: 1
                                  type: string
                                operator:
                                  description: How the label relates to the values.
                                  enum:
                                  - In
                                  - NotIn
                                  - Exists
                                  - DoesNotExist
                                  type: string
                                values:
                                  description: The values, for In and NotIn.
                                  items:
                                    maxLength: 63
                                    type: string
                                  maxItems: 256
                                  type: array
                              required:
                              - key
                              - operator
                              type: object
                              x-kubernetes-validations:
                              - message: In and NotIn need values; Exists and DoesNotExist take none
                                rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                            maxItems: 32
                            type: array
                          matchLabels:
                            additionalProperties:
                              maxLength: 63
                              type: string
                            description: Labels that must be there, with these values.
                            maxProperties: 32
                            type: object
                        type: object
                        x-kubernetes-validations:
                        - message: needs matchLabels or matchExpressions; to select all, leave the selector out
                          rule: has(self.matchLabels) && size(self.matchLabels) > 0 || has(self.matchExpressions) && size(self.matchExpressions) > 0
                      waitFor:
                        description: Pods that must end by themselves before any is evicted, such as jobs.
                        properties:
                          matchExpressions:
                            description: Requirements that must all hold.
                            items:
                              properties:
                                key:
                                  description: The label's key.
                                  maxLength: 317
                                  minLength: 1
                                  type: string
                                operator:
                                  description: How the label relates to the values.
                                  enum:
                                  - In
                                  - NotIn
                                  - Exists
                                  - DoesNotExist
                                  type: string
                                values:
                                  description: The values, for In and NotIn.
                                  items:
                                    maxLength: 63
                                    type: string
                                  maxItems: 256
                                  type: array
                              required:
                              - key
                              - operator
                              type: object
                              x-kubernetes-validations:
                              - message: In and NotIn need values; Exists and DoesNotExist take none
                                rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                            maxItems: 32
                            type: array
                          matchLabels:
                            additionalProperties:
                              maxLength: 63
                              type: string
                            description: Labels that must be there, with these values.
                            maxProperties: 32
                            type: object
                        type: object
                        x-kubernetes-validations:
                        - message: needs matchLabels or matchExpressions; to select all, leave the selector out
                          rule: has(self.matchLabels) && size(self.matchLabels) > 0 || has(self.matchExpressions) && size(self.matchExpressions) > 0
                    type: object
                  drainTimeout:
                    default: 10m
                    description: How long the pods of a node may take to leave it, before its task fails.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration of at most a year, such as 500ms, 90s, 1h30m or 2d
                      rule: self != '' && self.matches('^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?([0-9]+ms)?$')
                  maxUnavailable:
                    default: 10%
                    description: "The budget: how many nodes may be changing, or left unhealthy, at once. A count, or a percentage of the targeted nodes that are supported, rounded up."
                    maxLength: 8
                    pattern: ^(([1-9][0-9]?|100)%|[1-9][0-9]*)$
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a count of at least 1, or a whole percentage from 1% to 100%
                      rule: "type(self) in [int] ? self >= 1 : true"
                  offlineTTL:
                    default: 1d
                    description: How long a task waits for an offline node before it expires.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration of at most a year, such as 500ms, 90s, 1h30m or 2d
                      rule: self != '' && self.matches('^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?([0-9]+ms)?$')
                  onFailure:
                    default: Rollback
                    description: What an open breaker does with the nodes that have the revision.
                    enum:
                    - Rollback
                    - Halt
                    type: string
                  steps:
                    default:
                    - bake: 1m
                      nodes: 1
                      perPlatform: true
                    - bake: 1m
                      nodes: 10%
                      perPlatform: false
                    - bake: 1m
                      nodes: 50%
                      perPlatform: false
                    description: Canary steps, each a cumulative size. The rest of the nodes follow the last. [] for none.
                    items:
                      properties:
                        analysis:
                          description: Prometheus queries that must hold during the bake.
                          items:
                            properties:
                              address:
                                description: The URL of Prometheus. The default is the chart's analysis.prometheusURL.
                                maxLength: 2048
                                pattern: ^https?://
                                type: string
                              failureLimit:
                                default: 2
                                description: How many results in a row must be out of bounds to open the breaker. A single one holds the rollout.
                                format: int32
                                maximum: 1000.0
                                minimum: 1.0
                                type: integer
                              interval:
                                default: 15s
                                description: How often the query runs during the bake. It also runs when the time is up.
                                maxLength: 32
                                type: string
                                x-kubernetes-validations:
                                - message: must be a duration of at most a year, such as 500ms, 90s, 1h30m or 2d
                                  rule: self != '' && self.matches('^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?([0-9]+ms)?$')
                              max:
                                description: The most that every sample may be.
                                format: double
                                type: number
                              min:
                                description: The least that every sample must be.
                                format: double
                                type: number
                              name:
                                description: The analysis's name, for messages.
                                maxLength: 63
                                minLength: 1
                                type: string
                              query:
                                description: PromQL. $(UPDATED_NODES), $(OTHER_NODES), $(UPDATED_IPS) and $(OTHER_IPS) become regular expressions, for use in double quotes after =~. An error or an empty result never passes.
                                maxLength: 4096
                                minLength: 1
                                type: string
                            required:
                            - name
                            - query
                            type: object
                            x-kubernetes-validations:
                            - message: an analysis needs min, max or both
                              rule: has(self.min) || has(self.max)
                          maxItems: 8
                          type: array
                          x-kubernetes-list-map-keys:
                          - name
                          x-kubernetes-list-type: map
                        approval:
                          description: Manual makes the step wait for refit.dev/promote before it starts.
                          enum:
                          - Automatic
                          - Manual
                          type: string
                        bake:
                          default: 1m
                          description: How long the step's nodes must stay healthy before the next step begins.
                          maxLength: 32
                          type: string
                          x-kubernetes-validations:
                          - message: must be a duration of at most a year, such as 500ms, 90s, 1h30m or 2d
                            rule: self != '' && self.matches('^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?([0-9]+ms)?$')
                        nodeSelector:
                          description: "An allowlist: the step takes only these nodes, and counts only them. It waits while it matches none that can take the revision."
                          properties:
                            matchExpressions:
                              description: Requirements that must all hold.
                              items:
                                properties:
                                  key:
                                    description: The label's key.
                                    maxLength: 317
                                    minLength: 1
                                    type: string
                                  operator:
                                    description: How the label relates to the values.
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    type: string
                                  values:
                                    description: The values, for In and NotIn.
                                    items:
                                      maxLength: 63
                                      type: string
                                    maxItems: 256
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                                x-kubernetes-validations:
                                - message: In and NotIn need values; Exists and DoesNotExist take none
                                  rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                              maxItems: 32
                              type: array
                            matchLabels:
                              additionalProperties:
                                maxLength: 63
                                type: string
                              description: Labels that must be there, with these values.
                              maxProperties: 32
                              type: object
                          type: object
                          x-kubernetes-validations:
                          - message: needs matchLabels or matchExpressions; to select all, leave the selector out
                            rule: has(self.matchLabels) && size(self.matchLabels) > 0 || has(self.matchExpressions) && size(self.matchExpressions) > 0
                        nodes:
                          description: How many nodes have the revision when the step ends. With a nodeSelector, the default is all that it matches. A step that adds no node is skipped, except for its approval and its analysis.
                          maxLength: 8
                          pattern: ^(([1-9][0-9]?|100)%|[1-9][0-9]*)$
                          x-kubernetes-int-or-string: true
                          x-kubernetes-validations:
                          - message: must be a count of at least 1, or a whole percentage from 1% to 100%
                            rule: "type(self) in [int] ? self >= 1 : true"
                        perPlatform:
                          default: false
                          description: Counts the nodes for each combination of architecture, OS and class.
                          type: boolean
                      type: object
                      x-kubernetes-validations:
                      - message: a step needs nodes, nodeSelector or both
                        rule: has(self.nodes) || has(self.nodeSelector)
                    maxItems: 16
                    type: array
                  topology:
                    description: Limits for each zone or rack.
                    properties:
                      key:
                        default: topology.kubernetes.io/zone
                        description: The node label whose values are the zones or racks. Nodes that lack it count as one more.
                        maxLength: 317
                        minLength: 1
                        type: string
                      maxUnavailable:
                        description: A budget for each zone, beside the release's own. A percentage is of the zone's nodes.
                        maxLength: 8
                        pattern: ^(([1-9][0-9]?|100)%|[1-9][0-9]*)$
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: must be a count of at least 1, or a whole percentage from 1% to 100%
                          rule: "type(self) in [int] ? self >= 1 : true"
                      oneAtATime:
                        default: false
                        description: Changes nodes in one zone at a time, in the order of their names.
                        type: boolean
                    type: object
                  windows:
                    description: When changes may start. Leave it out for any time. A rollback waits for a window only to drain or reboot a healthy node.
                    items:
                      properties:
                        days:
                          description: The days on which the window opens. Leave it out for every day.
                          items:
                            description: In the order of [`jiff::civil::Weekday::to_monday_zero_offset`].
                            enum:
                            - Mon
                            - Tue
                            - Wed
                            - Thu
                            - Fri
                            - Sat
                            - Sun
                            type: string
                          maxItems: 7
                          type: array
                        end:
                          description: When it closes. A time that is not after start is on the next day.
                          maxLength: 8
                          pattern: ^([01][0-9]|2[0-3]):[0-5][0-9](:00)?$
                          type: string
                        start:
                          description: When it opens, such as "22:00".
                          maxLength: 8
                          pattern: ^([01][0-9]|2[0-3]):[0-5][0-9](:00)?$
                          type: string
                        timeZone:
                          description: The IANA time zone, such as Europe/Berlin or UTC.
                          maxLength: 64
                          type: string
                      required:
                      - end
                      - start
                      - timeZone
                      type: object
                    maxItems: 16
                    type: array
                  workloadCheck:
                    description: Whether each step checks that its nodes still run pods, and rolls back if they do not. True unless it is set.
                    type: boolean
                  workloadRuntimeClass:
                    description: A RuntimeClass that a pod must also start with after the change, for a release that adds its handler.
                    maxLength: 253
                    minLength: 1
                    type: string
                type: object
              services:
                description: "Programs to keep running: systemd units where the host has systemd."
                items:
                  properties:
                    command:
                      description: The program and its arguments, run with no shell. Variables are expanded.
                      items:
                        maxLength: 16384
                        type: string
                      maxItems: 128
                      minItems: 1
                      type: array
                    env:
                      description: The service's environment. It inherits nothing from the sidecar.
                      items:
                        properties:
                          name:
                            description: The variable's name.
                            maxLength: 256
                            pattern: ^[A-Za-z_][A-Za-z0-9_]*$
                            type: string
                          value:
                            default: ""
                            description: Its value. Variables are expanded.
                            maxLength: 16384
                            type: string
                        required:
                        - name
                        type: object
                      maxItems: 128
                      type: array
                      x-kubernetes-list-map-keys:
                      - name
                      x-kubernetes-list-type: map
                    limits:
                      description: Limits on what the service may use. They need systemd.
                      properties:
                        cpu:
                          description: "Processor time, in cores or thousandths of one: 2 or 500m."
                          maxLength: 1024
                          maximum: 4096.0
                          minimum: 1.0
                          x-kubernetes-int-or-string: true
                        memory:
                          description: Memory, such as 256Mi or 1Gi.
                          maxLength: 16
                          pattern: ^[1-9][0-9]*[KMGT]i$
                          type: string
                        openFiles:
                          description: Open files.
                          format: int32
                          maximum: 1073741816.0
                          minimum: 1.0
                          type: integer
                      type: object
                    name:
                      description: The service's name, unique in the release.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    user:
                      description: USER or USER:GROUP on the host to run as, by name or number. The default is root.
                      maxLength: 128
                      pattern: ^[A-Za-z0-9_][A-Za-z0-9_.-]*(:[A-Za-z0-9_][A-Za-z0-9_.-]*)?$
                      type: string
                  required:
                  - command
                  - name
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              suspend:
                default: false
                description: Starts no more installs or deselection removals. Rollback and deletion go on.
                type: boolean
              sysctls:
                additionalProperties:
                  maxLength: 1024
                  x-kubernetes-int-or-string: true
                description: Kernel parameters, set now and at boot. The old values return on removal.
                maxProperties: 128
                type: object
              sysfs:
                additionalProperties:
                  maxLength: 1024
                  x-kubernetes-int-or-string: true
                description: Values beneath /sys, set now and at boot. The old values return on removal.
                maxProperties: 128
                type: object
              units:
                description: Other people's systemd units to enable, disable or mask. Their old states return on removal.
                items:
                  properties:
                    name:
                      description: The unit's name, such as iscsid.service.
                      maxLength: 255
                      pattern: ^[A-Za-z0-9_][A-Za-z0-9:_.@\\-]*$
                      type: string
                    state:
                      description: Enabled also starts it. Disabled and Masked also stop it.
                      enum:
                      - Enabled
                      - Disabled
                      - Masked
                      type: string
                  required:
                  - name
                  - state
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              variants:
                description: What differs by OS or runtime. The first match applies, and its fields replace the base's whole.
                items:
                  properties:
                    artifacts:
                      description: In place of spec.artifacts.
                      items:
                        properties:
                          auth:
                            description: Credentials for the download. Changing them makes no new revision.
                            properties:
                              secret:
                                description: A Secret in Refit's namespace. Its username and password, or its token, go only to the host of each source's first URL; a .dockerconfigjson, to the hosts that it names. Its ca.crt is trusted for the download.
                                maxLength: 253
                                minLength: 1
                                type: string
                            required:
                            - secret
                            type: object
                          format:
                            description: How to unpack it, where the URL does not tell. A compressed file is one file in gzip, bzip2, xz or zstd. An archive is a zip, or a tar that is plain or compressed in those ways.
                            enum:
                            - raw
                            - archive
                            - compressed
                            type: string
                          image:
                            description: "In place of sources: a container image as NAME:TAG@sha256:HEX, whose members are paths in it. One digest serves every architecture. kubectl refit pin fills it in."
                            maxLength: 1024
                            type: string
                            x-kubernetes-validations:
                            - message: must end in @sha256:HEX; kubectl refit pin fills that in
                              rule: self.matches('@sha(256|512):[0-9a-fA-F]+$')
                          name:
                            description: The name that files refer to.
                            maxLength: 63
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                            type: string
                          signature:
                            description: Who must have signed it, with cosign sign-blob, or for an image with cosign sign.
                            properties:
                              publicKey:
                                description: The content of cosign.pub.
                                maxLength: 2048
                                pattern: BEGIN PUBLIC KEY
                                type: string
                              suffix:
                                default: .sig
                                description: What to add to a source's URL to get its signature, detached or in a bundle.
                                maxLength: 64
                                minLength: 1
                                type: string
                            required:
                            - publicKey
                            type: object
                          sources:
                            description: Where to get it, one source for each architecture.
                            items:
                              properties:
                                arch:
                                  description: The architecture that this source is for. Leave it out for any.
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
                                digest:
                                  description: "The download's digest: sha256:HEX or sha512:HEX. For oci:// it is the file's, as a layer."
                                  maxLength: 400
                                  type: string
                                  x-kubernetes-validations:
                                  - message: "must be sha256: and 64 hex digits, or sha512: and 128"
                                    rule: self.matches('(?i)^\\s*((sha256:)?[0-9a-f]{64}|(sha512:)?[0-9a-f]{128})(\\s|$)')
                                signature:
                                  description: The signature or bundle itself, or its URL, where it is not beside the download.
                                  maxLength: 16384
                                  minLength: 1
                                  type: string
                                urls:
                                  description: "A URL, then its mirrors: http://, https:// or oci://REGISTRY/REPOSITORY. Changing them makes no new revision."
                                  items:
                                    maxLength: 2048
                                    pattern: ^(https?|oci)://
                                    type: string
                                  maxItems: 8
                                  minItems: 1
                                  type: array
                              required:
                              - digest
                              - urls
                              type: object
                            maxItems: 8
                            minItems: 1
                            type: array
                          stripComponents:
                            description: How many leading folders to drop from each member's name, as tar does.
                            format: int32
                            maximum: 32.0
                            minimum: 0.0
                            type: integer
                        required:
                        - name
                        type: object
                        x-kubernetes-validations:
                        - message: an artifact needs exactly one of sources and image
                          rule: has(self.sources) != has(self.image)
                      maxItems: 8
                      type: array
                    collector:
                      description: In place of spec.collector.
                      properties:
                        command:
                          description: The program and its arguments, run with no shell. Variables are expanded.
                          items:
                            maxLength: 16384
                            type: string
                          maxItems: 128
                          minItems: 1
                          type: array
                      required:
                      - command
                      type: object
                    containerd:
                      description: In place of spec.containerd.
                      properties:
                        registries:
                          additionalProperties:
                            properties:
                              ca:
                                description: A file on the host with the certificate authority of the mirrors, or of the registry if there are no mirrors.
                                maxLength: 1024
                                type: string
                                x-kubernetes-validations:
                                - message: must be an absolute path below /, with no ..
                                  rule: self.matches('^/.*[^/]') && !self.matches('/[.][.](/|$)')
                              mirrors:
                                description: URLs to pull from, in this order, before the registry itself.
                                items:
                                  maxLength: 1024
                                  pattern: ^https?://
                                  type: string
                                maxItems: 8
                                type: array
                            type: object
                          description: Registry settings, by the registry's host, or by _default for all registries.
                          maxProperties: 32
                          type: object
                        runtimes:
                          additionalProperties:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          description: Runtimes, by the handler that a RuntimeClass names. Each is the runtime's table in containerd's file.
                          maxProperties: 16
                          type: object
                        set:
                          description: Any other keys.
                          items:
                            properties:
                              key:
                                description: The path to the key, one name for each level.
                                items:
                                  maxLength: 256
                                  type: string
                                maxItems: 12
                                minItems: 1
                                type: array
                              plugin:
                                description: The plugin, as containerd 2 names it, such as io.containerd.cri.v1.images. The node translates that for a file of version 2. Leave it out for the top level.
                                maxLength: 128
                                minLength: 1
                                type: string
                              value:
                                description: "The value: any JSON."
                                x-kubernetes-preserve-unknown-fields: true
                            required:
                            - key
                            - value
                            type: object
                          maxItems: 32
                          type: array
                      type: object
                    disruption:
                      description: In place of spec.disruption.
                      enum:
                      - None
                      - Drain
                      - Reboot
                      type: string
                    edits:
                      description: In place of spec.edits.
                      items:
                        properties:
                          expand:
                            description: Expands variables in the strings of value, add and flags.
                            type: boolean
                          format:
                            description: The file's syntax. env is KEY=VALUE lines, and lines is a first word and the rest of its line.
                            enum:
                            - toml
                            - yaml
                            - json
                            - env
                            - lines
                            - ini
                            type: string
                          mustExist:
                            description: Fails the change where the file is missing. Otherwise the file is made.
                            type: boolean
                          path:
                            description: The absolute path of the file. With a * in its last part, it is the first match by name.
                            maxLength: 1024
                            type: string
                            x-kubernetes-validations:
                            - message: must be an absolute path below /, with no ..
                              rule: self.matches('^/.*[^/]') && !self.matches('/[.][.](/|$)')
                          set:
                            description: The keys to set. Everything else in the file stays as it is, comments included.
                            items:
                              description: A key, with one of value, literal, add and flags.
                              properties:
                                add:
                                  description: A string, number or boolean to have in the list at key, beside its other entries.
                                  x-kubernetes-preserve-unknown-fields: true
                                flags:
                                  description: "In an env file: flags such as --max-pods=200, to merge with those that the variable has."
                                  items:
                                    maxLength: 1024
                                    pattern: ^--?[A-Za-z0-9][A-Za-z0-9_.-]*(=[^\s'"`]*)?$
                                    type: string
                                  maxItems: 32
                                  type: array
                                key:
                                  description: The path to the key, one name for each level. A name may contain dots.
                                  items:
                                    maxLength: 256
                                    type: string
                                  maxItems: 16
                                  minItems: 1
                                  type: array
                                literal:
                                  description: The value on one line in the file's own syntax, such as "1.0". It is written as it is.
                                  maxLength: 4096
                                  minLength: 1
                                  type: string
                                match:
                                  additionalProperties:
                                    maxLength: 256
                                    type: string
                                  description: "Makes the value one entry of the list at key: the one whose fields have these values."
                                  maxProperties: 4
                                  type: object
                                value:
                                  description: "The value: any JSON. A number keeps the type that the file has for it."
                                  x-kubernetes-preserve-unknown-fields: true
                              required:
                              - key
                              type: object
                            maxItems: 64
                            minItems: 1
                            type: array
                        required:
                        - format
                        - path
                        - set
                        type: object
                      maxItems: 16
                      type: array
                    files:
                      description: In place of spec.files.
                      items:
                        properties:
                          content:
                            description: The file's text.
                            maxLength: 524288
                            type: string
                          expand:
                            description: Expands variables in its content, or in the text of its ConfigMap.
                            type: boolean
                          from:
                            description: The artifact, ConfigMap or Secret to take it from.
                            properties:
                              artifact:
                                description: The name of one of the release's artifacts.
                                maxLength: 63
                                type: string
                              configMap:
                                description: A ConfigMap in Refit's namespace. A change to its content is a new revision.
                                maxLength: 253
                                minLength: 1
                                type: string
                              key:
                                description: The key in the ConfigMap or Secret.
                                maxLength: 253
                                minLength: 1
                                type: string
                              member:
                                description: A file or folder in the archive or image, after stripComponents. Leave it out for all of it.
                                maxLength: 1024
                                minLength: 1
                                type: string
                              secret:
                                description: A Secret in Refit's namespace. A change to its content is a new revision. The content is sealed to each node.
                                maxLength: 253
                                minLength: 1
                                type: string
                            type: object
                            x-kubernetes-validations:
                            - message: needs exactly one of artifact, configMap and secret
                              rule: "[has(self.artifact), has(self.configMap), has(self.secret)].exists_one(given, given)"
                            - message: a configMap or secret needs a key, and only an artifact takes a member
                              rule: "has(self.artifact) ? !has(self.key) : has(self.key) && !has(self.member)"
                          link:
                            description: Makes it a symbolic link to this target.
                            maxLength: 1024
                            minLength: 1
                            type: string
                          mode:
                            description: Permissions, such as "0755". The default is the archive member's own, "0600" for a Secret's content, and else "0644".
                            maxLength: 8
                            pattern: ^0?[0-7]{3,4}$
                            x-kubernetes-int-or-string: true
                            x-kubernetes-validations:
                            - message: "must be an octal mode in quotes, such as \"0644\": Kubernetes reads an unquoted number as decimal"
                              rule: "type(self) in [int] ? self >= 0 && self <= 511 && !(self in [400, 440, 444, 500]) : true"
                          owner:
                            description: USER or USER:GROUP on the host, by name or number. The default is the sidecar's own.
                            maxLength: 128
                            pattern: ^[A-Za-z0-9_][A-Za-z0-9_.-]*(:[A-Za-z0-9_][A-Za-z0-9_.-]*)?$
                            type: string
                          path:
                            description: The absolute path on the host. Missing folders are made.
                            maxLength: 1024
                            type: string
                            x-kubernetes-validations:
                            - message: must be an absolute path below /, with no ..
                              rule: self.matches('^/.*[^/]') && !self.matches('/[.][.](/|$)')
                        required:
                        - path
                        type: object
                        x-kubernetes-validations:
                        - message: a file needs exactly one of content, from and link
                          rule: "[has(self.content), has(self.from), has(self.link)].exists_one(given, given)"
                      maxItems: 64
                      type: array
                    health:
                      description: In place of spec.health.
                      properties:
                        checks:
                          description: Checks that must all pass. Every service must also be running.
                          items:
                            description: Exactly one of the fields is set.
                            properties:
                              exec:
                                description: Passes when a command exits with 0.
                                properties:
                                  command:
                                    description: The program and its arguments, run with no shell. Variables are expanded.
                                    items:
                                      maxLength: 16384
                                      type: string
                                    maxItems: 128
                                    minItems: 1
                                    type: array
                                required:
                                - command
                                type: object
                              httpGet:
                                description: Passes on an HTTP status from 200 to 399.
                                properties:
                                  contains:
                                    description: Text that the body must contain. Variables are expanded.
                                    maxLength: 1024
                                    minLength: 1
                                    type: string
                                  host:
                                    description: The host to dial. The default is $(NODE_IP).
                                    maxLength: 253
                                    minLength: 1
                                    type: string
                                  path:
                                    description: The path and query. The default is /.
                                    maxLength: 2048
                                    type: string
                                  port:
                                    description: The port.
                                    format: int32
                                    maximum: 65535.0
                                    minimum: 1.0
                                    type: integer
                                required:
                                - port
                                type: object
                              tcpSocket:
                                description: Passes when a TCP connection opens.
                                properties:
                                  host:
                                    description: The host to dial. The default is $(NODE_IP).
                                    maxLength: 253
                                    minLength: 1
                                    type: string
                                  port:
                                    description: The port.
                                    format: int32
                                    maximum: 65535.0
                                    minimum: 1.0
                                    type: integer
                                required:
                                - port
                                type: object
                              unit:
                                description: Passes while a systemd unit is active.
                                properties:
                                  name:
                                    description: The unit, such as containerd.service.
                                    maxLength: 255
                                    pattern: ^[A-Za-z0-9_][A-Za-z0-9:_.@\\-]*$
                                    type: string
                                required:
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: a check needs exactly one of httpGet, tcpSocket, exec and unit
                              rule: "[has(self.httpGet), has(self.tcpSocket), has(self.exec), has(self.unit)].exists_one(given, given)"
                          maxItems: 16
                          type: array
                        interval:
                          default: 10s
                          description: How often the checks run afterwards. The plugin is unhealthy after three misses, or when a service exits.
                          maxLength: 32
                          type: string
                          x-kubernetes-validations:
                          - message: must be a duration of at most a year, such as 500ms, 90s, 1h30m or 2d
                            rule: self != '' && self.matches('^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?([0-9]+ms)?$')
                        stableFor:
                          description: How long it must then stay healthy. The default is 5s, or 0s with no services, restarts or checks.
                          maxLength: 32
                          type: string
                          x-kubernetes-validations:
                          - message: must be a duration of at most a year, such as 500ms, 90s, 1h30m or 2d
                            rule: self != '' && self.matches('^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?([0-9]+ms)?$')
                        timeout:
                          default: 1m
                          description: How long a new revision has to become healthy, before the node undoes it.
                          maxLength: 32
                          type: string
                          x-kubernetes-validations:
                          - message: must be a duration of at most a year, such as 500ms, 90s, 1h30m or 2d
                            rule: self != '' && self.matches('^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?([0-9]+ms)?$')
                      type: object
                    hooks:
                      description: In place of spec.hooks.
                      properties:
                        afterApply:
                          description: Runs after validate. It runs again after an undo or a removal, so that it can act on the restored files.
                          properties:
                            command:
                              description: The program and its arguments, run with no shell. Variables are expanded.
                              items:
                                maxLength: 16384
                                type: string
                              maxItems: 128
                              minItems: 1
                              type: array
                            env:
                              description: Its environment.
                              items:
                                properties:
                                  name:
                                    description: The variable's name.
                                    maxLength: 256
                                    pattern: ^[A-Za-z_][A-Za-z0-9_]*$
                                    type: string
                                  value:
                                    default: ""
                                    description: Its value. Variables are expanded.
                                    maxLength: 16384
                                    type: string
                                required:
                                - name
                                type: object
                              maxItems: 128
                              type: array
                              x-kubernetes-list-map-keys:
                              - name
                              x-kubernetes-list-type: map
                            timeout:
                              default: 2m
                              description: How long it may take, before it is killed and counts as failed.
                              maxLength: 32
                              type: string
                              x-kubernetes-validations:
                              - message: must be a duration of at most a year, such as 500ms, 90s, 1h30m or 2d
                                rule: self != '' && self.matches('^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?([0-9]+ms)?$')
                          required:
                          - command
                          type: object
                        beforeRemove:
                          description: Runs before the plugin is removed.
                          properties:
                            command:
                              description: The program and its arguments, run with no shell. Variables are expanded.
                              items:
                                maxLength: 16384
                                type: string
                              maxItems: 128
                              minItems: 1
                              type: array
                            env:
                              description: Its environment.
                              items:
                                properties:
                                  name:
                                    description: The variable's name.
                                    maxLength: 256
                                    pattern: ^[A-Za-z_][A-Za-z0-9_]*$
                                    type: string
                                  value:
                                    default: ""
                                    description: Its value. Variables are expanded.
                                    maxLength: 16384
                                    type: string
                                required:
                                - name
                                type: object
                              maxItems: 128
                              type: array
                              x-kubernetes-list-map-keys:
                              - name
                              x-kubernetes-list-type: map
                            timeout:
                              default: 2m
                              description: How long it may take, before it is killed and counts as failed.
                              maxLength: 32
                              type: string
                              x-kubernetes-validations:
                              - message: must be a duration of at most a year, such as 500ms, 90s, 1h30m or 2d
                                rule: self != '' && self.matches('^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?([0-9]+ms)?$')
                          required:
                          - command
                          type: object
                        validate:
                          description: Runs once the files and edits are in place, before anything is started or restarted.
                          properties:
                            command:
                              description: The program and its arguments, run with no shell. Variables are expanded.
                              items:
                                maxLength: 16384
                                type: string
                              maxItems: 128
                              minItems: 1
                              type: array
                            env:
                              description: Its environment.
                              items:
                                properties:
                                  name:
                                    description: The variable's name.
                                    maxLength: 256
                                    pattern: ^[A-Za-z_][A-Za-z0-9_]*$
                                    type: string
                                  value:
                                    default: ""
                                    description: Its value. Variables are expanded.
                                    maxLength: 16384
                                    type: string
                                required:
                                - name
                                type: object
                              maxItems: 128
                              type: array
                              x-kubernetes-list-map-keys:
                              - name
                              x-kubernetes-list-type: map
                            timeout:
                              default: 2m
                              description: How long it may take, before it is killed and counts as failed.
                              maxLength: 32
                              type: string
                              x-kubernetes-validations:
                              - message: must be a duration of at most a year, such as 500ms, 90s, 1h30m or 2d
                                rule: self != '' && self.matches('^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?([0-9]+ms)?$')
                          required:
                          - command
                          type: object
                      type: object
                    kernelArgs:
                      description: In place of spec.kernelArgs.
                      items:
                        maxLength: 256
                        pattern: ^[A-Za-z0-9_][A-Za-z0-9_.,:=/@+!^-]*$
                        type: string
                      maxItems: 32
                      type: array
                    modules:
                      description: In place of spec.modules.
                      properties:
                        block:
                          description: "Unloaded, and kept from loading. One that is in use needs disruption: Reboot."
                          items:
                            maxLength: 64
                            pattern: ^[A-Za-z0-9_][A-Za-z0-9_-]*$
                            type: string
                          maxItems: 64
                          type: array
                        load:
                          description: Loaded now and at each boot.
                          items:
                            maxLength: 64
                            pattern: ^[A-Za-z0-9_][A-Za-z0-9_-]*$
                            type: string
                          maxItems: 64
                          type: array
                      type: object
                    packages:
                      description: In place of spec.packages.
                      items:
                        properties:
                          allowIrreversible:
                            description: Accepts that it, or what it needs, replaces a version that can no longer be downloaded. No undo then brings that version back.
                            type: boolean
                          artifact:
                            description: "In place of a name: one of the release's artifacts, which is a .deb or an .rpm."
                            maxLength: 63
                            type: string
                          name:
                            description: Its name in the host's own repositories.
                            maxLength: 128
                            pattern: ^[A-Za-z0-9][A-Za-z0-9_.+-]*[A-Za-z0-9+]$
                            type: string
                          names:
                            additionalProperties:
                              maxLength: 128
                              pattern: ^[A-Za-z0-9][A-Za-z0-9_.+-]*[A-Za-z0-9+]$
                              type: string
                            description: Its name on other distributions, by the ID or ID_LIKE in their os-release.
                            maxProperties: 16
                            type: object
                          version:
                            description: The version, as the package manager prints it. Without one, any that is installed will do.
                            maxLength: 128
                            pattern: ^[0-9][A-Za-z0-9_.+:~^-]*$
                            type: string
                        type: object
                        x-kubernetes-validations:
                        - message: a package needs either a name or an artifact, and only a name takes names and version
                          rule: "has(self.artifact) ? !has(self.name) && !has(self.names) && !has(self.version) : has(self.name)"
                      maxItems: 64
                      type: array
                    restart:
                      description: In place of spec.restart.
                      items:
                        maxLength: 255
                        pattern: ^[A-Za-z0-9_][A-Za-z0-9:_.@\\-]*$
                        type: string
                      maxItems: 16
                      type: array
                    services:
                      description: In place of spec.services.
                      items:
                        properties:
                          command:
                            description: The program and its arguments, run with no shell. Variables are expanded.
                            items:
                              maxLength: 16384
                              type: string
                            maxItems: 128
                            minItems: 1
                            type: array
                          env:
                            description: The service's environment. It inherits nothing from the sidecar.
                            items:
                              properties:
                                name:
                                  description: The variable's name.
                                  maxLength: 256
                                  pattern: ^[A-Za-z_][A-Za-z0-9_]*$
                                  type: string
                                value:
                                  default: ""
                                  description: Its value. Variables are expanded.
                                  maxLength: 16384
                                  type: string
                              required:
                              - name
                              type: object
                            maxItems: 128
                            type: array
                            x-kubernetes-list-map-keys:
                            - name
                            x-kubernetes-list-type: map
                          limits:
                            description: Limits on what the service may use. They need systemd.
                            properties:
                              cpu:
                                description: "Processor time, in cores or thousandths of one: 2 or 500m."
                                maxLength: 1024
                                maximum: 4096.0
                                minimum: 1.0
                                x-kubernetes-int-or-string: true
                              memory:
                                description: Memory, such as 256Mi or 1Gi.
                                maxLength: 16
                                pattern: ^[1-9][0-9]*[KMGT]i$
                                type: string
                              openFiles:
                                description: Open files.
                                format: int32
                                maximum: 1073741816.0
                                minimum: 1.0
                                type: integer
                            type: object
                          name:
                            description: The service's name, unique in the release.
                            maxLength: 63
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                            type: string
                          user:
                            description: USER or USER:GROUP on the host to run as, by name or number. The default is root.
                            maxLength: 128
                            pattern: ^[A-Za-z0-9_][A-Za-z0-9_.-]*(:[A-Za-z0-9_][A-Za-z0-9_.-]*)?$
                            type: string
                        required:
                        - command
                        - name
                        type: object
                      maxItems: 16
                      type: array
                      x-kubernetes-list-map-keys:
                      - name
                      x-kubernetes-list-type: map
                    sysctls:
                      additionalProperties:
                        maxLength: 1024
                        x-kubernetes-int-or-string: true
                      description: In place of spec.sysctls.
                      maxProperties: 128
                      type: object
                    sysfs:
                      additionalProperties:
                        maxLength: 1024
                        x-kubernetes-int-or-string: true
                      description: In place of spec.sysfs.
                      maxProperties: 128
                      type: object
                    units:
                      description: In place of spec.units.
                      items:
                        properties:
                          name:
                            description: The unit's name, such as iscsid.service.
                            maxLength: 255
                            pattern: ^[A-Za-z0-9_][A-Za-z0-9:_.@\\-]*$
                            type: string
                          state:
                            description: Enabled also starts it. Disabled and Masked also stop it.
                            enum:
                            - Enabled
                            - Disabled
                            - Masked
                            type: string
                        required:
                        - name
                        - state
                        type: object
                      maxItems: 16
                      type: array
                    when:
                      description: The nodes that it is for. Every condition that is given must hold.
                      properties:
                        kernel:
                          description: The kernel's version.
                          maxLength: 64
                          type: string
                          x-kubernetes-validations:
                          - message: must be comparisons such as ">=5.4" or ">=5.4, <6.2"
                            rule: (self + ',').matches('^( *([<>]=?|=) *[0-9]+([.][0-9]+){0,2} *,)+$')
                        labels:
                          additionalProperties:
                            maxLength: 63
                            type: string
                          description: Labels that the Node must have, with these values.
                          maxProperties: 8
                          minProperties: 1
                          type: object
                        os:
                          description: Any of these as the ID or ID_LIKE in the host's os-release, such as debian or rhel.
                          items:
                            maxLength: 64
                            type: string
                          maxItems: 16
                          minItems: 1
                          type: array
                        osVersion:
                          description: The VERSION_ID in its os-release, such as ">=22.04".
                          maxLength: 64
                          type: string
                          x-kubernetes-validations:
                          - message: must be comparisons such as ">=5.4" or ">=5.4, <6.2"
                            rule: (self + ',').matches('^( *([<>]=?|=) *[0-9]+([.][0-9]+){0,2} *,)+$')
                        runtime:
                          description: Text in the container runtime that the Node reports, such as containerd, cri-o or k3s.
                          maxLength: 64
                          minLength: 1
                          type: string
                        runtimeVersion:
                          description: That runtime's version, such as ">=2".
                          maxLength: 64
                          type: string
                          x-kubernetes-validations:
                          - message: must be comparisons such as ">=5.4" or ">=5.4, <6.2"
                            rule: (self + ',').matches('^( *([<>]=?|=) *[0-9]+([.][0-9]+){0,2} *,)+$')
                      type: object
                      x-kubernetes-validations:
                      - message: needs a condition; what is for every node belongs in the base
                        rule: has(self.os) || has(self.osVersion) || has(self.kernel) || has(self.runtime) || has(self.runtimeVersion) || has(self.labels)
                  required:
                  - when
                  type: object
                maxItems: 8
                type: array
              version:
                description: The plugin's version, and the value of $(VERSION). Quote one that looks like a number.
                maxLength: 128
                minLength: 1
                type: string
            required:
            - version
            type: object
            x-kubernetes-validations:
            - message: a release needs at least one file, service, edit, package, module, unit, kernel setting, containerd setting, hook, collector or variant
              rule: has(self.files) && size(self.files) > 0 || has(self.services) && size(self.services) > 0 || has(self.edits) && size(self.edits) > 0 || has(self.sysctls) && size(self.sysctls) > 0 || has(self.packages) && size(self.packages) > 0 || has(self.units) && size(self.units) > 0 || has(self.sysfs) && size(self.sysfs) > 0 || has(self.kernelArgs) && size(self.kernelArgs) > 0 || has(self.modules) || has(self.containerd) || has(self.variants) && size(self.variants) > 0 || has(self.hooks) || has(self.collector)
            - message: "kernelArgs needs disruption: Reboot"
              rule: "!has(self.kernelArgs) || size(self.kernelArgs) == 0 || has(self.disruption) && self.disruption == 'Reboot'"
            - message: every files[].from.artifact must name one of artifacts[]
              rule: "!has(self.files) || self.files.all(f, !has(f.from) || !has(f.from.artifact) || has(self.artifacts) && self.artifacts.exists(a, a.name == f.from.artifact))"
          status:
            default:
              observedGeneration: -1
            description: What the operator has observed.
            properties:
              breaker:
                default:
                  state: Closed
                description: Whether the revision has been stopped.
                properties:
                  message:
                    description: The evidence, in words.
                    maxLength: 1024
                    type: string
                  reason:
                    description: What opened it.
                    enum:
                    - CanaryFailed
                    - FailureRate
                    - ConsecutiveFailures
                    - BudgetExhausted
                    - NodeSilent
                    - DigestMismatch
                    - BadSignature
                    - BadArtifact
                    - AnalysisFailed
                    - WorkloadsBroken
                    - Aborted
                    - RolledBack
                    type: string
                  state:
                    description: While Open, the revision is dispatched no further. Only refit.dev/retry, a new revision or the one trial of breaker.resetAfter closes it.
                    enum:
                    - Closed
                    - Open
                    type: string
                required:
                - state
                type: object
              conditions:
                description: Ready, Reconciling and Stalled, as kstatus reads them, and Converged.
                items:
                  description: Kubernetes' standard condition, with limits on the length of its fields.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The reason in words.
                      maxLength: 1024
                      type: string
                    observedGeneration:
                      description: The generation of the spec that the condition describes.
                      format: int64
                      type: integer
                    reason:
                      description: The release's phase.
                      maxLength: 64
                      type: string
                    status:
                      description: Whether the condition holds.
                      enum:
                      - "True"
                      - "False"
                      type: string
                    type:
                      description: "Ready: every step passed, and every online, supported node is healthy on the revision. Converged: the offline ones too. Reconciling: work is under way. Stalled: it needs you."
                      enum:
                      - Ready
                      - Converged
                      - Reconciling
                      - Stalled
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - observedGeneration
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 8
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              controls:
                description: What the operator did with the last value of each control annotation.
                items:
                  properties:
                    accepted:
                      description: Whether it did anything.
                      type: boolean
                    control:
                      description: The control.
                      enum:
                      - Retry
                      - Promote
                      - Abort
                      - Rollback
                      type: string
                    message:
                      description: What it did, or why it did nothing.
                      maxLength: 1024
                      type: string
                    value:
                      description: The annotation's value.
                      maxLength: 256
                      type: string
                  required:
                  - accepted
                  - control
                  - message
                  - value
                  type: object
                maxItems: 4
                type: array
              failures:
                description: Up to ten of the nodes that failed or are unsupported, with the cause.
                items:
                  properties:
                    message:
                      description: The cause, with the end of the failing output.
                      maxLength: 1024
                      type: string
                    node:
                      description: The node.
                      maxLength: 253
                      type: string
                    reason:
                      description: The kind of failure.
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
                  required:
                  - message
                  - node
                  - reason
                  type: object
                maxItems: 10
                type: array
              history:
                description: The last ten revisions, each with its verdict. The one last applied is last.
                items:
                  properties:
                    appliedAt:
                      description: When the spec last changed to this revision.
                      format: date-time
                      type: string
                    appliedBy:
                      description: The field manager that had last written the spec then, such as helm or argocd-controller.
                      maxLength: 128
                      type: string
                    message:
                      description: The start of the breaker's message when it was rejected.
                      maxLength: 1024
                      type: string
                    reason:
                      description: What rejected it.
                      enum:
                      - CanaryFailed
                      - FailureRate
                      - ConsecutiveFailures
                      - BudgetExhausted
                      - NodeSilent
                      - DigestMismatch
                      - BadSignature
                      - BadArtifact
                      - AnalysisFailed
                      - WorkloadsBroken
                      - Aborted
                      - RolledBack
                      type: string
                    revision:
                      description: The revision.
                      maxLength: 80
                      type: string
                    undo:
                      description: "Which nodes go back from it once it is Rejected or Superseded. Harmed: those where it is unhealthy or silent. All: every node, if there is a stable revision. Both need onFailure to be Rollback. Requested: every node, because a user asked for that."
                      enum:
                      - Harmed
                      - All
                      - Requested
                      type: string
                    verdict:
                      description: "Rolling: it is taking its steps. Passed: every online node has had its turn. Stable: its nodes have confirmed it, so a rollback may return to it. Rejected: it was stopped, and only a retry starts it again. Superseded: it was replaced before it was stable or rejected."
                      enum:
                      - Rolling
                      - Passed
                      - Stable
                      - Rejected
                      - Superseded
                      type: string
                    version:
                      description: The plugin's version in it.
                      maxLength: 128
                      type: string
                  required:
                  - revision
                  - verdict
                  - version
                  type: object
                maxItems: 10
                type: array
              hold:
                description: Why nothing is being dispatched, while that is so.
                properties:
                  command:
                    description: A command that clears it and needs only kubectl. The message ends with it too.
                    maxLength: 512
                    type: string
                  message:
                    description: The cause in words, and what clears it.
                    maxLength: 1024
                    type: string
                  reason:
                    description: The most serious cause.
                    enum:
                    - BreakerOpen
                    - WriteRefused
                    - NodeSilent
                    - WorkloadsFailing
                    - Stopped
                    - Suspended
                    - Approval
                    - DrainTimeout
                    - BudgetFull
                    - NodeUnhealthy
                    - Fetching
                    - Analysis
                    - Baking
                    - CheckingWorkloads
                    - Window
                    - Dependency
                    - NoCanary
                    - Draining
                    - NodeBusy
                    type: string
                  until:
                    description: When a bake's time is up, or the next window opens.
                    format: date-time
                    type: string
                required:
                - message
                - reason
                type: object
              ledger:
                description: The decisions that must outlive the operator's process.
                properties:
                  allStepsPassed:
                    description: Whether the last step has passed.
                    type: boolean
                  attemptFrom:
                    description: The serial of the last new revision or retry. Earlier failures are forgiven.
                    format: int64
                    minimum: 0.0
                    type: integer
                  attemptStartedAt:
                    description: When the last new revision or retry began.
                    format: date-time
                    type: string
                  bake:
                    description: How much of the current step's bake a leader has watched.
                    properties:
                      nodes:
                        description: How many of the steps' nodes have the revision. One more starts the bake again.
                        format: int32
                        minimum: 0.0
                        type: integer
                      seconds:
                        description: The time, rounded down to a tenth of the bake or to 30 seconds, whichever is less.
                        format: int64
                        minimum: 0.0
                        type: integer
                    required:
                    - nodes
                    - seconds
                    type: object
                  baselines:
                    description: How the workloads stood before the change, on each node that is checked in this step or the next.
                    items:
                      properties:
                        at:
                          description: When this baseline was taken.
                          format: date-time
                          type: string
                        changedAt:
                          description: When the node began the change, which a download or a drain may have put off.
                          format: date-time
                          type: string
                        lastTask:
                          description: The node's last task for this plugin.
                          maxLength: 253
                          type: string
                        node:
                          description: The node.
                          maxLength: 253
                          type: string
                        otherPlugins:
                          description: A hash of the other plugins that the node had.
                          maxLength: 16
                          type: string
                        podCapacity:
                          description: How many pods the node had room for.
                          format: int32
                          minimum: 0.0
                          type: integer
                        skipped:
                          description: The checks that failed before the change, or have since failed on unchanged nodes too.
                          items:
                            enum:
                            - Conditions
                            - NewPod
                            - Reach
                            - Service
                            - Dns
                            - RuntimeClass
                            - Pods
                            type: string
                          maxItems: 7
                          type: array
                        stage:
                          description: "Unchanged: the node awaits its change. Changed: the first check is running. Passed: that check has passed. Rechecking: it runs again at the end of the bake. Done: nothing is left to check."
                          enum:
                          - Unchanged
                          - Changed
                          - Passed
                          - Rechecking
                          - Done
                          type: string
                        unwellPods:
                          description: The start of the UID of each pod that was not well.
                          items:
                            maxLength: 8
                            type: string
                          maxItems: 32
                          type: array
                      required:
                      - at
                      - node
                      - otherPlugins
                      - podCapacity
                      type: object
                    maxItems: 20
                    type: array
                  casualties:
                    description: Nodes that fell silent under any revision. Each holds a slot until it returns or a retry.
                    items:
                      maxLength: 253
                      type: string
                    maxItems: 32
                    type: array
                  complete:
                    description: Whether the rest of the online nodes have had their turn too.
                    type: boolean
                  controls:
                    description: The control annotations as last seen, so that each value acts once.
                    properties:
                      abort:
                        description: refit.dev/abort, which rejects a revision that is not yet stable.
                        maxLength: 256
                        type: string
                      paused:
                        description: Whether refit.dev/paused is there.
                        type: boolean
                      promote:
                        description: refit.dev/promote, which gives the approval that the release waits for.
                        maxLength: 256
                        type: string
                      retry:
                        description: refit.dev/retry, which closes the breaker and tries failed nodes again.
                        maxLength: 256
                        type: string
                      rollback:
                        description: refit.dev/rollback, which returns to an earlier good revision. To choose it, write `<revision>:<earlier revision>`.
                        maxLength: 256
                        type: string
                    type: object
                  decisions:
                    description: The latest decisions, kept here so that they reach the audit trail even if the operator crashes.
                    items:
                      properties:
                        at:
                          description: When.
                          format: date-time
                          type: string
                        kind:
                          description: What was decided.
                          enum:
                          - BreakerOpened
                          - BreakerClosed
                          - Approved
                          type: string
                        message:
                          description: Why.
                          maxLength: 1024
                          type: string
                        number:
                          description: The decision's number, which rises by one with each decision on the release.
                          format: int64
                          minimum: 0.0
                          type: integer
                        revision:
                          description: For which revision.
                          maxLength: 80
                          type: string
                      required:
                      - at
                      - kind
                      - message
                      - number
                      - revision
                      type: object
                    maxItems: 6
                    type: array
                  evidence:
                    description: Failures that the breaker counts. They outlive their nodes.
                    items:
                      properties:
                        at:
                          description: When.
                          format: date-time
                          type: string
                        node:
                          description: The node that failed.
                          maxLength: 253
                          type: string
                        platform:
                          description: Its architecture, OS and class.
                          maxLength: 96
                          type: string
                        reason:
                          description: How it failed.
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
                      required:
                      - at
                      - node
                      - reason
                      type: object
                    maxItems: 32
                    type: array
                  nodesPassed:
                    description: How many nodes the passed steps covered.
                    format: int32
                    minimum: 0.0
                    type: integer
                  recall:
                    description: Written only by 0.1.0. The operator moves it to history[].undo.
                    enum:
                    - NoNodes
                    - SilentNodes
                    - AllNodes
                    type: string
                  removalNeedsApproval:
                    description: Whether removal from deselected nodes waits for refit.dev/promote.
                    type: boolean
                  removalsApproved:
                    description: How many deselected nodes the last approval still covers.
                    format: int32
                    minimum: 0.0
                    type: integer
                  scope:
                    description: The nodes that the steps were started for.
                    properties:
                      nodeSelector:
                        description: The release's selector at the time.
                        properties:
                          matchExpressions:
                            description: Requirements that must all hold.
                            items:
                              properties:
                                key:
                                  description: The label's key.
                                  maxLength: 317
                                  minLength: 1
                                  type: string
                                operator:
                                  description: How the label relates to the values.
                                  enum:
                                  - In
                                  - NotIn
                                  - Exists
                                  - DoesNotExist
                                  type: string
                                values:
                                  description: The values, for In and NotIn.
                                  items:
                                    maxLength: 63
                                    type: string
                                  maxItems: 256
                                  type: array
                              required:
                              - key
                              - operator
                              type: object
                              x-kubernetes-validations:
                              - message: In and NotIn need values; Exists and DoesNotExist take none
                                rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                            maxItems: 32
                            type: array
                          matchLabels:
                            additionalProperties:
                              maxLength: 63
                              type: string
                            description: Labels that must be there, with these values.
                            maxProperties: 32
                            type: object
                        type: object
                        x-kubernetes-validations:
                        - message: needs matchLabels or matchExpressions; to select all, leave the selector out
                          rule: has(self.matchLabels) && size(self.matchLabels) > 0 || has(self.matchExpressions) && size(self.matchExpressions) > 0
                      requires:
                        description: Its requirements at the time.
                        properties:
                          capabilities:
                            description: Capabilities that the node's sidecar must have found.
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
                          kernel:
                            description: Kernel versions, such as ">=5.4" or ">=5.4, <6.2".
                            maxLength: 64
                            type: string
                            x-kubernetes-validations:
                            - message: must be comparisons such as ">=5.4" or ">=5.4, <6.2"
                              rule: (self + ',').matches('^( *([<>]=?|=) *[0-9]+([.][0-9]+){0,2} *,)+$')
                        type: object
                    type: object
                  serial:
                    description: Rises with each new revision, retry and restart of the steps. Tasks carry it.
                    format: int64
                    minimum: 0.0
                    type: integer
                  stableGeneration:
                    description: The serial at which the stable revision became stable.
                    format: int64
                    minimum: 0.0
                    type: integer
                  stableOutline:
                    description: A summary of the stable revision. If its ControllerRevision is deleted, this is enough to send nodes back to their own copies of it.
                    properties:
                      disruption:
                        description: The most that any of its variants needs from a node.
                        enum:
                        - None
                        - Drain
                        - Reboot
                        type: string
                      revision:
                        description: Its name, hash and version.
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
                      variants:
                        description: The condition of each of its variants.
                        items:
                          properties:
                            kernel:
                              description: The kernel's version.
                              maxLength: 64
                              type: string
                              x-kubernetes-validations:
                              - message: must be comparisons such as ">=5.4" or ">=5.4, <6.2"
                                rule: (self + ',').matches('^( *([<>]=?|=) *[0-9]+([.][0-9]+){0,2} *,)+$')
                            labels:
                              additionalProperties:
                                maxLength: 63
                                type: string
                              description: Labels that the Node must have, with these values.
                              maxProperties: 8
                              minProperties: 1
                              type: object
                            os:
                              description: Any of these as the ID or ID_LIKE in the host's os-release, such as debian or rhel.
                              items:
                                maxLength: 64
                                type: string
                              maxItems: 16
                              minItems: 1
                              type: array
                            osVersion:
                              description: The VERSION_ID in its os-release, such as ">=22.04".
                              maxLength: 64
                              type: string
                              x-kubernetes-validations:
                              - message: must be comparisons such as ">=5.4" or ">=5.4, <6.2"
                                rule: (self + ',').matches('^( *([<>]=?|=) *[0-9]+([.][0-9]+){0,2} *,)+$')
                            runtime:
                              description: Text in the container runtime that the Node reports, such as containerd, cri-o or k3s.
                              maxLength: 64
                              minLength: 1
                              type: string
                            runtimeVersion:
                              description: That runtime's version, such as ">=2".
                              maxLength: 64
                              type: string
                              x-kubernetes-validations:
                              - message: must be comparisons such as ">=5.4" or ">=5.4, <6.2"
                                rule: (self + ',').matches('^( *([<>]=?|=) *[0-9]+([.][0-9]+){0,2} *,)+$')
                          type: object
                          x-kubernetes-validations:
                          - message: needs a condition; what is for every node belongs in the base
                            rule: has(self.os) || has(self.osVersion) || has(self.kernel) || has(self.runtime) || has(self.runtimeVersion) || has(self.labels)
                        maxItems: 8
                        type: array
                    required:
                    - revision
                    type: object
                  stableScope:
                    description: The nodes that the stable revision passed its steps for.
                    properties:
                      nodeSelector:
                        description: The release's selector at the time.
                        properties:
                          matchExpressions:
                            description: Requirements that must all hold.
                            items:
                              properties:
                                key:
                                  description: The label's key.
                                  maxLength: 317
                                  minLength: 1
                                  type: string
                                operator:
                                  description: How the label relates to the values.
                                  enum:
                                  - In
                                  - NotIn
                                  - Exists
                                  - DoesNotExist
                                  type: string
                                values:
                                  description: The values, for In and NotIn.
                                  items:
                                    maxLength: 63
                                    type: string
                                  maxItems: 256
                                  type: array
                              required:
                              - key
                              - operator
                              type: object
                              x-kubernetes-validations:
                              - message: In and NotIn need values; Exists and DoesNotExist take none
                                rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                            maxItems: 32
                            type: array
                          matchLabels:
                            additionalProperties:
                              maxLength: 63
                              type: string
                            description: Labels that must be there, with these values.
                            maxProperties: 32
                            type: object
                        type: object
                        x-kubernetes-validations:
                        - message: needs matchLabels or matchExpressions; to select all, leave the selector out
                          rule: has(self.matchLabels) && size(self.matchLabels) > 0 || has(self.matchExpressions) && size(self.matchExpressions) > 0
                      requires:
                        description: Its requirements at the time.
                        properties:
                          capabilities:
                            description: Capabilities that the node's sidecar must have found.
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
                          kernel:
                            description: Kernel versions, such as ">=5.4" or ">=5.4, <6.2".
                            maxLength: 64
                            type: string
                            x-kubernetes-validations:
                            - message: must be comparisons such as ">=5.4" or ">=5.4, <6.2"
                              rule: (self + ',').matches('^( *([<>]=?|=) *[0-9]+([.][0-9]+){0,2} *,)+$')
                        type: object
                    type: object
                  stepApproved:
                    description: The last step that has been approved, from 1.
                    format: int32
                    minimum: 0.0
                    type: integer
                  stepsFrom:
                    description: The serial at which the steps last started. Only nodes that were updated since then count towards a step.
                    format: int64
                    minimum: 0.0
                    type: integer
                  stepsPassed:
                    description: How many steps have passed since then.
                    format: int32
                    minimum: 0.0
                    type: integer
                  stepsSkipped:
                    description: The numbers, from 1, of the passed steps that were skipped because they added no node.
                    items:
                      format: int32
                      minimum: 0.0
                      type: integer
                    maxItems: 16
                    type: array
                  trial:
                    description: Whether the one automatic retry of breaker.resetAfter is Unused, Running or Used.
                    enum:
                    - Unused
                    - Running
                    - Used
                    type: string
                  writtenOffBefore:
                    description: The serial of the last retry. Silent nodes touched before it hold no slot.
                    format: int64
                    minimum: 0.0
                    type: integer
                required:
                - allStepsPassed
                - attemptFrom
                - attemptStartedAt
                - complete
                - nodesPassed
                - scope
                - serial
                - stepsFrom
                - stepsPassed
                type: object
              nodes:
                default:
                  failed: 0
                  inFlight: 0
                  queued: 0
                  targeted: 0
                  unsupported: 0
                  updated: 0
                description: How many nodes are in each state.
                properties:
                  failed:
                    description: Nodes on which the revision failed, or where the plugin is unhealthy.
                    format: int32
                    minimum: 0.0
                    type: integer
                  inFlight:
                    description: Nodes whose task holds a slot of the budget.
                    format: int32
                    minimum: 0.0
                    type: integer
                  queued:
                    description: Nodes that need a change and are offline, or whose task is Queued.
                    format: int32
                    minimum: 0.0
                    type: integer
                  rolledBack:
                    description: While the whole fleet is rolled back, the nodes that are on the stable revision. With no stable revision, those that are without the plugin.
                    format: int32
                    minimum: 0.0
                    type: integer
                  rollingBack:
                    description: Nodes that have yet to go back from a revision.
                    format: int32
                    minimum: 0.0
                    type: integer
                  targeted:
                    description: Nodes that the selector matches.
                    format: int32
                    minimum: 0.0
                    type: integer
                  unsupported:
                    description: Targeted nodes that lack a requirement.
                    format: int32
                    minimum: 0.0
                    type: integer
                  updated:
                    description: Targeted nodes that have the revision.
                    format: int32
                    minimum: 0.0
                    type: integer
                required:
                - failed
                - inFlight
                - queued
                - targeted
                - unsupported
                - updated
                type: object
              observedGeneration:
                description: The generation of the spec that this status describes.
                format: int64
                type: integer
              phase:
                description: Where the release stands.
                enum:
                - Progressing
                - Paused
                - Healthy
                - Degraded
                - Halted
                - RollingBack
                - RolledBack
                - NoTargets
                - Invalid
                - Removing
                type: string
              revision:
                description: The revision that the spec asks for. The control annotations take this value.
                maxLength: 80
                type: string
              stableRevision:
                description: The revision that a rollback returns to.
                maxLength: 80
                type: string
              step:
                description: The current step, from 1. One past the last step means the rest of the nodes.
                format: int32
                minimum: 0.0
                type: integer
              unchecked:
                description: The parts of the workload check that could not be made for this revision, and why.
                items:
                  properties:
                    check:
                      description: The part of the workload check. Without NewPod, there is no Reach, Service or Dns either.
                      enum:
                      - Conditions
                      - NewPod
                      - Reach
                      - Service
                      - Dns
                      - RuntimeClass
                      - Pods
                      type: string
                    message:
                      description: Why not.
                      maxLength: 1024
                      type: string
                    node:
                      description: The first node on which it could not be made.
                      maxLength: 253
                      type: string
                  required:
                  - check
                  - message
                  - node
                  type: object
                maxItems: 7
                type: array
            required:
            - observedGeneration
            type: object
        required:
        - spec
        title: PluginRelease
        type: object
        x-kubernetes-validations:
        - message: a release's name has at most 63 characters
          rule: size(self.metadata.name) <= 63
    served: true
    storage: true
    subresources:
      status: {}
