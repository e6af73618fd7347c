# Apply in the provider's workspace. kcp adds an APIExportEndpointSlice of the
# same name.
apiVersion: apis.kcp.io/v1alpha2
kind: APIExport
metadata:
  name: widgets
spec:
  resources:
    - group: demo.example
      name: widgets
      schema: v1.widgets.demo.example
      storage:
        crd: {}
  permissionClaims:
    - resource: secrets
      verbs: [list, watch, create, patch]
    - resource: events
      verbs: [create, patch]
