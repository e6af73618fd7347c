package progress_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardwatch/shardwatch/internal/core/progress"
	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
)

var widgets = schema.GroupVersionResource{Group: "example.io", Version: "v1", Resource: "widgets"}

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

func (s server) Bindings(_ context.Context, token string) (shardset.Page[apisv1alpha2.APIBinding], error) {
	page := shardset.Page[apisv1alpha2.APIBinding]{Items: make([]apisv1alpha2.APIBinding, 1)}
	if token == "" {
		page.Metadata.Continue = "next"
		return page, s.bindingsErr
	}
	if s.boundWith != "" {
		page.Items[0].Status.BoundResources = []apisv1alpha2.BoundAPIResource{{
			Group: widgets.Group, Resource: widgets.Resource, Schema: apisv1alpha2.BoundAPIResourceSchema{IdentityHash: s.boundWith},
		}}
	}
	return page, nil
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
		want   trouble.Reason
		detail string
	}{
		{shardset.Export, emptyList, server{discoveryErr: forbidden}, trouble.NotBound, ""},
		{shardset.Export, status404, server{versions: v1}, trouble.NotBound, ""},
		{shardset.Export, status404, server{discoveryErr: forbidden}, trouble.NotBound, ""},
		{shardset.Export, emptyList, server{boundWith: "h"}, trouble.NotServedYet, ""},
		{shardset.Export, text404, server{versions: []string{"v2", "v3"}}, trouble.WrongVersion, "v2 and v3"},
		{shardset.Export, text404, server{boundWith: "h", discoveryErr: forbidden}, trouble.WrongVersion, "verb get"},
		{shardset.Export, text404, server{}, trouble.NotInExport, ""},
		{shardset.Export, text404, server{discoveryErr: forbidden}, trouble.NotInExport, "verb get"},
		{shardset.Export, text404, server{bindingsErr: text404}, trouble.GatewayNotFound, ""},
		{shardset.Export, emptyList, server{bindingsErr: forbidden}, trouble.Unexplained, "denied"},
		{shardset.Export, status404, server{discoveryErr: refusal(500, "broken")}, trouble.Unexplained, "broken"},
		{shardset.Direct, text404, server{boundWith: "h"}, trouble.MissingIdentity, ""},
		{shardset.Direct, text404, server{identity: "h", boundWith: "h"}, trouble.NotServedYet, ""},
		{shardset.Direct, text404, server{identity: "h", boundWith: "other", versions: v1}, trouble.NotBound, ""},
		{shardset.Direct, text404, server{versions: []string{"v2"}}, trouble.WrongVersion, "v2"},
		{shardset.Lifecycle, text404, server{}, trouble.Unexplained, ""},
	} {
		got := progress.Diagnose(t.Context(), test.server, test.kind, widgets, test.cause)
		if got.Reason != test.want || !strings.Contains(got.Detail, test.detail) || got.Reason.Advice() == "" {
			t.Errorf("%+v: got %+v", test, got)
		}
	}
}
