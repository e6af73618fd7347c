package client_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/shardwatch/shardwatch/informer"
)

func TestPatchSendsOnlyTheDifferenceAndItsVersion(t *testing.T) {
	bubble(t, func(r *rig) {
		db := r.seed(`{"size":1,"users":[{"name":"ann"}]}`)
		r.requests()
		same := must(r.dbs.Patch(r.Context(), db, func(db *Database) { db.Spec.Size, db.Annotations = 1, nil }))
		equal(r, "the result with no difference", same, db)
		equal(r, "its requests", r.requests(), nil)

		const large = 1<<62 + 1
		patched := must(r.dbs.Patch(r.Context(), db, func(db *Database) { db.Spec.Size = large }))
		equal(r, "requests", r.requests(), []string{`PATCH {"metadata":{"resourceVersion":"` + db.ResourceVersion + `"},"spec":{"size":4611686018427387905}}`})
		equal(r, "the sizes", []int64{db.Spec.Size, patched.Spec.Size}, []int64{1, large})
	})
}

func TestFieldsThatTheGoTypeLacksSurvive(t *testing.T) {
	const ann, bob = `{"name":"ann","extra":1}`, `{"name":"bob","extra":2}`
	for name, test := range map[string]struct {
		change   func(*Database)
		spec     string
		requests int
	}{
		"a finalizer":               {func(db *Database) { db.Finalizers = []string{"db.example/x"} }, `"users":[` + ann + `,` + bob + `]`, 1},
		"a new item":                {func(db *Database) { db.Spec.Users = slices.Insert(db.Spec.Users, 0, User{Name: "cy"}) }, `"users":[{"name":"cy"},` + ann + `,` + bob + `]`, 1},
		"fewer items":               {func(db *Database) { db.Spec.Users = db.Spec.Users[1:] }, `"users":[` + bob + `]`, 1},
		"another item in its place": {func(db *Database) { db.Spec.Users[0].Name = "cy" }, `"users":[{"name":"cy"},` + bob + `]`, 1},
		"an order and a change": {
			func(db *Database) { db.Spec.Users = []User{{Name: "bob", Admin: true}, {Name: "ann"}} },
			`"users":[{"name":"bob","admin":true,"extra":2},` + ann + `]`, 1,
		},
		"a list, and a part that seemed empty": {
			func(db *Database) { db.Spec.Users, db.Spec.Backup.Days = db.Spec.Users[:1], 7 },
			`"users":[` + ann + `],"backup":{"days":7,"extra":3}`, 2,
		},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				const rest = `{"extra":0,"backup":{"extra":3},`
				db := r.seed(rest + `"users":[` + ann + `,` + bob + `]}`)
				r.requests()
				must(r.dbs.Patch(r.Context(), db, test.change))
				equal[any](r, "the spec", r.stored().Object["spec"], parse(rest+test.spec+`}`))
				equal(r, "requests", len(r.requests()), test.requests)
			})
		})
	}
}

func TestAPatchOfAnOldVersionIsAConflict(t *testing.T) {
	for name, change := range map[string]func(*Database){
		"a field":                 func(db *Database) { db.Spec.Size = 2 },
		"an item that is there":   func(db *Database) { db.Spec.Users[0].Admin = true },
		"an item that has gone":   func(db *Database) { db.Spec.Users[1].Admin = true },
		"one that reads it first": func(db *Database) { db.Spec.Users[0].Admin, db.Spec.Backup.Days = true, 7 },
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				old := r.seed(`{"users":[{"name":"ann"},{"name":"bob"}]}`)
				newer := must(r.dbs.Patch(r.Context(), old, func(db *Database) { db.Spec.Users = db.Spec.Users[:1] }))
				if _, err := r.dbs.Patch(r.Context(), old, change); !apierrors.IsConflict(err) {
					r.Errorf("got %v, want a conflict", err)
				}
				equal(r, "the version", r.stored().GetResourceVersion(), newer.ResourceVersion)
			})
		})
	}
}

func TestWhatATransformHasHiddenSurvives(t *testing.T) {
	bubble(t, func(r *rig) {
		ctx, db := r.Context(), r.seed(`{"users":[{"name":"ann"},{"name":"bob"}]}`)
		must(r.dbs.Patch(ctx, db, func(db *Database) { db.Labels = map[string]string{"hidden": "yes", "shown": "yes"} }))
		slim := clientOf[*Database](r, informer.WithTransform(func(db *Database) (*Database, error) {
			delete(db.Labels, "hidden")
			db.Spec.Users = db.Spec.Users[1:]
			return db, nil
		}))
		time.Sleep(time.Minute)
		db = must(slim.Get(ctx, "alpha|default/main"))
		mentions(r, errorOf(slim.Patch(ctx, db, func(db *Database) { db.Spec.Users[0].Admin = true })), "transform")
		db = must(slim.Patch(ctx, db, func(db *Database) { db.Labels, db.Finalizers = nil, []string{"db.example/x"} }))
		equal(r, "the labels", db.Labels, map[string]string{"hidden": "yes"})
		equal(r, "the finalizers", db.Finalizers, []string{"db.example/x"})
		equal(r, "the users", db.Spec.Users, []User{{Name: "ann"}, {Name: "bob"}})
	})
}

func TestAStatusThatPatchCannotChangeIsAnError(t *testing.T) {
	bubble(t, func(r *rig) {
		ready := func(db *Database) { db.Status.Ready = true }
		db, err := r.dbs.Patch(r.Context(), r.seed(`{}`), ready)
		mentions(r, err, "use PatchStatus")
		equal(r, "ready", must(r.dbs.PatchStatus(r.Context(), db, ready)).Status.Ready, true)
		equal(r, "a PUT", slices.ContainsFunc(r.requests(), func(sent string) bool { return strings.HasPrefix(sent, "PUT") }), false)
	})
}
