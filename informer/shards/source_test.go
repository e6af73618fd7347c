package shards_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/informer/shards"
	"github.com/shardwatch/shardwatch/roundtripper"
)

var provider = logicalcluster.NewPath("root:provider")

// reports are what a running source has said: "[name=url/priority ...]" for an
// answer, without the parts that are zero, and "failed: ..." for a failure.
type reports struct {
	t     *testing.T
	mu    sync.Mutex
	lines []string
}

// follow runs source as a factory does, until the test ends. It is for use
// under synctest.
func follow(t *testing.T, source shards.Source, base *rest.Config) *reports {
	t.Helper()
	pool, err := roundtripper.NewPool(base)
	if err != nil {
		t.Fatal(err)
	}
	if err := source.Validate(base); err != nil {
		t.Fatal(err)
	}
	r := &reports{t: t}
	var running sync.WaitGroup
	running.Go(func() { source.Run(t.Context(), pool.Base(), r.add) })
	t.Cleanup(func() {
		running.Wait()
		pool.Close()
	})
	return r
}

func (r *reports) add(endpoints []shards.Endpoint, err error) {
	var parts []string
	for _, e := range endpoints {
		part := strings.TrimPrefix(e.Name+"="+e.URL, "=")
		if e.Priority != 0 {
			part += fmt.Sprint("/", e.Priority)
		}
		parts = append(parts, part)
	}
	clear(endpoints) // they are the receiver's
	line := fmt.Sprint(parts)
	if err != nil {
		line = "failed: " + err.Error()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lines = append(r.lines, line)
}

// take lets every retry and timeout pass, and returns what is new.
func (r *reports) take() []string {
	time.Sleep(2 * time.Minute)
	r.mu.Lock()
	defer r.mu.Unlock()
	lines := r.lines
	r.lines = nil
	return lines
}

func (r *reports) want(lines ...string) {
	r.t.Helper()
	if diff := cmp.Diff(lines, r.take()); diff != "" {
		r.t.Errorf("reports (-want +got):\n%s", diff)
	}
}

// wantFailure expects failures alone, the last with these parts.
func (r *reports) wantFailure(parts ...string) {
	r.t.Helper()
	lines := r.take()
	if len(lines) == 0 {
		r.t.Fatalf("no report; want a failure with %q", parts)
	}
	for _, line := range lines {
		if !strings.HasPrefix(line, "failed: ") {
			r.t.Errorf("got the answer %s; want only failures", line)
		}
	}
	for _, part := range parts {
		if last := lines[len(lines)-1]; !strings.Contains(last, part) {
			r.t.Errorf("%q lacks %q", last, part)
		}
	}
}

// wantRecovery expects one answer, after any failures.
func (r *reports) wantRecovery(answer string) {
	r.t.Helper()
	lines := r.take()
	for len(lines) > 0 && strings.HasPrefix(lines[0], "failed: ") {
		lines = lines[1:]
	}
	if diff := cmp.Diff([]string{answer}, lines); diff != "" {
		r.t.Errorf("reports (-want +got):\n%s", diff)
	}
}

func TestValidateNamesTheCause(t *testing.T) {
	https := &rest.Config{Host: "kcp:6443"}
	endpoint := func(name, url string) shards.Endpoint { return shards.Endpoint{Name: name, URL: url} }
	for name, tc := range map[string]struct {
		source shards.Source
		base   *rest.Config
		cause  string
	}{
		"bad URL":           {shards.Static(endpoint("a", "ftp://a")), https, `endpoint "a": invalid URL`},
		"password":          {shards.Static(endpoint("", "a"), endpoint("", "https://me:SECRET@b")), https, "endpoint 2: invalid URL"},
		"one name twice":    {shards.Static(endpoint("a", "a"), endpoint(" a", "b")), https, `two endpoints are named "a"`},
		"downgrade":         {shards.Static(endpoint("a", "http://a")), https, "not https"},
		"bad base":          {shards.Static(), &rest.Config{Host: "kcp?SECRET"}, "rest.Config's host"},
		"static, nil base":  {shards.Static(), nil, "nil"},
		"watched, nil base": {shards.All(), nil, "nil"},
		"no host":           {shards.All(), &rest.Config{}, "no host"},
		"selector":          {shards.All(shards.WithLabelSelector("a in (")), https, "label selector"},
		"no name":           {shards.APIExport(provider, " "), https, "name is empty"},
		"name":              {shards.APIExport(provider, "../secrets"), https, "would change the request's path"},
		"workspace":         {shards.Initializing(logicalcluster.NewPath("root/x"), "t"), https, "invalid workspace"},
		"wildcard":          {shards.Terminating(logicalcluster.Wildcard, "t"), https, "wildcard"},
		"no workspace":      {shards.APIExport(logicalcluster.None, "widgets"), https, "does not end in /clusters/"},
		"no version":        {shards.Slice(schema.GroupVersionResource{Resource: "r"}, provider, "s"), https, "version is empty"},
		"nil function":      {shards.Func(nil), https, "nil"},
	} {
		err := tc.source.Validate(tc.base)
		if err == nil || !strings.Contains(err.Error(), tc.cause) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%s: got %v; want an error with %q and no secret", name, err, tc.cause)
		}
	}
}

func TestValidateReadsNoFile(t *testing.T) {
	base := &rest.Config{Host: "kcp", BearerTokenFile: t.TempDir() + "/missing"}
	if err := shards.APIExport(provider, "widgets").Validate(base); err != nil {
		t.Error(err)
	}
}

func TestASourceThatCannotRunReportsWhyAndReturns(t *testing.T) {
	for _, source := range []shards.Source{shards.Func(nil), shards.APIExport(provider, "a/b"), shards.All(shards.WithLabelSelector("("))} {
		var failures int
		source.Run(context.Background(), &rest.Config{Host: "kcp"}, func(endpoints []shards.Endpoint, err error) {
			if failures++; err == nil {
				t.Errorf("got the answer %v", endpoints)
			}
		})
		if failures != 1 {
			t.Errorf("%d reports", failures)
		}
	}
}

func TestStaticKeepsItsOwnCopyAndNeedsNoHost(t *testing.T) {
	endpoints := []shards.Endpoint{{Name: "a", URL: "http://a", Priority: 1}, {URL: "B:6443/"}, {URL: "c"}}
	source := shards.Static(endpoints...)
	clear(endpoints)
	if err := source.Validate(&rest.Config{}); err != nil {
		t.Fatal(err)
	}
	var r reports
	source.Run(t.Context(), &rest.Config{}, r.add)
	source.Run(t.Context(), &rest.Config{}, r.add)
	const want = "[a=http://a/1 B:6443/ c]"
	if diff := cmp.Diff([]string{want, want}, r.lines); diff != "" {
		t.Error(diff)
	}
}
