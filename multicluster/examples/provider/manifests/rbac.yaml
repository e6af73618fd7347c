apiVersion: v1
kind: ServiceAccount
metadata:
  name: database-provider
  namespace: default
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: database-provider
rules:
  - apiGroups: [apis.kcp.io]
    resources: [apiexportendpointslices]
    resourceNames: [databases]
    verbs: [list, watch]
  - apiGroups: [apis.kcp.io]
    resources: [apiexports/content]
    resourceNames: [databases]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [tenancy.kcp.io]
    resources: [workspacetypes]
    resourceNames: [customer]
    verbs: [list, watch, initialize]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: database-provider
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: database-provider}
subjects:
  - {kind: ServiceAccount, name: database-provider, namespace: default}
