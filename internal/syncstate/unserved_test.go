package syncstate_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/syncstate"
)

// server has two pages of bindings. The second has one of widgets, if boundWith is set.
type server struct {
	identity, boundWith       string
	versions                  []string
	bindingsErr, discoveryErr error
}

func (s server) Identity(context.Context, schema.GroupResource) (string, error) {
	return s.identity, nil
}

func (s server) Versions(context.Context, schema.GroupVersionResource) ([]string, error) {
	return s.versions, s.discoveryErr
}

func (s server) Bindings(_ context.Context, token string) ([]*apisv1alpha2.APIBinding, string, error) {
	binding := new(apisv1alpha2.APIBinding)
	if token == "" {
		return []*apisv1alpha2.APIBinding{binding}, "next", s.bindingsErr
	}
	if s.boundWith != "" {
		binding.Status.BoundResources = []apisv1alpha2.BoundAPIResource{{
			Group: widgets.Group, Resource: widgets.Resource, Schema: apisv1alpha2.BoundAPIResourceSchema{IdentityHash: s.boundWith},
		}}
	}
	return []*apisv1alpha2.APIBinding{binding}, "", nil
}

func refusal(code int32, message string) error {
	return &apierrors.StatusError{ErrStatus: metav1.Status{Code: code, Message: message}}
}

func TestEachWayOfBeingUnservedHasItsReason(t *testing.T) {
	text404, status404, forbidden := refusal(404, "404 page not found"), refusal(404, "no such resource"), refusal(403, "denied")
	emptyList, v1 := errors.New("its list has no resourceVersion"), []string{"v1"}
	for _, test := range []struct {
		kind   shardset.Kind
		cause  error
		server server
		want   syncstate.Reason
		detail string
	}{
		{shardset.Export, emptyList, server{discoveryErr: forbidden}, syncstate.NotBound, ""},
		{shardset.Export, status404, server{versions: v1}, syncstate.NotBound, ""},
		{shardset.Export, status404, server{discoveryErr: forbidden}, syncstate.NotBound, ""},
		{shardset.Export, emptyList, server{boundWith: "h"}, syncstate.NotServedYet, ""},
		{shardset.Export, text404, server{versions: []string{"v2", "v3"}}, syncstate.WrongVersion, "v2 and v3"},
		{shardset.Export, text404, server{boundWith: "h", discoveryErr: forbidden}, syncstate.WrongVersion, "verb get"},
		{shardset.Export, text404, server{}, syncstate.NotInExport, ""},
		{shardset.Export, text404, server{discoveryErr: forbidden}, syncstate.NotInExport, "verb get"},
		{shardset.Export, text404, server{bindingsErr: text404}, syncstate.GatewayNotFound, ""},
		{shardset.Export, emptyList, server{bindingsErr: forbidden}, syncstate.Unexplained, "denied"},
		{shardset.Export, status404, server{discoveryErr: refusal(500, "broken")}, syncstate.Unexplained, "broken"},
		{shardset.Direct, text404, server{boundWith: "h"}, syncstate.MissingIdentity, ""},
		{shardset.Direct, text404, server{identity: "h", boundWith: "h"}, syncstate.NotServedYet, ""},
		{shardset.Direct, text404, server{identity: "h", boundWith: "other", versions: v1}, syncstate.NotBound, ""},
		{shardset.Direct, text404, server{versions: []string{"v2"}}, syncstate.WrongVersion, "v2"},
		{shardset.Lifecycle, text404, server{}, syncstate.Unexplained, ""},
	} {
		got := syncstate.Diagnose(t.Context(), test.server, test.kind, widgets, test.cause)
		if got.Reason != test.want || !strings.Contains(got.Detail, test.detail) || got.Reason.Advice() == "" {
			t.Errorf("%+v: got %+v", test, got)
		}
	}
}
