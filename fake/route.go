package fake

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
)

// receive records a request and finds its user.
func (k *KCP) receive(w http.ResponseWriter, r *http.Request, req *request) bool {
	k.record(req.Request)
	err := k.locked(func() (err error) {
		req.user, err = k.authenticate(r)
		return err
	})
	if err != nil {
		writeError(w, err)
	}
	return err == nil
}

// serveProxy hands a request to the shard that holds its workspace.
func (k *KCP) serveProxy(w http.ResponseWriter, r *http.Request) {
	req := parseRequest(r)
	var s *Shard
	k.mu.Lock()
	if ws := k.findWorkspace(req.Cluster); ws != nil && ws.shard != nil && req.Export == "" && req.waiter.stage == nil {
		s, req.Shard = ws.shard, ws.shard.name
	}
	k.mu.Unlock()
	switch {
	case !k.receive(w, r, req):
	case req.Cluster == "" || req.Export != "" || req.waiter.stage != nil:
		serveUnscoped(w, req)
	case s == nil:
		writeError(w, failure(http.StatusForbidden, "forbidden: User %q cannot %s path %q: workspace access not permitted", "", req.Verb, req.Path))
	case s.server.isDown():
		writeError(w, &textError{http.StatusBadGateway, "the front-proxy cannot reach shard " + s.name})
	default:
		s.serveFaulty(w, r, req)
	}
}

func (s *Shard) serveDirect(w http.ResponseWriter, r *http.Request) {
	req := parseRequest(r)
	req.Shard = s.name
	if s.k.receive(w, r, req) {
		s.serveFaulty(w, r, req)
	}
}

// serve answers a request that the faults have let through.
func (s *Shard) serve(w http.ResponseWriter, r *http.Request, u *user) {
	req := parseRequest(r)
	req.user = u
	var err error
	switch {
	case req.Cluster == "":
		serveUnscoped(w, req)
	case req.Resource.Resource == "":
		err = s.serveDiscovery(w, r, req)
	case req.isTokenRequest():
		err = s.serveToken(w, r, req)
	case req.Verb == "watch":
		err = s.serveWatch(w, r, req)
	case req.Verb == "list":
		err = s.serveList(w, r, req)
	case req.Verb == "deletecollection":
		err = s.serveDeleteCollection(w, r, req)
	default:
		err = s.serveObject(w, r, req)
	}
	if err != nil {
		writeError(w, err)
	}
}

// view is the part of a resource that a request can see. Finding it and using
// it happen under one hold of the lock.
type view struct {
	api       *api
	workspace *Workspace // nil on a wildcard
	virtual   *Export    // nil unless on a virtual workspace
	// identity is that of api, and virtualIdentity that of virtual. They are copies, for use without the lock.
	identity, virtualIdentity string
	// waiter is set if only the LogicalClusters that wait for it are seen.
	waiter waiter
	// anyIdentity is set on a shard's metadata-only wildcard.
	anyIdentity bool
	// empty is set if kcp would look under a storage prefix that has nothing.
	empty     bool
	namespace string
	labels    labels.Selector
	fields    fields.Selector
}

func (v *view) cluster() string {
	if v.workspace == nil {
		return wildcard
	}
	return v.workspace.cluster
}

func (v *view) shows(o *object) bool {
	switch {
	case o == nil, v.empty,
		v.workspace != nil && o.Cluster != v.workspace.cluster,
		v.namespace != "" && o.Namespace != v.namespace,
		!v.anyIdentity && o.identity != v.identity,
		v.virtual != nil && o.identity != v.virtualIdentity && !slices.Contains(o.claimants, v.virtual),
		v.waiter.stage != nil && !v.waiter.isAwaitedBy(o),
		!v.labels.Matches(o.labels):
		return false
	}
	return v.fields.Empty() || v.fields.Matches(v.api.fieldsOf(o))
}

