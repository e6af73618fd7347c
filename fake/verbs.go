package fake

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
)

// run returns the object to answer with, or nil if it is gone.
func (c *call) run() (*object, error) {
	if err := c.checkRoute(); err != nil {
		return nil, err
	}
	if c.Verb == "create" {
		doc, err := c.object()
		if err != nil {
			return nil, err
		}
		if !slices.Contains(c.api.servedVerbs(), "get") {
			return c.review(doc)
		}
		return c.create(doc)
	}
	old := c.workspace.get(c.api, c.Namespace, c.Name)
	switch {
	case c.Subresource == "scale":
		return c.scale(old)
	case c.Verb == "update":
		return c.put(old)
	case c.isApply() && !c.shows(old):
		return c.applyAbsent()
	case !c.shows(old):
		return nil, c.notFound()
	case c.Verb == "get":
		return old, nil
	case c.Verb == "delete":
		return c.delete(old)
	}
	current, err := c.api.read(old.doc)
	if err != nil {
		return nil, err
	}
	doc, err := c.patch(current)
	if err != nil {
		return nil, err
	}
	return c.update(old, doc)
}

// checkRoute refuses what no object would make right.
func (c *call) checkRoute() error {
	gr := c.api.groupResource()
	switch {
	case c.Subresource != "" && !slices.Contains(c.api.subresources(c.virtual != nil), c.Subresource):
		return failure(http.StatusNotFound, "the fake does not serve the subresource %q of %s", c.Subresource, gr)
	case !c.api.ClusterScoped && c.Namespace == "":
		return failure(http.StatusNotFound, "%s is namespaced, and the path has no namespace", gr)
	case !slices.Contains(c.api.servedVerbs(), c.Verb),
		(c.Verb == "create") != (c.Name == ""),
		c.Subresource != "" && !slices.Contains(subresourceVerbs, c.Verb):
		return failure(http.StatusMethodNotAllowed, "the fake does not support %s on %q", c.Verb, c.Path)
	case c.Verb == "patch" && !slices.Contains(c.api.patchTypes(), types.PatchType(c.mediaType)):
		return failure(http.StatusUnsupportedMediaType, "%s cannot be patched with %s; use a merge patch or a JSON patch", gr, c.mediaType)
	}
	return c.checkOptions()
}

var subresourceVerbs = []string{"get", "patch", "update"}

func (a *api) subresources(virtual bool) (all []string) {
	if !a.NoStatus {
		all = append(all, "status")
	}
	if a.scale != nil && !virtual {
		all = append(all, "scale")
	}
	return all
}

func (c *call) notFound() error { return apierrors.NewNotFound(c.api.groupResource(), c.Name) }

func (c *call) conflict(format string, args ...any) error {
	return apierrors.NewConflict(c.api.groupResource(), c.Name, fmt.Errorf(format, args...))
}

// put takes the stored object, or nil.
func (c *call) put(old *object) (*object, error) {
	doc, err := c.object()
	switch {
	case err != nil:
		return nil, err
	case c.shows(old):
		return c.update(old, doc)
	case c.api.createdByUpdate && c.virtual == nil && c.Subresource == "":
		return c.createByName(doc)
	}
	return nil, c.notFound()
}

func (c *call) applyAbsent() (*object, error) {
	if c.Subresource != "" && c.virtual == nil {
		return nil, c.notFound()
	}
	doc, err := c.merge(nil)
	if err != nil {
		return nil, err
	}
	return c.createByName(doc)
}

// createByName is for an update or an apply that finds no object.
func (c *call) createByName(doc document) (*object, error) {
	if uid := doc.meta().GetUID(); uid != "" {
		return nil, c.conflict("there is no object with the UID %s", uid)
	}
	if c.Subresource != "" {
		return nil, apierrors.NewMethodNotSupported(c.api.groupResource(), "create")
	}
	if c.virtual == nil {
		doc.meta().SetResourceVersion("")
	}
	return c.create(doc)
}

