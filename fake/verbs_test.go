package fake_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

func (w *world) refused(err error, want metav1.StatusReason) {
	w.Helper()
	equal(w, fmt.Sprint("reason of ", err), apierrors.ReasonForError(err), want)
}

func TestCreateFillsInMetadata(t *testing.T) {
	inWorld(t, func(w *world) {
		obj := sized("", 1)
		obj.SetGenerateName("made-")
		obj.SetUID("chosen")
		obj.Object["status"] = "dropped"
		got := must(w.widgets().Create(w.Context(), obj, metav1.CreateOptions{}))
		if !strings.HasPrefix(got.GetName(), "made-") || got.GetName() == "made-" || len(got.GetUID()) != 36 {
			w.Errorf("got the name %q and the UID %q", got.GetName(), got.GetUID())
		}
		equal(w, "annotations", got.GetAnnotations(), map[string]string{"kcp.io/cluster": "alpha"})
		equal(w, "generation", got.GetGeneration(), 1)
		equal(w, "created", got.GetCreationTimestamp(), metav1.Now())
		equal(w, "version", got.GetResourceVersion(), w.version())
		equal(w, "status", field(got, "status"), "<nil>")
		equal(w, "stored", w.alpha.Get(widgets.GVR, "default", got.GetName()), got)
	})
}

func TestUpdateKeepsSpecAndStatusApart(t *testing.T) {
	inWorld(t, func(w *world) {
		ctx, client, opts := w.Context(), w.widgets(), metav1.UpdateOptions{}
		first := must(client.Get(ctx, "x", metav1.GetOptions{}))
		equal(w, "no change", must(client.Update(ctx, first, opts)), first)

		obj := first.DeepCopy()
		obj.Object["spec"], obj.Object["status"] = "new", "new"
		obj = must(client.Update(ctx, obj, opts))
		equal(w, "update", fmt.Sprintln(obj.GetGeneration(), obj.Object["spec"], obj.Object["status"]), "2 new <nil>\n")

		obj.Object["spec"], obj.Object["status"] = "newer", "newer"
		obj = must(client.UpdateStatus(ctx, obj, opts))
		equal(w, "status", fmt.Sprintln(obj.GetGeneration(), obj.Object["spec"], obj.Object["status"]), "2 new newer\n")

		obj.SetLabels(map[string]string{"color": "red"})
		obj = must(client.Update(ctx, obj, opts))
		equal(w, "generation after a label", obj.GetGeneration(), 2)

		_, err := client.Update(ctx, first, opts)
		w.refused(err, metav1.StatusReasonConflict)
		_, err = client.UpdateStatus(ctx, first, opts)
		w.refused(err, metav1.StatusReasonConflict)
		obj.SetUID("another")
		_, err = client.Update(ctx, obj, opts)
		w.refused(err, metav1.StatusReasonConflict)
	})
}

func TestPatch(t *testing.T) {
	inWorld(t, func(w *world) {
		for _, tc := range []struct {
			kind              types.PatchType
			path, patch, want string
		}{
			{types.MergePatchType, "", `{"spec":{"size":9007199254740993,"color":"red"}}`, "200 map[color:red size:9007199254740993] <nil>"},
			{types.MergePatchType, "", `{"spec":{"color":null},"status":"ignored"}`, "200 map[size:9007199254740993] <nil>"},
			{types.JSONPatchType, "", `[{"op":"replace","path":"/spec/size","value":2}]`, "200 map[size:2] <nil>"},
			{types.MergePatchType, "/status", `{"spec":null,"status":"ready"}`, "200 map[size:2] ready"},
			{types.JSONPatchType, "", `[{"op":"test","path":"/spec/size","value":3}]`, "422 Invalid map[size:2] ready"},
			{types.JSONPatchType, "", `{}`, "400 BadRequest map[size:2] ready"},
			{types.MergePatchType, "", `{"metadata":{"resourceVersion":"1"},"spec":null}`, "409 Conflict map[size:2] ready"},
			{types.MergePatchType, "", `{"metadata":{"name":"y"}}`, "400 BadRequest map[size:2] ready"},
			{types.StrategicMergePatchType, "", `{}`, "415 UnsupportedMediaType map[size:2] ready"},
			{types.ApplyYAMLPatchType, "", `{}`, "422 Invalid map[size:2] ready"},
		} {
			got := w.do(http.MethodPatch, w.vw+alphaWidgets+"/x"+tc.path, tc.patch, "Content-Type", string(tc.kind))
			x := w.alpha.Get(widgets.GVR, "", "x")
			equal(w, tc.patch, got.String()+" "+field(x, "spec")+" "+field(x, "status"), tc.want)
		}
	})
}

