MODULES := . multicluster test
BIN := $(CURDIR)/bin
GOLANGCI_LINT_VERSION := v2.15.0
GOLANGCI_LINT := $(BIN)/golangci-lint-$(GOLANGCI_LINT_VERSION)
APIDIFF_VERSION := v0.0.0-20260410095643-746e56fc9e2f
APIDIFF := $(BIN)/apidiff-$(APIDIFF_VERSION)
NEXT_KUBERNETES := v0.37.2

.PHONY: test test-race test-alerts lint test-next-kubernetes test-kcp test-apidiff apidiff soak soak-kcp bench bench-kcp

## test: every module's tests but the longest.
test:
	@set -e; for module in $(MODULES); do (cd $$module && go test -short -timeout 30m ./...); done

## test-race: the same with the race detector. In Go 1.26 that can crash when two threads run a
## synctest bubble's timers (golang/go#78156), so each package gets one thread.
test-race:
	@set -e; for module in $(MODULES); do (cd $$module && go test -short -race -cpu 1 -timeout 30m ./...); done

## test-alerts: the Prometheus rules in examples/deploy. It needs promtool.
test-alerts:
	promtool check rules examples/deploy/alerts.yaml
	promtool test rules examples/deploy/alerts_test.yaml

## lint: golangci-lint, go vet and a tidy check on every module.
lint: $(GOLANGCI_LINT)
	@set -e; for module in $(MODULES); do \
		(cd $$module && go mod tidy -diff && go vet ./... && $(GOLANGCI_LINT) run --timeout 30m ./...); \
	done

## test-next-kubernetes: all the root module's tests on a newer client-go. go.mod is left as it is.
test-next-kubernetes:
	@mkdir -p $(BIN) && cp go.mod $(BIN)/next.mod && cp go.sum $(BIN)/next.sum
	go get -modfile $(BIN)/next.mod -t ./... $(foreach m,api apimachinery client-go apiserver apiextensions-apiserver cli-runtime,k8s.io/$(m)@$(NEXT_KUBERNETES))
	go test -modfile $(BIN)/next.mod -timeout 30m ./...

## test-kcp: the suites for a running kcp, named by SHARDWATCH_KCP_KUBECONFIG; see docs/testing.md.
test-kcp:
	cd test && go test -race -count=1 -v -timeout 30m ./kcp/... ./conformance/...

## test-apidiff: test the script behind apidiff.
test-apidiff: $(APIDIFF)
	.ci/apidiff-test $(APIDIFF)

## apidiff: fail on a break of the documented API that CHANGELOG.md lacks. BASE is a commit, by default the one in .ci/released.
apidiff: $(APIDIFF)
	.ci/apidiff $(APIDIFF) $(BASE)

## soak: the long tests, the state machine's large bound, 20,000 histories of random faults, 5,000 among replicas, 10,000 beside client-go's reflector, 100 kills, and a rolling update.
soak:
	go test -timeout 30m ./...
	go test ./internal/core/place -count=1 -timeout 0 -run EveryOrder -large -v
	go test ./internal/tests/differential -count=1 -timeout 0 -rapid.checks=10000 -v
	go test ./internal/tests/model -count=1 -timeout 0 -rapid.checks=20000
	go test ./replicas -count=1 -timeout 0 -run Random -rapid.checks=5000
	go test ./informer/disk -count=1 -timeout 0 -run Kill -kills=100
	cd test && go test ./fleet -count=1 -timeout 30m -run Rolling

## soak-kcp: three replicas for 30 minutes on a running kcp, as for test-kcp.
soak-kcp:
	cd test && go test ./fleet -count=1 -v -timeout 0 -run OnKCP -on-kcp 30m

## bench: side by side with kcp's informer. Flags go in BENCH, as in BENCH='-only typed -runs 3'.
bench:
	cd test && go run ./bench $(BENCH)

## bench-kcp: the same on a running kcp, as for test-kcp. Flags go in BENCH, as in BENCH='-objects 3000'.
bench-kcp:
	cd test && go test ./bench -run '^$$' -bench OnKCP -benchtime 1x -timeout 0 -v -args $(BENCH)

$(GOLANGCI_LINT):
	GOBIN=$(BIN) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)
	mv $(BIN)/golangci-lint $@

$(APIDIFF):
	GOBIN=$(BIN) go install golang.org/x/exp/cmd/apidiff@$(APIDIFF_VERSION)
	mv $(BIN)/apidiff $@
