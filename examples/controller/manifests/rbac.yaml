# Apply in the provider's workspace. Consumers grant nothing beyond their binding and its claims.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: widget-controller
  namespace: default
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: widget-controller
rules:
  # Finding the shards. The request selects by metadata.name, so a name is enough.
  - apiGroups: [apis.kcp.io]
    resources: [apiexportendpointslices]
    resourceNames: [widgets]
    verbs: [list, watch]
  # The virtual workspace checks each request's verb against this subresource:
  # list and watch for Widgets, Secrets and APIBindings, create for Secrets and Events,
  # and patch for each change.
  - apiGroups: [apis.kcp.io]
    resources: [apiexports/content]
    resourceNames: [widgets]
    verbs: [list, watch, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: widget-controller
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: widget-controller
subjects:
  - kind: ServiceAccount
    name: widget-controller
    namespace: default
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: widget-controller-election
  namespace: default
rules:
  # RBAC cannot limit a create to one name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [widget-controller]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: widget-controller-election
  namespace: default
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: widget-controller-election
subjects:
  - kind: ServiceAccount
    name: widget-controller
    namespace: default
