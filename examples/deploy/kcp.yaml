# Apply in the provider's workspace of kcp, after the controller's own service account and role.
# Only this account can request tokens. So a stolen token of the controller cannot renew itself.
apiVersion: v1
kind: ServiceAccount
metadata: {name: token-renewer, namespace: default}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: token-renewer, namespace: default}
rules:
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    resourceNames: [widget-controller, token-renewer]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: token-renewer, namespace: default}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: token-renewer}
subjects:
  - {kind: ServiceAccount, name: token-renewer, namespace: default}
