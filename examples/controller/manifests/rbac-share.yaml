# Apply in the provider's workspace after rbac.yaml, only if the replicas run with --share.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: widget-controller-share
  namespace: default
rules:
  # There is a Lease for each replica, so their names are not known here.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: widget-controller-share
  namespace: default
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: widget-controller-share
subjects:
  - kind: ServiceAccount
    name: widget-controller
    namespace: default