func (c *call) create(doc document) (*object, error) {
	if err := c.authorizeCreate(); err != nil {
		return nil, err
	}
	meta := doc.meta()
	if err := c.checkNamespace(meta.GetName()); err != nil {
		return nil, err
	}
	version := meta.GetResourceVersion()
	c.api.clearServerFields(doc)
	c.workspace.generateName(c.api, meta)
	if err := c.trackWrite(nil, doc); err != nil {
		return nil, err
	}
	if !c.api.NoStatus {
		delete(doc, "status")
	}
	doc, err := c.finish(nil, doc)
	if err != nil {
		return nil, err
	}
	if err := c.admit(nil, doc); err != nil {
		return nil, err
	}
	if version != "" && !c.dryRun {
		// A real server notices only in its storage, and so blames itself.
		return nil, unexplained("an object to be created cannot have a resourceVersion")
	}
	c.created = c.virtual == nil || !c.isApply() // A virtual workspace answers every apply with 200.
	return c.checkOwners(c.workspace.submit(c.api, doc))
}

func (c *call) update(old *object, doc document) (*object, error) {
	current, err := c.api.read(old.doc)
	if err != nil {
		return nil, err
	}
	if err := c.checkVersion(old, doc); err != nil {
		return nil, err
	}
	if err := c.trackWrite(current, doc); err != nil {
		return nil, err
	}
	if c.Subresource == "status" {
		given := doc
		doc = current.fork()
		copyField(doc, given, "status")
		copyField(doc.metadata(), given.metadata(), "managedFields")
	} else if !c.api.NoStatus {
		copyField(doc, current, "status")
	}
	keepServerFields(doc, current)
	if err := c.checkRemoval(current, doc); err != nil {
		return nil, err
	}
	if doc, err = c.finish(current, doc); err != nil {
		return nil, err
	}
	if err := c.admit(old, doc); err != nil {
		return nil, err
	}
	if c.api.schema != "" {
		// Defaults that the stored object lacks are no change.
		defaulted := *old
		if defaulted.doc, err = c.api.inStorageSchema(old.doc); err != nil {
			return nil, err
		}
		old = &defaulted
	}
	return c.checkOwners(c.workspace.update(c.api, old, doc))
}

// checkVersion tests the preconditions in the object of an update or a patch.
func (c *call) checkVersion(old *object, doc document) error {
	uid, version := doc.meta().GetUID(), doc.meta().GetResourceVersion()
	if c.Verb == "patch" && c.virtual == nil {
		uid = "" // Validation refuses another one.
	}
	if err := c.check(old, uid, version); err != nil {
		return err
	}
	if version == "" && !c.api.unconditional {
		return c.api.invalid(c.Name, field.Invalid(metadataPath.Child("resourceVersion"), version, "must be specified for an update"))
	}
	return nil
}

// keepServerFields restores what the server maintains. It leaves the changes that validation refuses.
func keepServerFields(doc, old document) {
	for _, name := range serverFields {
		_, given := doc.metadata()[name]
		_, had := old.metadata()[name]
		if refused := name == "uid" || name == "deletionGracePeriodSeconds" || name == "deletionTimestamp" && !had; !given || !refused {
			copyField(doc.metadata(), old.metadata(), name)
		}
	}
}

// finish has the last steps of a write, and returns the document fit for the store. old is nil for a create.
func (c *call) finish(old, doc document) (_ document, err error) {
	if err := c.keepWithinClaim(doc); err != nil {
		return nil, err
	}
	if err := c.validate(old, doc); err != nil {
		return nil, err
	}
	if c.api.schema != "" {
		if doc, err = c.api.inStorageSchema(doc); err != nil {
			return nil, err
		}
	}
	if doc, err = c.api.stored(doc); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	return doc, nil
}

// check tests the preconditions that are not empty.
func (c *call) check(old *object, uid types.UID, version string) error {
	switch meta := old.doc.meta(); {
	case uid != "" && uid != meta.GetUID():
		return c.conflict("its UID is %s, not %s", meta.GetUID(), uid)
	case version != "" && version != meta.GetResourceVersion():
		return c.conflict("the object has been modified: its version is %s, not %s", meta.GetResourceVersion(), version)
	}
	return nil
}

func (c *call) delete(old *object) (*object, error) {
	p := cmp.Or(c.options.Preconditions, new(metav1.Preconditions))
	if err := c.check(old, ptr.Deref(p.UID, ""), ptr.Deref(p.ResourceVersion, "")); err != nil {
		return nil, err
	}
	if err := c.checkNamespaceDelete(old); err != nil {
		return nil, err
	}
	c.deleted = old.uid()
	return c.workspace.deleteWith(c.api, old, c.policy()), nil
}