func TestDeleteWaitsForFinalizers(t *testing.T) {
	inWorld(t, func(w *world) {
		ctx, client := w.Context(), w.widgets()
		setFinalizers := func(list string) error {
			_, err := client.Patch(ctx, "x", types.MergePatchType, []byte(`{"metadata":{"finalizers":`+list+`}}`), metav1.PatchOptions{})
			return err
		}
		w.refused(setFinalizers(`["a/hold"]`), "")
		s := w.follow(w.vw + allWidgets)
		w.refused(client.Delete(ctx, "x", *metav1.NewPreconditionDeleteOptions("another")), metav1.StatusReasonConflict)
		w.refused(client.Delete(ctx, "x", *metav1.NewRVDeletionPrecondition("1")), metav1.StatusReasonConflict)
		for range 2 {
			w.refused(client.Delete(ctx, "x", metav1.DeleteOptions{}), "")
		}
		s.expect("MODIFIED alpha/x")
		equal(w, "deletionTimestamp", s.last(1).GetDeletionTimestamp(), new(metav1.Now()))

		w.refused(setFinalizers(`["a/hold","a/more"]`), metav1.StatusReasonInvalid)
		w.refused(setFinalizers(`null`), "")
		s.expect("DELETED alpha/x")
		w.refused(client.Delete(ctx, "x", metav1.DeleteOptions{}), metav1.StatusReasonNotFound)
	})
}

func TestRefusesBadWrites(t *testing.T) {
	inWorld(t, func(w *world) {
		version := w.version()
		for _, tc := range []struct{ method, path, body, want, message string }{
			{"POST", "", `{"metadata":{"name":"x"}}`, "409 AlreadyExists", ""},
			{"POST", "", `{}`, "422 Invalid", "generateName"},
			{"POST", "", `{"metadata":"y"}`, "400 BadRequest", "metadata"},
			{"POST", "", `{"metadata":{"name":"a/b"}}`, "422 Invalid", "metadata.name"},
			{"POST", "", `{"metadata":{"name":"y","namespace":"other"}}`, "400 BadRequest", "namespace"},
			{"POST", "", `{"metadata":{"name":"y","resourceVersion":"1"}}`, "500", "resourceVersion"},
			{"POST", "", `{"kind":"Gadget","metadata":{"name":"y"}}`, "400 BadRequest", "Gadget"},
			{"POST", "", `null`, "400 BadRequest", "null"},
			{"POST", "", `<html>`, "400 BadRequest", "decoding"},
			{"POST", "", strings.Repeat(" ", 3<<20+1), "413 RequestEntityTooLarge", ""},
			{"POST", "?dryRun=yes", `{"metadata":{"name":"y"}}`, "422 Invalid", "dryRun"},
			{"PUT", "/x", `{"metadata":{"name":"x"}}`, "422 Invalid", "must be specified"},
			{"PUT", "/y", `{"metadata":{"name":"y"}}`, "404 NotFound", ""},
			{"PUT", "/x/scale", `{}`, "404 NotFound", "does not serve the subresource"},
			{"DELETE", "?labelSelector=(", ``, "400 BadRequest", "expected"},
		} {
			got := w.do(tc.method, w.vw+alphaWidgets+tc.path, tc.body)
			equal(w, got.body, got.String(), tc.want)
			contains(w, got.body, tc.message)
		}
		equal(w, "version", w.version(), version)
	})
}

func TestTypedClientsetsWorkInBothEncodings(t *testing.T) {
	for _, contentType := range []string{"", runtime.ContentTypeJSON, runtime.ContentTypeProtobuf} {
		inWorld(t, func(w *world) {
			cfg := w.alpha.Config()
			cfg.ContentType = contentType
			ctx, client := w.Context(), kubernetes.NewForConfigOrDie(cfg).CoreV1().ConfigMaps("default")
			cm := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "c"}}
			uid := must(client.Create(ctx, cm, metav1.CreateOptions{})).UID
			cm.Data = map[string]string{"a": "1"}
			must(client.Update(ctx, cm, metav1.UpdateOptions{}))
			cm = must(client.Patch(ctx, "c", types.StrategicMergePatchType, []byte(`{"data":{"b":"2"}}`), metav1.PatchOptions{}))
			equal(w, "data", cm.Data, map[string]string{"a": "1", "b": "2"})
			equal(w, "generation", cm.Generation, 0)
			w.refused(client.Delete(ctx, "c", *metav1.NewPreconditionDeleteOptions("another")), metav1.StatusReasonConflict)
			w.refused(client.Delete(ctx, "c", *metav1.NewPreconditionDeleteOptions(string(uid))), "")
			equal(w, "items", must(client.List(ctx, metav1.ListOptions{})).Items, nil)
		})
	}
}

func TestLeaderElectionHandsOver(t *testing.T) {
	inWorld(t, func(w *world) {
		leaders := make(chan string, 2)
		var wg sync.WaitGroup
		defer wg.Wait()
		campaign := func(name string) context.CancelFunc {
			ctx, cancel := context.WithCancel(w.Context())
			elector := must(leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
				Lock: &resourcelock.LeaseLock{
					LeaseMeta:  metav1.ObjectMeta{Namespace: "default", Name: "lock"},
					Client:     kubernetes.NewForConfigOrDie(w.alpha.Config()).CoordinationV1(),
					LockConfig: resourcelock.ResourceLockConfig{Identity: name},
				},
				LeaseDuration: 15 * time.Second, RenewDeadline: 10 * time.Second, RetryPeriod: 2 * time.Second,
				Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: func(context.Context) { leaders <- name }, OnStoppedLeading: func() {}},
			}))
			wg.Go(func() { elector.Run(ctx) })
			return cancel
		}
		resign := campaign("first")
		equal(w, "leader", <-leaders, "first")
		defer campaign("second")()
		time.Sleep(time.Minute)
		equal(w, "other leaders", len(leaders), 0)
		resign()
		equal(w, "leader", <-leaders, "second")
	})
}
