# Apply in a consumer's workspace, once its binding is ready.
apiVersion: demo.example/v1
kind: Widget
metadata:
  name: sample
  namespace: default
spec:
  size: 3
