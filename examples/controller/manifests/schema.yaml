# Apply in the provider's workspace. A schema cannot be changed: give a new one
# another prefix, and name that in export.yaml.
apiVersion: apis.kcp.io/v1alpha1
kind: APIResourceSchema
metadata:
  name: v1.widgets.demo.example
spec:
  group: demo.example
  scope: Namespaced
  names:
    kind: Widget
    listKind: WidgetList
    plural: widgets
    singular: widget
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Size, type: integer, jsonPath: .spec.size}
        - {name: Reserved, type: integer, jsonPath: .status.reserved}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
      schema:
        type: object
        properties:
          apiVersion: {type: string}
          kind: {type: string}
          metadata: {type: object}
          spec:
            type: object
            properties:
              size:
                description: How many units to reserve.
                type: integer
                format: int64
                minimum: 0
          status:
            type: object
            properties:
              reserved:
                description: How many units are reserved.
                type: integer
                format: int64
              observedGeneration:
                description: The generation that this status is for.
                type: integer
                format: int64
              conditions:
                description: Ready is true once the units are reserved and the Secret has their token.
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [type]
                items:
                  type: object
                  required: [type, status]
                  properties:
                    type: {type: string}
                    status: {type: string}
                    reason: {type: string}
                    message: {type: string}
                    lastTransitionTime: {type: string, format: date-time}
                    observedGeneration: {type: integer, format: int64}
