apiVersion: apps/v1
kind: Deployment
metadata:
  name: widget-controller
spec:
  replicas: 2
  selector:
    matchLabels: {app: widget-controller}
  strategy:
    # A new replica is ready before it owns a workspace, so an old one stops only when another can take over.
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: {app: widget-controller}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8080"}
    spec:
      # The controller talks only to kcp, so it gets no rights in this cluster.
      automountServiceAccountToken: false
      # A replica needs this time to finish its reconciles and to hand over its workspaces.
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: widget-controller}
      containers:
        - name: controller
          image: widget-controller
          args: ["--listen=:8080"]
          env:
            - {name: KUBECONFIG, value: /etc/kcp/kubeconfig}
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
          # This must not depend on kcp, because a restart does not repair a shard.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          # Each replica caches all workspaces. Raise the memory with their number.
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # Mount the whole Secret. With subPath, the file would never get a renewed token.
            - {name: kcp, mountPath: /etc/kcp, readOnly: true}
      volumes:
        - name: kcp
          secret: {secretName: widget-controller, defaultMode: 0440}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: widget-controller
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: widget-controller}
