package syncstate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/directory"
)

// Server is the part of an [shardset.Link] that [Diagnose] needs.
type Server interface {
	Identity(context.Context, schema.GroupResource) (string, error)
	Bindings(ctx context.Context, token string) (page []*apisv1alpha2.APIBinding, next string, err error)
	Versions(context.Context, schema.GroupVersionResource) ([]string, error)
}

// Finding is why a shard does not serve a resource.
type Finding struct {
	Reason Reason
	// Detail is what was found, as a part of a sentence.
	Detail string
	// Resource has the identity with which the shard was asked.
	Resource directory.Resource
	// Pages is how many pages of bindings it took to find out.
	Pages int
	// Began is when the check began. The caller sets it.
	Began directory.Tick
}

const needsGet = "to be told the versions, allow the verb get on apiexports/content"

// Diagnose finds out why a server does not serve a resource, after it has answered
// with the error cause. Only the reason [NotBound] shows that it has no objects.
//
// kcp gives the same 404 for a resource that nobody binds as for a wrong version
// or identity, and so does a gateway with no route. Bindings and discovery tell
// them apart.
func Diagnose(ctx context.Context, server Server, kind shardset.Kind, resource schema.GroupVersionResource, cause error) Finding {
	f := Finding{Resource: directory.Resource{GroupResource: resource.GroupResource()}}
	if kind != shardset.Direct && kind != shardset.Export {
		return f.with(Unexplained, "this kind of endpoint cannot tell whether it has any objects")
	}
	var err error
	if f.Resource.Identity, err = server.Identity(ctx, resource.GroupResource()); err != nil {
		return f.with(MissingIdentity, "its identity is not known: %v", err)
	}
	bound, err := f.findBinding(ctx, server)
	switch {
	case apierrors.IsNotFound(err):
		return f.with(GatewayNotFound, "APIBindings get a 404 too, although kcp always serves them, so the answer is not from kcp")
	case err != nil:
		return f.with(Unexplained, "its APIBindings cannot be listed: %v", err)
	}

	// A virtual workspace that knows the resource passes the request on to its shard,
	// and so answers with an empty list or a Status. Only its own router answers in text.
	status, is404 := errors.AsType[*apierrors.StatusError](cause)
	versions := []string{resource.Version}
	if is404 || kind == shardset.Direct {
		switch versions, err = server.Versions(ctx, resource); {
		case err == nil, kind == shardset.Direct:
		case !apierrors.IsForbidden(err):
			return f.with(Unexplained, "its discovery cannot be read: %v", err)
		case status.ErrStatus.Message != "404 page not found":
			versions = []string{resource.Version}
		case bound:
			return f.with(WrongVersion, "a workspace binds it, but not in %s; %s", resource.Version, needsGet)
		default:
			return f.with(NotInExport, "the export neither has nor claims it in %s; %s", resource.Version, needsGet)
		}
	}
	offered := slices.Contains(versions, resource.Version)
	switch {
	case !offered && len(versions) > 0:
		return f.with(WrongVersion, "it is offered in %s, and not in %s", strings.Join(versions, " and "), resource.Version)
	case !offered && kind == shardset.Export && bound:
		return f.with(WrongVersion, "a workspace binds it, but no version of it is offered")
	case !offered && kind == shardset.Export:
		return f.with(NotInExport, "the export neither has nor claims it")
	case kind == shardset.Direct && f.Resource.Identity == "" && (bound || offered):
		return f.with(MissingIdentity, "it comes from an APIExport, and the request has no identity")
	case bound:
		return f.with(NotServedYet, "a workspace on this shard binds it")
	}
	return f.with(NotBound, "no workspace on this shard binds it")
}

func (f Finding) with(reason Reason, format string, args ...any) Finding {
	f.Reason, f.Detail = reason, fmt.Sprintf(format, args...)
	return f
}

func (f *Finding) findBinding(ctx context.Context, server Server) (found bool, err error) {
	for token := ""; ; {
		f.Pages++
		page, next, err := server.Bindings(ctx, token)
		if err != nil {
			return false, err
		}
		for _, b := range page {
			if slices.ContainsFunc(directory.BindingOf(b).Resources, func(r directory.Resource) bool { return r.Is(f.Resource) }) {
				return true, nil
			}
		}
		switch next {
		case "":
			return false, nil
		case token:
			return false, fmt.Errorf("page %d continues with itself", f.Pages)
		}
		token = next
	}
}
