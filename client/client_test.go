package client_test

import (
	"testing"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/shardwatch/shardwatch/client"
	"github.com/shardwatch/shardwatch/informer"
	"github.com/shardwatch/shardwatch/informer/shards"
)

func TestEachWriteIsReadBackAtOnceInEachForm(t *testing.T) {
	bubble(t, func(r *rig) {
		ctx, key := r.Context(), client.Key(r.beta.Cluster(), "default", "main")
		untyped, metadata := clientOf[*unstructured.Unstructured](r), clientOf[*metav1.PartialObjectMetadata](r)
		given := named("main")
		created := must(r.dbs.Create(ctx, r.beta.Cluster(), given))
		equal(r, "the argument", given, named("main"))
		equal(r, "the Go type", must(r.dbs.Get(ctx, key)), created)
		equal(r, "the kind", must(untyped.Get(ctx, key)).GetKind(), "Database")

		must(metadata.Patch(ctx, must(metadata.Get(ctx, key)), func(m *metav1.PartialObjectMetadata) { m.Labels = map[string]string{"tier": "gold"} }))
		must(untyped.PatchStatus(ctx, must(untyped.Get(ctx, key)), func(u *unstructured.Unstructured) { u.Object["status"] = map[string]bool{"ready": true} }))
		must(untyped.Create(ctx, r.alpha.Cluster(), databases.New("default", "main")))
		gold := must(r.dbs.List(ctx, client.AllWorkspaces, labels.SelectorFromSet(labels.Set{"tier": "gold"})))
		equal(r, "gold and ready", len(gold) == 1 && gold[0].Status.Ready, true)
		equal(r, "in all", len(must(r.dbs.List(ctx, client.AllWorkspaces, nil))), 2)

		equal(r, "Delete", r.dbs.Delete(ctx, created), nil)
		equal(r, "NotFound", apierrors.IsNotFound(errorOf(metadata.Get(ctx, key))), true)
		equal(r, "in beta", must(r.dbs.List(ctx, r.beta.Cluster(), nil)), nil)
	})
}

func TestReadsReturnCopies(t *testing.T) {
	bubble(t, func(r *rig) {
		r.seed(`{"users":[{"name":"ann"}]}`).Spec.Users[0].Name = "changed"
		must(r.dbs.List(r.Context(), "alpha", nil))[0].Spec.Users[0].Name = "changed"
		equal(r, "the users", must(r.dbs.Get(r.Context(), "alpha|default/main")).Spec.Users, []User{{Name: "ann"}})
	})
}

func TestDeleteSparesAnotherObjectOfTheSameName(t *testing.T) {
	bubble(t, func(r *rig) {
		old := r.seed(`{}`)
		r.alpha.Delete(databases.GVR, "default", "main")
		r.seed(`{}`)
		equal(r, "a conflict", apierrors.IsConflict(r.dbs.Delete(r.Context(), old)), true)
		equal(r, "whether it exists", r.stored() != nil, true)
	})
}

