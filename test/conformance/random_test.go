package conformance

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the seed of the first history of random requests")
	histories = flag.Uint64("histories", 200, "how many histories of random requests to send")
)

const historyLength = 15

// side is one of the two servers that get the same requests.
type side struct {
	client
	tenant
}

func newSide(t *testing.T, in installation) side {
	c := newClient(t, in.admin)
	return side{c, withShapes(c, in)}
}

// A history ends at its first difference, as the two objects may differ from then on.
func TestRandomRequestsGetTheSameResponses(t *testing.T) {
	kcp, ours := newSide(t, realKCP(t)), newSide(t, fakeKCP(t))
	outcomes := map[string]int{}
	for seed := *firstSeed; seed < *firstSeed+*histories; seed++ {
		g := newGenerator(rand.New(rand.NewPCG(seed, 0)), fmt.Sprint("n", seed))
		var transcript strings.Builder
		for range historyLength {
			r := g.request()
			want, got := kcp.play(r), ours.play(r)
			outcomes[want.Outcome]++
			got.Changed = got.Changed || want.Changed // go doc ./fake lists this: kcp can store a write that changes nothing.
			fmt.Fprintf(&transcript, "%+v: %s\n", r, want.Outcome)
			if diff := cmp.Diff(want, got, cmp.FilterPath(func(p cmp.Path) bool { return p.String() == "Message" }, cmp.Ignore())); diff != "" {
				t.Errorf("seed %d (-kcp +fake):\n%skcp: %s\nfake: %s\n%s", seed, &transcript, want.Message, got.Message, diff)
				break
			}
			if owners, _, _ := unstructured.NestedFieldNoCopy(want.Stored, "metadata", "managedFields"); owners != nil && len(owners.([]string)) == 0 {
				break // A server notes owners only if there are some already, and those that are left may differ.
			}
		}
		for _, s := range []side{kcp, ours} {
			s.patch(s.url+g.collection+"/"+g.name, mergePatch, releaseAll) // A finalizer would keep the workspace.
		}
	}
	t.Logf("kcp's responses: %v", outcomes)
}

// result is what must be equal on both sides, but for the message.
type result struct {
	Outcome, Message string
	Causes           []string
	Warned           bool
	Objects          []map[string]any
	// Stored is the object afterwards, and Changed says whether it has a new version.
	Stored  map[string]any
	Changed bool
}

func (s side) play(r request) result {
	before := s.get(s.url + r.object)
	base := s.url
	if r.virtual {
		base = s.virtual
	}
	body := strings.NewReplacer(presentUID, string(before.GetUID()), presentVersion, before.GetResourceVersion()).Replace(r.body)
	response := s.send(r.method, base+r.path, r.contentType, body) //nolint:bodyclose // send's cleanup does.
	a, after := s.read(response), s.get(s.url+r.object)
	out := result{
		Changed: before.GetResourceVersion() != after.GetResourceVersion(),
		Outcome: a.outcome(), Message: field(a.Unstructured, "message"), Causes: a.causes(), Warned: response.Header.Get("Warning") != "",
	}
	out.Stored = s.comparable(after.Unstructured)
	objects := a.items()
	if !a.IsList() {
		objects = append(objects, a.Unstructured)
	}
	for _, obj := range objects {
		if r.contentType == applyPatch && strings.Contains(r.path, "dryRun") && obj.Object != nil {
			// Whether it is there depends on its owner, which go doc ./fake lists as a difference.
			obj.SetAnnotations(labels.Merge(obj.GetAnnotations(), labels.Set{clusterAnnotation: s.cluster}))
		}
		out.Objects = append(out.Objects, s.comparable(obj))
	}
	return out
}

// comparable leaves out what each server chooses, and kcp's labels for claims. It returns nil for a Status.
func (s side) comparable(obj *unstructured.Unstructured) map[string]any {
	if obj.Object == nil || obj.GetKind() == "Status" {
		return nil
	}
	own := obj.GetLabels()
	if maps.DeleteFunc(own, func(key, _ string) bool { return strings.Contains(key, claimLabel) }); len(own) == 0 {
		own = nil
	}
	obj.SetLabels(own)
	metadata, _ := obj.Object["metadata"].(map[string]any)
	metadata["managedFields"] = s.owned(obj)
	for _, name := range []string{"uid", "resourceVersion", "creationTimestamp", "deletionTimestamp"} {
		metadata[name] = metadata[name] != nil
	}
	if annotations, _ := metadata["annotations"].(map[string]any); annotations[clusterAnnotation] == s.cluster {
		annotations[clusterAnnotation] = "its own"
	}
	return obj.Object
}

const claimLabel, clusterAnnotation = "internal.apis.kcp.io/", "kcp.io/cluster"

// notAValue matches the fields whose owner can differ, as go doc ./fake lists them.
var notAValue = regexp.MustCompile(`^\.(metadata\.(labels|annotations)|data|spec|type|stringData.*)$|` + claimLabel + "|" + clusterAnnotation)

// owned says who owns which value.
func (s side) owned(obj *unstructured.Unstructured) (lines []string) {
	for _, entry := range obj.GetManagedFields() {
		var fields fieldpath.Set
		s.check(fields.FromJSON(entry.FieldsV1.GetRawReader()))
		for path := range fields.All() {
			if !notAValue.MatchString(path.String()) {
				lines = append(lines, fmt.Sprint(entry.Manager, " ", entry.Operation, " ", entry.Subresource, " ", path))
			}
		}
	}
	slices.Sort(lines)
	return lines
}
