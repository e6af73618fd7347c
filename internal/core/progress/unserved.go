package progress

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardwatch/shardwatch/internal/core/shardset"
	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
)

// Server is the part of an [shardset.Link] that [Diagnose] needs.
type Server interface {
	Identity(context.Context, schema.GroupResource) (string, error)
	Bindings(ctx context.Context, token string) (shardset.Page[apisv1alpha2.APIBinding], error)
	Versions(context.Context, schema.GroupVersionResource) ([]string, error)
}

// Finding is why a shard does not serve a resource.
type Finding struct {
	Reason trouble.Reason
	// Detail is what was found, as a part of a sentence.
	Detail string
	// pages is how many pages of bindings it took to find out, and Version the shard's at the first.
	pages   int
	Version shardset.Version
}

const needsGet = "to be told the versions, allow the verb get on apiexports/content"

// Diagnose finds out why a server does not serve a resource, after it has answered
// with the error cause. Only the reason NotBound shows that it has no objects.
//
// kcp gives the same 404 for a resource that nobody binds as for a wrong version
// or identity, and so does a gateway with no route. Bindings and discovery tell
// them apart.
func Diagnose(ctx context.Context, server Server, kind shardset.Kind, resource schema.GroupVersionResource, cause error) Finding {
	var f Finding
	if kind != shardset.Direct && kind != shardset.Export {
		return f.with(trouble.Unexplained, "this kind of endpoint cannot tell whether it has any objects")
	}
	identity, err := server.Identity(ctx, resource.GroupResource())
	if err != nil {
		return f.with(trouble.MissingIdentity, "its identity hash is not known: %v", err)
	}
	bound, exportBound := false, false
	err = f.eachBinding(ctx, server, func(b *apisv1alpha2.APIBinding) (goOn bool) {
		bound = couldHave(b, resource.GroupResource(), identity)
		exportBound = exportBound || bindsExport(b, identity)
		return !bound
	})
	switch {
	case apierrors.IsNotFound(err):
		return f.with(trouble.GatewayNotFound, "APIBindings get a 404 too, although kcp always serves them, so the response is not from kcp")
	case err != nil:
		return f.with(trouble.Unexplained, "its APIBindings cannot be listed: %v", err)
	case resource == (shardset.Service{Kind: kind}).Markers():
		return f.with(trouble.Unexplained, "kcp always serves it") // It needs no binding, so none tells that there are no objects.
	}

	// A virtual workspace that knows the resource passes the request to its shard, so it responds with an empty list or a
	// Status. Only its own router responds in plain text.
	status, is404 := errors.AsType[*apierrors.StatusError](cause)
	versions := []string{resource.Version}
	if is404 || kind == shardset.Direct {
		switch versions, err = server.Versions(ctx, resource); {
		case err == nil, kind == shardset.Direct:
		case !apierrors.IsForbidden(err):
			return f.with(trouble.Unexplained, "its discovery cannot be read: %v", err)
		case status.ErrStatus.Message != "404 page not found":
			versions = []string{resource.Version}
		case bound:
			return f.with(trouble.WrongVersion, "a workspace binds it, but not in %s; %s", resource.Version, needsGet)
		default:
			return f.with(trouble.NotInExport, "the export neither has nor claims it in %s; %s", resource.Version, needsGet)
		}
	}
	offered := slices.Contains(versions, resource.Version)
	switch {
	case !offered && len(versions) > 0:
		return f.with(trouble.WrongVersion, "it is offered in %s, and not in %s", strings.Join(versions, " and "), resource.Version)
	case !offered && kind == shardset.Export && bound:
		return f.with(trouble.WrongVersion, "a workspace binds it, but no version of it is offered")
	case !offered && kind == shardset.Export:
		return f.with(trouble.NotInExport, "the export neither has nor claims it")
	case kind == shardset.Direct && identity == "" && (bound || offered):
		return f.with(trouble.MissingIdentity, "it comes from an APIExport, and the request has no identity hash")
	case bound:
		return f.with(trouble.NotServedYet, "a workspace on this shard binds it, or has accepted a claim on it")
	case exportBound:
		return f.with(trouble.NotInExport, "the export with this identity is bound here, and has no such resource")
	}
	return f.with(trouble.NotBound, "no workspace on this shard binds it")
}

func (f Finding) with(reason trouble.Reason, format string, args ...any) Finding {
	f.Reason, f.Detail = reason, fmt.Sprintf(format, args...)
	return f
}

func (f *Finding) eachBinding(ctx context.Context, server Server, look func(*apisv1alpha2.APIBinding) (goOn bool)) error {
	for token := ""; ; {
		f.pages++
		page, err := server.Bindings(ctx, token)
		if err != nil {
			return err
		}
		f.Version = cmp.Or(f.Version, page.Version())
		for n := range page.Items {
			if !look(&page.Items[n]) {
				return nil
			}
		}
		switch page.Metadata.Continue {
		case "":
			return nil
		case token:
			return fmt.Errorf("page %d continues with itself", f.pages)
		}
		token = page.Metadata.Continue
	}
}

// couldHave reports whether a binding's workspace could have objects of a resource. The empty identity hash matches any. A
// permission claim counts too, because a virtual workspace does not expose the binding that gives a workspace another export's
// resource.
func couldHave(b *apisv1alpha2.APIBinding, resource schema.GroupResource, identity string) bool {
	binds := func(r apisv1alpha2.BoundAPIResource) bool {
		return r.Group == resource.Group && r.Resource == resource.Resource && (identity == "" || r.Schema.IdentityHash == identity)
	}
	claims := func(c apisv1alpha2.ScopedPermissionClaim) bool {
		return identity == "" && schema.GroupResource(c.GroupResource) == resource
	}
	return slices.ContainsFunc(b.Status.BoundResources, binds) || slices.ContainsFunc(b.Status.AppliedPermissionClaims, claims)
}

func bindsExport(b *apisv1alpha2.APIBinding, identity string) bool {
	return identity != "" && slices.ContainsFunc(b.Status.BoundResources, func(r apisv1alpha2.BoundAPIResource) bool { return r.Schema.IdentityHash == identity })
}