func TestABadCallNamesItsCauseAndSendsNothing(t *testing.T) {
	bubble(t, func(r *rig) {
		ctx, db, dbs := r.Context(), r.seed(`{}`), r.dbs
		with := func(from *Database, change func(*Database)) *Database {
			copied := from.DeepCopyObject().(*Database)
			change(copied)
			return copied
		}
		create := func(workspace logicalcluster.Name, db *Database) error {
			return errorOf(dbs.Create(ctx, workspace, db))
		}
		grow := func(db *Database) { db.Spec.Size++ }
		untyped, metadata := clientOf[*unstructured.Unstructured](r), clientOf[*metav1.PartialObjectMetadata](r)
		noKind := databases.New("default", "x")
		noKind.SetKind("")
		time.Sleep(time.Minute)
		r.requests()
		for want, err := range map[string]error{
			"make it with client.For":        errorOf(client.For[*Database](nil).Get(ctx, "alpha|default/main")),
			"names no workspace":             errorOf(dbs.Get(ctx, "default/main")),
			`"" is not a key`:                errorOf(dbs.Get(ctx, "")),
			"is a path":                      errorOf(dbs.Get(ctx, "root:alpha|default/main")),
			"databases have one":             errorOf(dbs.Get(ctx, "alpha|main")),
			"client.AllWorkspaces":           errorOf(dbs.List(ctx, "", nil)),
			"the object is nil":              create("alpha", nil),
			"no workspace is named":          create("", named("x")),
			"not one workspace":              create(client.AllWorkspaces, named("x")),
			"invalid workspace":              create("alpha/../beta", named("x")),
			"neither a name nor":             create("alpha", named("")),
			"may not contain":                create("alpha", named("a/b")),
			"created before":                 create("alpha", db),
			"no namespace is given":          create("alpha", with(named("x"), func(db *Database) { db.Namespace = "" })),
			"invalid namespace":              create("alpha", with(named("x"), func(db *Database) { db.Namespace = "a/b" })),
			`apiVersion is "db.example/v2"`:  create("alpha", with(named("x"), func(db *Database) { db.APIVersion = "db.example/v2" })),
			"it has no kind":                 errorOf(untyped.Create(ctx, "alpha", noKind)),
			"metadata alone":                 errorOf(metadata.Create(ctx, "alpha", &metav1.PartialObjectMetadata{ObjectMeta: named("x").ObjectMeta})),
			"the function is nil":            errorOf(dbs.Patch(ctx, db, nil)),
			"it has no resourceVersion":      errorOf(dbs.Patch(ctx, named("main"), grow)),
			"no annotation kcp.io/cluster":   errorOf(dbs.Patch(ctx, with(db, func(db *Database) { db.Annotations = nil }), grow)),
			"changed its name":               errorOf(dbs.Patch(ctx, db, func(db *Database) { db.Name = "other" })),
			"changed its spec, which the st": errorOf(dbs.PatchStatus(ctx, db, grow)),
			"it has no UID":                  dbs.Delete(ctx, named("main")),
			"it has no name":                 dbs.Delete(ctx, with(db, func(db *Database) { db.Name = "" })),
			"invalid resource name":          dbs.Delete(ctx, with(db, func(db *Database) { db.Name = ".." })),
		} {
			mentions(r, err, want)
		}
		equal(r, "requests", r.requests(), nil)
	})
}

func TestOneClusterNeedsNoWorkspace(t *testing.T) {
	bubble(t, func(r *rig) {
		r.use(shards.SingleWorkspace(r.beta.Path()))
		ctx, copied := r.Context(), named("main")
		copied.Annotations = map[string]string{logicalcluster.AnnotationKey: "alpha"}
		mentions(r, errorOf(r.dbs.Create(ctx, "alpha", copied)), "leave out the workspace")
		must(r.dbs.Create(ctx, "", copied))
		db := must(r.dbs.Patch(ctx, must(r.dbs.Get(ctx, "default/main")), func(db *Database) { db.Spec.Size = 2 }))
		equal(r, "the list", must(r.dbs.List(ctx, "", nil)), []*Database{db})
		equal(r, "in beta", len(r.beta.List(databases.GVR)), 1)
		equal(r, "Delete", r.dbs.Delete(ctx, db), nil)
		equal(r, "the last list", must(r.dbs.List(ctx, client.AllWorkspaces, nil)), nil)
	})
}

func TestAnInformerThatHasEndedIsNotRead(t *testing.T) {
	bubble(t, func(r *rig) {
		db := r.seed(`{}`)
		objects := must(informer.For[*Database](r.factory, databases.GVR))
		objects.Stop()
		objects.Stop() // for the rig
		equal(r, "Delete", r.dbs.Delete(r.Context(), db), nil)
		equal(r, "Get", errorOf(r.dbs.Get(r.Context(), r.dbs.KeyOf(db))), informer.ErrStopped)
		equal(r, "List", errorOf(r.dbs.List(r.Context(), "alpha", nil)), informer.ErrStopped)
	})
}
