# A job renews the tokens for kcp each hour. They last a day, so it can fail 23 times.
# After a longer outage, run login.sh and create the two Secrets again.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: token-renewer
spec:
  schedule: "17 * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      activeDeadlineSeconds: 600
      template:
        spec:
          serviceAccountName: token-renewer
          restartPolicy: OnFailure
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            fsGroup: 65532
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: renew
              # Any image with sh and kubectl v1.24 or later will do. It handles your tokens, so use one that you trust.
              image: alpine/kubectl:1.34.1
              command: [sh, /etc/script/renew.sh, /etc/kcp/kubeconfig]
              resources:
                requests: {cpu: 10m, memory: 64Mi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: kcp, mountPath: /etc/kcp, readOnly: true}
                - {name: script, mountPath: /etc/script, readOnly: true}
          volumes:
            - name: kcp
              secret: {secretName: token-renewer, defaultMode: 0440}
            - name: script
              configMap: {name: token-renewer}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: token-renewer
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: token-renewer
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [widget-controller, token-renewer]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: token-renewer
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: token-renewer}
subjects:
  - {kind: ServiceAccount, name: token-renewer}
