# Generated from crds/src by `make crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: inferencegateways.inflight.dev
spec:
  group: inflight.dev
  names:
    kind: InferenceGateway
    plural: inferencegateways
    shortNames:
    - igw
    singular: inferencegateway
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.readyReplicas
      name: Ready
      type: integer
    - jsonPath: .status.models
      name: Models
      type: integer
    - jsonPath: .status.teams
      name: Teams
      type: integer
    - jsonPath: .status.summary
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          One endpoint for many models and many teams. An InferenceDeployment of this
          namespace joins it with spec.gateway.name.
        properties:
          spec:
            default: {}
            description: >-
              The gateway's pods, who may call them, and names that lead to several
              InferenceDeployments.
            properties:
              affinity:
                description: Node and pod affinity.
                nullable: true
                properties:
                  nodeAffinity:
                    properties:
                      preferredDuringSchedulingIgnoredDuringExecution:
                        items:
                          properties:
                            preference:
                              properties:
                                matchExpressions:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchFields:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                              type: object
                            weight:
                              format: int32
                              type: integer
                          required:
                          - preference
                          - weight
                          type: object
                        type: array
                      requiredDuringSchedulingIgnoredDuringExecution:
                        properties:
                          nodeSelectorTerms:
                            items:
                              properties:
                                matchExpressions:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchFields:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                              type: object
                            type: array
                        required:
                        - nodeSelectorTerms
                        type: object
                    type: object
                  podAffinity:
                    properties:
                      preferredDuringSchedulingIgnoredDuringExecution:
                        items:
                          properties:
                            podAffinityTerm:
                              properties:
                                labelSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                namespaces:
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            weight:
                              format: int32
                              type: integer
                          required:
                          - podAffinityTerm
                          - weight
                          type: object
                        type: array
                      requiredDuringSchedulingIgnoredDuringExecution:
                        items:
                          properties:
                            labelSelector:
                              properties:
                                matchExpressions:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  type: object
                              type: object
                            matchLabelKeys:
                              items:
                                type: string
                              type: array
                            mismatchLabelKeys:
                              items:
                                type: string
                              type: array
                            namespaceSelector:
                              properties:
                                matchExpressions:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  type: object
                              type: object
                            namespaces:
                              items:
                                type: string
                              type: array
                            topologyKey:
                              type: string
                          required:
                          - topologyKey
                          type: object
                        type: array
                    type: object
                  podAntiAffinity:
                    properties:
                      preferredDuringSchedulingIgnoredDuringExecution:
                        items:
                          properties:
                            podAffinityTerm:
                              properties:
                                labelSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                namespaces:
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            weight:
                              format: int32
                              type: integer
                          required:
                          - podAffinityTerm
                          - weight
                          type: object
                        type: array
                      requiredDuringSchedulingIgnoredDuringExecution:
                        items:
                          properties:
                            labelSelector:
                              properties:
                                matchExpressions:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  type: object
                              type: object
                            matchLabelKeys:
                              items:
                                type: string
                              type: array
                            mismatchLabelKeys:
                              items:
                                type: string
                              type: array
                            namespaceSelector:
                              properties:
                                matchExpressions:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  type: object
                              type: object
                            namespaces:
                              items:
                                type: string
                              type: array
                            topologyKey:
                              type: string
                          required:
                          - topologyKey
                          type: object
                        type: array
                    type: object
                type: object
              annotations:
                additionalProperties:
                  type: string
                description: The pods' annotations.
                nullable: true
                type: object
              drainTimeoutSeconds:
                default: 900
                description: >-
                  How long a gateway pod that is being removed may take to finish its requests,
                  held ones included.
                format: int32
                maximum: 86400.0
                minimum: 0.0
                type: integer
              engineKeySecretRef:
                description: >-
                  The key that engines are sent in place of the caller's, for resources that have
                  an apiKeySecretRef.
                nullable: true
                properties:
                  key:
                    description: The entry of that Secret.
                    maxLength: 253
                    minLength: 1
                    type: string
                  name:
                    description: The Secret, in the same namespace.
                    maxLength: 253
                    minLength: 1
                    type: string
                required:
                - key
                - name
                type: object
              imagePullSecrets:
                description: Secrets for pulling the gateway's image.
                items:
                  properties:
                    name:
                      type: string
                  required:
                  - name
                  type: object
                nullable: true
                type: array
              keysSecretRef:
                description: >-
                  A Secret with an entry for each team, named after it, with one key a line.
                  Running pods follow changes to it. Absent lets everyone in.
                nullable: true
                properties:
                  name:
                    description: The Secret, in the same namespace.
                    maxLength: 253
                    minLength: 1
                    type: string
                required:
                - name
                type: object
              labels:
                additionalProperties:
                  type: string
                description: Further labels of the pods.
                type: object
              nodeSelector:
                additionalProperties:
                  type: string
                description: Labels that a node must have.
                nullable: true
                type: object
              priorityClassName:
                description: The pods' PriorityClass.
                nullable: true
                type: string
              replicas:
                default: 2
                description: The number of gateway pods.
                format: int32
                maximum: 16.0
                minimum: 1.0
                type: integer
              resources:
                description: >-
                  Requests and limits, as in a container. Absent asks for 50m and 64Mi, limited
                  to 1Gi, and to 500m if a quota demands a CPU limit.
                nullable: true
                properties:
                  claims:
                    items:
                      properties:
                        name:
                          type: string
                        request:
                          type: string
                      required:
                      - name
                      type: object
                    type: array
                  limits:
                    additionalProperties:
                      maxItems: 0
                      maxProperties: 0
                      minItems: 1
                      minProperties: 1
                      not:
                        enum:
                        - true
                        - false
                      x-kubernetes-preserve-unknown-fields: true
                    type: object
                  requests:
                    additionalProperties:
                      maxItems: 0
                      maxProperties: 0
                      minItems: 1
                      minProperties: 1
                      not:
                        enum:
                        - true
                        - false
                      x-kubernetes-preserve-unknown-fields: true
                    type: object
                type: object
              routes:
                description: >-
                  Further names for a request's `model`. Each resource also answers to its served
                  name and its adapters' names.
                items:
                  description: One name, whose requests are split between InferenceDeployments.
                  properties:
                    model:
                      description: >-
                        What clients put in a request's `model`. It goes before a resource's served
                        name.
                      maxLength: 1024
                      minLength: 1
                      type: string
                    to:
                      description: Each gets the share of conversations that its weight is of the sum.
                      items:
                        description: One side of a route.
                        properties:
                          name:
                            description: An InferenceDeployment that has joined this gateway.
                            maxLength: 63
                            minLength: 1
                            type: string
                          weight:
                            default: 1
                            description: With 0 it gets no requests by this route.
                            format: int32
                            maximum: 1000000.0
                            minimum: 0.0
                            type: integer
                        required:
                        - name
                        type: object
                      maxItems: 16
                      minItems: 1
                      type: array
                      x-kubernetes-list-map-keys:
                      - name
                      x-kubernetes-list-type: map
                  required:
                  - model
                  - to
                  type: object
                  x-kubernetes-validations:
                  - message: a route needs a target whose weight is above 0
                    rule: self.to.exists(target, target.weight > 0)
                maxItems: 1024
                type: array
                x-kubernetes-list-map-keys:
                - model
                x-kubernetes-list-type: map
              service:
                default: {}
                description: The Service that clients connect to.
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    description: The Service's annotations.
                    nullable: true
                    type: object
                  labels:
                    additionalProperties:
                      type: string
                    description: Further labels. The operator's own labels cannot be replaced.
                    type: object
                type: object
              teams:
                description: Shares and limits. A team that is not listed has share 1 and no limits.
                items:
                  description: The callers who have one of the keys in one entry of the Secret.
                  properties:
                    maxRequests:
                      description: >-
                        The requests that it may have open, held or not, over all models and gateway
                        pods. Further ones get 429.
                      format: int32
                      maximum: 1000000.0
                      minimum: 0.0
                      nullable: true
                      type: integer
                    models:
                      description: "The only names that it may put in `model`: served names, adapters and routes. Absent allows all."
                      items:
                        maxLength: 1024
                        minLength: 1
                        type: string
                      maxItems: 1024
                      nullable: true
                      type: array
                    name:
                      description: Its entry in the Secret.
                      maxLength: 253
                      minLength: 1
                      pattern: ^[-._a-zA-Z0-9]+$
                      type: string
                    share:
                      default: 1
                      description: Its weight among the teams whose requests wait for a model.
                      format: int32
                      maximum: 1000000.0
                      minimum: 1.0
                      type: integer
                  required:
                  - name
                  type: object
                maxItems: 1024
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              tolerations:
                description: Taints that the pods tolerate.
                items:
                  properties:
                    effect:
                      type: string
                    key:
                      type: string
                    operator:
                      type: string
                    tolerationSeconds:
                      format: int64
                      type: integer
                    value:
                      type: string
                  type: object
                nullable: true
                type: array
            type: object
            x-kubernetes-validations:
            - message: "teams are known by their keys: set keysSecretRef"
              rule: has(self.keysSecretRef) || !has(self.teams) || size(self.teams) == 0
            - message: >-
                engineKeySecretRef without keysSecretRef would open every model to callers who
                have no key
              rule: has(self.keysSecretRef) || !has(self.engineKeySecretRef)
          status:
            default:
              observedGeneration: 0
              summary: Pending
            description: What the operator last saw.
            nullable: true
            properties:
              conditions:
                description: Ready, Reconciling, Stalled and ModelsResolved, and KeysValid if there are keys.
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              models:
                default: 0
                description: The names that a request's `model` may have.
                format: int32
                type: integer
              observedGeneration:
                description: The generation of the spec that this status describes.
                format: int64
                nullable: true
                type: integer
              readyReplicas:
                default: 0
                description: Gateway pods that take requests.
                format: int32
                type: integer
              summary:
                description: The conditions in one word, such as Serving or NoKeys.
                nullable: true
                type: string
              teams:
                description: >-
                  The teams that have a key. Absent without keysSecretRef, and until a pod has
                  reported.
                format: int32
                nullable: true
                type: integer
              url:
                description: Where clients in the cluster reach the models.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: InferenceGateway
        type: object
        x-kubernetes-validations:
        - message: "the name also names a Service: use at most 55 lower-case letters, digits and '-', starting with a letter"
          rule: self.metadata.name.matches('^[a-z]([-a-z0-9]{0,53}[a-z0-9])?$')
        - message: "names that end in -engine or -gateway are reserved for the operator's objects: choose another"
          rule: "!self.metadata.name.endsWith('-engine') && !self.metadata.name.endsWith('-gateway')"
    served: true
    storage: true
    subresources:
      status: {}
