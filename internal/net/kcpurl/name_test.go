package kcpurl

import (
	"strings"
	"testing"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

func TestANameMustBeOneSegment(t *testing.T) {
	for _, name := range []string{"widgets", "tenancy.kcp.io", "system:admin", "v1"} {
		if err := CheckName("name", name); err != nil {
			t.Errorf("%q: %v", name, err)
		}
	}
	for _, name := range []string{"", ".", "..", "a/b", `a\b`, "a%2Fb", "a?b", "a#b", "*", "a b", "a\nb"} {
		if CheckName("name", name) == nil {
			t.Errorf("%q was accepted", name)
		}
	}
}

func TestAResourceMustHaveAVersionAndNoIdentity(t *testing.T) {
	for gvr, ok := range map[schema.GroupVersionResource]bool{
		{Version: "v1", Resource: "configmaps"}:            true,
		{Group: "g", Version: "v1", Resource: "widgets"}:   true,
		{Group: "g", Resource: "widgets"}:                  false,
		{Group: "..", Version: "v1", Resource: "widgets"}:  false,
		{Group: "g", Version: "v1", Resource: "widgets:a"}: false,
	} {
		if err := CheckResource(gvr); (err == nil) != ok {
			t.Errorf("%v: %v", gvr, err)
		}
	}
}

func TestWorkspaceURL(t *testing.T) {
	for _, tc := range []struct{ host, workspace, want, cause string }{
		{host: "https://h/p", workspace: "root:a", want: "https://h/p/clusters/root:a"},
		{host: "https://h/clusters/root:b/", workspace: "root:a", want: "https://h/clusters/root:a"},
		{host: "https://h/clusters/root:b/", want: "https://h/clusters/root:b"},
		{host: "https://h", workspace: "system:shard", want: "https://h/clusters/system:shard"},
		{host: "https://h", cause: "does not end in /clusters/"},
		{host: "https://h/clusters/*", cause: "wildcard"},
		{host: "https://h", workspace: "root/../x", cause: "invalid workspace"},
		{host: "https://h", workspace: "system:a/b", cause: "invalid workspace"},
		{workspace: "root", cause: "no host"},
	} {
		got, err := Workspace(tc.host, logicalcluster.NewPath(tc.workspace))
		if got != tc.want || (err == nil) != (tc.cause == "") || err != nil && !strings.Contains(err.Error(), tc.cause) {
			t.Errorf("%+v: got %q, %v", tc, got, err)
		}
	}
}
