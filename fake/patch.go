package fake

import (
	"encoding/json"
	"net/http"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/apimachinery/pkg/util/validation/field"
	kjson "sigs.k8s.io/json"
)

func (a *api) patchTypes() []types.PatchType {
	all := []types.PatchType{types.JSONPatchType, types.MergePatchType, types.ApplyYAMLPatchType}
	if a.native {
		all = append(all, types.StrategicMergePatchType)
	}
	return all
}

func (c *call) isApply() bool {
	return c.Verb == "patch" && c.mediaType == string(types.ApplyYAMLPatchType)
}

// patch returns what the request makes of an object.
func (c *call) patch(old document) (document, error) {
	if c.isApply() {
		return c.merge(old)
	}
	var parsed any
	duplicates, err := kjson.UnmarshalStrict(c.body, &parsed)
	if err != nil {
		return nil, badPatch(err)
	}
	data, err := json.Marshal(old)
	if err != nil {
		return nil, err
	}
	if data, err = c.patchJSON(data); err != nil {
		return nil, err
	}
	doc, unknown, err := c.decode(data)
	// A virtual workspace does not notice unknown fields in a strategic merge patch.
	if notices := c.virtual == nil || c.mediaType != string(types.StrategicMergePatchType); err == nil && notices {
		err = c.reportFields(append(duplicates, unknown...))
	}
	if err != nil && c.virtual != nil && c.api.native && !runtime.IsStrictDecodingError(err) {
		return nil, apierrors.NewBadRequest(err.Error()) // Only the shard knows the Go type, and it gets an update.
	}
	if err != nil {
		return nil, apierrors.NewInvalid(schema.GroupKind{}, "", field.ErrorList{field.Invalid(field.NewPath("patch"), field.OmitValueType{}, err.Error())})
	}
	return c.accept(doc)
}

func badPatch(err error) error { return apierrors.NewBadRequest("bad patch: " + err.Error()) }

func (c *call) patchJSON(data []byte) (_ []byte, err error) {
	switch types.PatchType(c.mediaType) {
	case types.MergePatchType:
		data, err = jsonpatch.MergePatch(data, c.body)
	case types.JSONPatchType:
		patch, err := jsonpatch.DecodePatch(c.body)
		if err != nil {
			return nil, badPatch(err)
		}
		if data, err = patch.Apply(data); err != nil {
			return nil, failure(http.StatusUnprocessableEntity, "the patch does not apply: %v", err)
		}
	default:
		obj, unknown := scheme().New(c.api.gvk())
		if unknown != nil {
			return nil, unknown
		}
		data, err = strategicpatch.StrategicMergePatch(data, c.body, obj)
	}
	if err != nil {
		return nil, badPatch(err)
	}
	return data, nil
}
