package fake

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"sort"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	internalscheme "k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// query is what a list or a watch asks for.
type query struct {
	internalversion.ListOptions
	verb    string
	format  format
	version uint64 // zero for "" and "0"
}

func parseQuery(r *http.Request, req *request) (*query, error) {
	q := &query{verb: req.Verb}
	var err error
	if q.format, err = negotiate(r, req); err != nil {
		return nil, err
	}
	if err := internalscheme.ParameterCodec.DecodeParameters(req.Query, metav1.SchemeGroupVersion, &q.ListOptions); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	if errs := validation.ValidateListOptions(&q.ListOptions, true); len(errs) > 0 {
		return nil, apierrors.NewInvalid(listOptionsKind, "", errs)
	}
	if q.ResourceVersion != "" {
		if q.version, err = strconv.ParseUint(q.ResourceVersion, 10, 64); err != nil {
			return nil, apierrors.NewBadRequest(fmt.Sprintf("invalid resource version %q", q.ResourceVersion))
		}
	}
	if q.LabelSelector == nil {
		q.LabelSelector = labels.Everything()
	}
	if q.FieldSelector == nil {
		q.FieldSelector = fields.Everything()
	}
	return q, nil
}

var listOptionsKind = schema.GroupKind{Group: metav1.GroupName, Kind: "ListOptions"}

// continueToken says where a paged list goes on.
type continueToken struct {
	Version uint64
	After   key
}

func (t continueToken) encode() (string, error) {
	data, err := json.Marshal(t)
	return base64.RawURLEncoding.EncodeToString(data), err
}

func decodeContinueToken(s string) (t continueToken, err error) {
	data, err := base64.RawURLEncoding.DecodeString(s)
	if err == nil {
		err = json.Unmarshal(data, &t)
	}
	if err != nil {
		return t, apierrors.NewBadRequest("invalid continue token: " + err.Error())
	}
	return t, nil
}

func errTooOld(asked, oldest uint64) error {
	return apierrors.NewResourceExpired(fmt.Sprintf("too old resource version: %d (%d)", asked, oldest))
}

func errTooLarge(asked, current uint64) error {
	err := apierrors.NewTimeoutError(fmt.Sprintf("Too large resource version: %d, current: %d", asked, current), 1)
	err.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: metav1.CauseTypeResourceVersionTooLarge, Message: "Too large resource version"}}
	return err
}

// listStart returns the version to list at, and the key to go on after.
func (s *Shard) listStart(c *collection, q *query) (continueToken, error) {
	switch {
	case q.Continue != "" && q.version != 0:
		return continueToken{}, apierrors.NewBadRequest("a list cannot have both a resource version and a continue token")
	case q.Continue != "":
		token, err := decodeContinueToken(q.Continue)
		if err == nil && (token.Version < c.oldest || token.Version > s.version) {
			err = apierrors.NewResourceExpired("the continue token is too old for a consistent list; start the list again")
		}
		return token, err
	case q.version > s.version:
		return continueToken{}, errTooLarge(q.version, s.version)
	case q.ResourceVersionMatch != metav1.ResourceVersionMatchExact:
		return continueToken{Version: s.version}, nil
	case q.version < c.oldest:
		return continueToken{}, errTooOld(q.version, c.oldest)
	}
	return continueToken{Version: q.version}, nil
}

func (s *Shard) serveList(w http.ResponseWriter, r *http.Request, req *request) error {
	q, err := parseQuery(r, req)
	if err != nil {
		return err
	}
	var (
		v       *view
		how     Unserved
		start   continueToken
		objects []*object
	)
	err = s.k.locked(func() (err error) {
		if v, how, err = s.resolve(req, q.format); err != nil || how != served {
			return err
		}
		c := s.collection(v.api)
		if start, err = s.listStart(c, q); err == nil {
			objects = c.at(v.cluster(), start.Version)
		}
		return err
	})
	if err != nil {
		return err
	}
	if err := q.narrow(v); err != nil {
		return err
	}

	items, next, last := []document{}, "", start.After
	for _, o := range objects[sort.Search(len(objects), func(i int) bool { return objects[i].compare(start.After) > 0 }):] {
		if !v.shows(o) {
			continue
		}
		if q.Limit > 0 && int64(len(items)) == q.Limit {
			if next, err = (continueToken{start.Version, last}).encode(); err != nil {
				return err
			}
			break
		}
		items, last = append(items, o.doc), o.key
	}
	list, err := q.format.renderList(v, items)
	if err != nil {
		return err
	}
	if how == served {
		list["metadata"] = map[string]string{"continue": next, "resourceVersion": formatVersion(start.Version)}
	}
	writeJSON(w, http.StatusOK, list)
	return nil
}