// scope finds the workspace and the export that a request is for, and the
// resources there. On a shard's wildcard these are the ones every workspace has.
func (s *Shard) scope(req *request) (*view, []*api, error) {
	v := &view{namespace: req.Namespace, labels: labels.Everything(), fields: fields.Everything()}
	if err := s.k.authorize(req); err != nil {
		return nil, nil, err
	}
	if req.waiter.stage != nil {
		return s.waiterScope(req, v)
	}
	apis := s.k.common
	if req.Export != "" {
		e := s.k.findExport(s.k.clusters[req.provider], req.Export)
		if !e.exists() {
			return nil, nil, &textError{http.StatusInternalServerError, fmt.Sprintf(
				"Internal Server Error: %q: API export not found: apiexport.apis.kcp.io %q not found", req.Path, req.Export)}
		}
		v.virtual, v.virtualIdentity, apis = e, e.identity, e.servedAPIs()
	}
	if req.Cluster == wildcard {
		return v, servedVersions(apis), nil
	}
	ws := s.k.findWorkspace(req.Cluster)
	if req.Cluster == systemCluster {
		ws = s.system
	}
	if ws != nil && ws.move.refusedOn(s) {
		return nil, nil, errMoving
	}
	if ws == nil || ws.shard != s {
		return nil, nil, denied(req)
	}
	v.workspace = ws
	if v.virtual == nil {
		return v, servedVersions(ws.apis(true)), nil
	}
	if b := ws.binding(v.virtual); b == nil || !b.ready || req.Cluster != ws.cluster ||
		req.Resource.Resource != "" && !b.allows(req.Verb, req.Resource.GroupResource()) {
		return nil, nil, denied(req)
	}
	return v, servedVersions(apis), nil
}

// resolve finds the view for a request on a resource. If the shard does not
// serve the resource, it also says how to answer.
func (s *Shard) resolve(req *request, f format) (*view, Unserved, error) {
	v, apis, err := s.scope(req)
	if err != nil {
		return nil, served, err
	}
	v.api = findAPI(apis, req.Resource)
	switch {
	case v.virtual == nil && v.workspace == nil && v.waiter.stage == nil:
		v.anyIdentity = f.metadataOnly
		v.api = s.wildcardAPI(req, f)
	case req.Identity != "" && v.virtual == nil:
		return nil, served, denied(req)
	case req.Identity != "":
		v.api = nil
	case v.api != nil && v.workspace != nil && !slices.Contains(v.workspace.apis(true), v.api):
		// It is claimed from an export that this workspace does not bind.
		return nil, served, errNoResource
	}
	if v.api == nil || v.api.ClusterScoped && req.Namespace != "" {
		return nil, served, errNoPage
	}
	if v.workspace == nil {
		if req.Verb != "list" && req.Verb != "watch" {
			return nil, served, failure(http.StatusMethodNotAllowed, "only list and watch work across clusters, not %s", req.Verb)
		}
		switch {
		case req.Namespace == "":
		case v.virtual == nil:
			v.empty = true
		default:
			err := apierrors.NewBadRequest("cross-cluster LIST and WATCH are required to be cross-namespace, not scoped to namespace " + req.Namespace)
			err.ErrStatus.Reason = ""
			return nil, served, err
		}
	}
	v.identity = v.api.identity()
	how := s.unserved(v)
	return v, how, how.refusal(req)
}

// wildcardAPI finds a resource by the identity in a wildcard request to the
// shard. A request for metadata alone needs none.
func (s *Shard) wildcardAPI(req *request, f format) *api {
	if a := findAPI(s.k.common, req.Resource); a != nil && a.export == nil && req.Identity == "" {
		return a
	}
	var found *api
	for _, e := range s.k.exports {
		a := findAPI(servedVersions(e.apis), req.Resource)
		if a != nil && (e.identity == req.Identity || req.Identity == "" && f.metadataOnly) && (found == nil || s.binds(e)) {
			found = a
		}
	}
	return found
}

func denied(req *request) error {
	gr, userName := req.Resource.GroupResource(), cmp.Or(req.user, admin).name
	if gr.Resource == "" {
		return failure(http.StatusForbidden, "forbidden: User %q cannot %s path %q: access denied", userName, req.Verb, req.Path)
	}
	if req.Identity != "" {
		gr.Resource += ":" + req.Identity
	}
	where := "at the cluster scope"
	if req.Namespace != "" {
		where = fmt.Sprintf("in the namespace %q", req.Namespace)
	}
	return apierrors.NewForbidden(gr, req.Name, fmt.Errorf( //nolint:staticcheck // kcp capitalizes it.
		"User %q cannot %s resource %q in API group %q %s: access denied", userName, req.Verb, gr.Resource, gr.Group, where))
}
