# Apply this folder to the Kubernetes cluster that is to run the controller: kubectl apply -k FOLDER
# First create the Secrets widget-controller and token-renewer there, from the folders that login.sh writes.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - renewal.yaml
configMapGenerator:
  - name: token-renewer
    files: [renew.sh]
images:
  # Put your own image here.
  - {name: widget-controller, newName: widget-controller, newTag: dev}
