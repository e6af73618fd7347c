// Package differential_test runs client-go's reflector and our stream side by side,
// under the same random faults. Wherever the reflector ends up equal to the server,
// the stream must too. Where the stream does not, it must say that it is in trouble.
// It must never send more than two requests a second for long.
//
// The reflector has no timeouts, and turns to a LIST a second sooner, so it can get the
// last snapshot that the server ever gives. That is luck, and does not count.
package differential_test

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"pgregory.net/rapid"

	"github.com/shardwatch/shardwatch/fake"
)

const (
	// lastChange is when the objects change once more. All faults that end have ended
	// by then, and all watches from before a fault, so that neither client is equal
	// only because it connected before the fault.
	lastChange = 21 * time.Minute
	// horizon is how long the clients then get.
	horizon = time.Hour
)

var widgets = fake.Resource{GVR: schema.GroupVersionResource{Group: "demo.example", Version: "v1", Resource: "widgets"}, Kind: "Widget"}

// TestMain fixes the seed, unless the command line gives the number of cases or a seed.
func TestMain(m *testing.M) {
	klog.SetLogger(klog.Logger{})
	flag.Parse()
	chosen := false
	flag.Visit(func(f *flag.Flag) { chosen = chosen || f.Name == "rapid.checks" || f.Name == "rapid.seed" })
	settings := map[string]string{"rapid.nofailfile": "true"}
	if !chosen {
		settings["rapid.seed"], settings["rapid.checks"] = "1", "150"
	}
	for name, value := range settings {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// change is something that happens on the server, and the pause after it.
type change struct {
	Action string
	Object int
	Pause  time.Duration
}

var changes = rapid.Custom(func(t *rapid.T) change {
	return change{
		Action: rapid.SampledFrom([]string{"write", "write", "delete", "compact", "close", "cut", "restart"}).Draw(t, "action"),
		Object: rapid.IntRange(0, 5).Draw(t, "object"),
		Pause:  rapid.SampledFrom([]time.Duration{0, time.Second, 20 * time.Second, 2 * time.Minute}).Draw(t, "pause"),
	}
})

func TestTheStreamRecoversWhereverTheReflectorDoes(t *testing.T) {
	tally := map[string]int{}
	rapid.Check(t, func(rt *rapid.T) {
		faults, changes := rapid.SliceOfN(faults, 1, 3).Draw(rt, "faults"), rapid.SliceOfN(changes, 0, 8).Draw(rt, "changes")
		var r result
		synctest.Test(t, func(t *testing.T) { r = run(t, faults, changes) })
		if r.tooFast || !r.ours && (r.theirs && !r.lucky || !r.troubled) {
			statuses := r.statuses[max(len(r.statuses)-25, 0):]
			r.statuses = nil
			rt.Fatalf("%+v; the stream's last statuses:\n%s", r, strings.Join(statuses, "\n"))
		}
		tally[fmt.Sprintf("stream %t, reflector %t, by luck %t", r.ours, r.theirs, r.lucky)]++
	})
	t.Log("equal to the server in the end:", tally)
}

type result struct {
	// ours and theirs say which became equal to the server.
	ours, theirs bool
	// lucky says that the stream never got a snapshot, and that a second reflector,
	// started after all faults had begun, got none either.
	lucky bool
	// The rest is about the stream.
	troubled, tooFast bool
	statuses          []string
}

// server is one workspace, and what it holds.
type server struct {
	kcp     *fake.KCP
	config  *rest.Config
	shard   *fake.Shard
	ws      *fake.Workspace
	objects versions
	writes  int64
}

func (s *server) apply(c change) {
	name := fmt.Sprint("w", c.Object)
	switch _, exists := s.objects[name]; c.Action {
	case "write":
		obj, write := widgets.New("ns", name), s.ws.Create
		if s.writes++; exists {
			write = s.ws.Update
		}
		obj.Object["spec"] = map[string]any{"size": s.writes}
		s.objects[name] = write(obj).GetResourceVersion()
	case "delete":
		// The first stays, to be updated at the end.
		if exists && c.Object > 0 {
			s.ws.Delete(widgets.GVR, "ns", name)
			delete(s.objects, name)
		}
	case "compact":
		s.shard.Compact()
	case "close":
		s.shard.CloseWatches()
	case "cut":
		s.shard.Cut()
	case "restart":
		s.shard.Compact()
		s.shard.Cut()
	}
	time.Sleep(c.Pause)
}

func (s *server) putBehind(faults []fault) {
	began := time.Now()
	// Small pages make a few objects enough.
	s.shard.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		r.URL.RawQuery = strings.Replace(r.URL.RawQuery, "limit=500", "limit=2", 1)
		next.ServeHTTP(w, r)
	})
	for _, f := range faults {
		s.shard.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if age := time.Since(began) - f.From; age < 0 || f.For > 0 && age >= f.For || kindOf(r.URL.Query())&f.Hits == 0 {
				next.ServeHTTP(w, r)
			} else {
				middleware[f.Name](w, r, next, f.Variant)
			}
		})
	}
}

// newServer returns a shard with four objects behind the faults.
func newServer(t *testing.T, faults []fault) *server {
	kcp := fake.New(t, fake.WithResources(widgets))
	s := &server{kcp: kcp, shard: kcp.Shard("root"), config: kcp.Config(), objects: versions{}}
	s.config.Host = s.shard.URL() + "/clusters/*"
	s.ws = s.shard.Workspace("root:w")
	for n := range 4 {
		s.apply(change{Action: "write", Object: n})
	}
	s.putBehind(faults)
	return s
}

// startStream runs a stream with no reflector beside it, until the test ends.
func (s *server) startStream(t *testing.T) {
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	runStream(t.Context(), t, &running, s.config)
}

func run(t *testing.T, faults []fault, changes []change) (r result) {
	s := newServer(t, faults)
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	theirs, ours := runReflector(ctx, t, &running, s.config), runStream(ctx, t, &running, s.config)

	last := time.After(lastChange)
	for _, c := range changes {
		s.apply(c)
	}
	<-last
	s.apply(change{Action: "write", Object: 0})
	s.apply(change{Action: "delete", Object: 1})
	statuses := len(ours.history())
	for end := time.Now().Add(horizon); time.Now().Before(end) && (!r.ours || !r.theirs); s.kcp.ForgetRequests() {
		time.Sleep(time.Minute)
		r.ours, r.theirs = ours.equals(s.objects), maps.Equal(theirs(), s.objects)
	}
	r.troubled, r.tooFast, r.statuses = ours.troubledSince(statuses), ours.tooFast.Load(), ours.history()
	if r.theirs && ours.lacksSnapshot() {
		second := runReflector(ctx, t, &running, s.config)
		time.Sleep(horizon)
		r.lucky = len(second()) == 0
	}
	return r
}
