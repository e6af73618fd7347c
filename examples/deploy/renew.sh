#!/bin/sh
# Usage: sh renew.sh KUBECONFIG_OF_TOKEN_RENEWER
#
# Gets new tokens from kcp, and puts each into the Secret that has its account's name. The Secrets
# are in kubectl's own cluster, which in a pod is the pod's.
set -eu
for account in token-renewer widget-controller; do
	token=$(kubectl --kubeconfig "$1" create token "$account" --duration 24h)
	# Through a pipe, the token is in no list of processes.
	printf '{"stringData":{"token":"%s"}}' "$token" | kubectl patch secret "$account" --type merge --patch-file /dev/stdin
done
