# Apply in a consumer's workspace, with the provider's workspace as the path.
apiVersion: apis.kcp.io/v1alpha2
kind: APIBinding
metadata:
  name: widgets
spec:
  reference:
    export:
      path: root:provider
      name: widgets
  permissionClaims:
    - resource: secrets
      verbs: [list, watch, create, patch]
      selector: {matchAll: true}
      state: Accepted
    - resource: events
      verbs: [create, patch]
      selector: {matchAll: true}
      state: Accepted
