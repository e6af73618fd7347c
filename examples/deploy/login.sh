#!/bin/sh
# Usage: sh login.sh WORKSPACE_URL ACCOUNT FOLDER
#
# Writes a kubeconfig and a token for a service account of kcp into a folder. Run it with an admin's kubeconfig
# for kcp. The token is in a file of its own, because client-go reads such a file again each minute.
set -eu
if [ $# -ne 3 ]; then
	echo "Usage: sh login.sh WORKSPACE_URL ACCOUNT FOLDER" >&2
	exit 2
fi
url=$1 account=$2 folder=$3

token=$(kubectl --server "$url" --namespace default create token "$account" --duration 24h)
ca=$(kubectl config view --minify --flatten --raw -o 'jsonpath={.clusters[0].cluster.certificate-authority-data}')
name=$(kubectl config view --minify -o 'jsonpath={.clusters[0].cluster.tls-server-name}')
umask 077
mkdir -p "$folder"
printf %s "$token" >"$folder/token"
cat >"$folder/kubeconfig" <<END
apiVersion: v1
kind: Config
current-context: kcp
contexts:
  - {name: kcp, context: {cluster: kcp, user: kcp, namespace: default}}
clusters:
  - {name: kcp, cluster: {server: "$url", certificate-authority-data: "$ca", tls-server-name: "$name"}}
users:
  - {name: kcp, user: {tokenFile: token}}
END
