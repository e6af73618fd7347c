package kcp

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/test/internal/await"
	"github.com/shardwatch/shardwatch/test/internal/realkcp"
)

// kcp sends a delete for each object of a claim that the tenant rejects, although they all exist.
func TestARejectedClaimDeletesNothing(t *testing.T) {
	t.Parallel()
	k := realkcp.Connect(t)
	s := subject{config: k.Config(), resource: secrets.GVR, names: []string{"a", "b", "c"}}
	s.export = k.Workspace(t, "provider", 0).Export(t, widgets, realkcp.Claim{Resource: secrets.GVR.GroupResource()})
	s.Workspace = consumer(t, k, "alpha", 1, s.export)
	for _, name := range s.names {
		s.Create(t, secrets.New(metav1.NamespaceDefault, name))
	}
	// Until kcp has labelled the secrets, the export cannot see them.
	observe[object](t, start(t, s.config, endpointsOf(s.export)), s.resource).expect(t, s.each("add")...)

	asSent, bindingLate, secretsLate := s.newWitness(t, "as sent"), s.newWitness(t, "the binding late"), s.newWitness(t, "the secrets late")
	all := []*witness{asSent, bindingLate, secretsLate}
	for _, w := range all {
		w.awaitSync(1)
	}
	openBindings, openSecrets := bindingLate.gate.shut("/apibindings"), secretsLate.gate.shut("/secrets")
	s.AnswerClaim(t, s.export, apisv1alpha2.ClaimRejected)
	for _, w := range all {
		released, err := w.releases.Next(await.Context(t), len(s.names))
		check(t, err)
		equal(t, w.name+": releases", slices.Sorted(slices.Values(released)), s.each("delete"))
		await.Success(t, w.name+": ErrClaimNotAccepted", func(context.Context) error {
			if _, err := w.Lister().GetByKey(key(s.Workspace, "a")); !errors.Is(err, informer.ErrClaimNotAccepted) {
				return errors.Join(errors.New("Get says otherwise"), err)
			}
			return nil
		})
	}
	openBindings()
	openSecrets()
	for _, w := range all {
		w.awaitEmpty(k.Shards[1])
		equal(t, w.name+": events for client-go's handlers", w.events.Take(), nil)
	}

	// When the claims change, each object that is cached by then gets an update. So the events depend on which watch is first.
	openBindings, openSecrets = bindingLate.gate.shut("/apibindings"), secretsLate.gate.shut("/secrets")
	s.AnswerClaim(t, s.export, apisv1alpha2.ClaimAccepted)

	bindingLate.awaitObjects(k.Shards[1], len(s.names))
	openBindings()
	bindingLate.expect(t, append(s.each("add"), s.each("update")...)...)

	await.Equal(t, "the accepted claims", 1, func() int {
		accepted, _ := secretsLate.workspaces.AcceptedClaims(s.Path)
		return len(accepted)
	})
	openSecrets()

	// Accepting changes the claims twice, and the updates can come between any two adds.
	for _, w := range []*witness{asSent, secretsLate} {
		allowed := s.each("add")
		for slices.ContainsFunc(allowed, func(e string) bool { return strings.HasPrefix(e, "add ") }) {
			next, err := w.events.Next(await.Context(t), 1)
			check(t, err)
			at := slices.Index(allowed, next[0])
			if at < 0 {
				t.Fatalf("%s: got %q, want one of %q", w.name, next[0], allowed)
			}
			allowed = slices.Delete(allowed, at, at+1)
			if key, isAdd := strings.CutPrefix(next[0], "add "); isAdd {
				allowed = append(allowed, "update "+key, "update "+key)
			}
		}
	}
	for _, w := range all {
		equal(t, w.name+": further releases", w.releases.Take(), nil)
	}
}
