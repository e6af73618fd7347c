package fake

import (
	"cmp"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"

	"k8s.io/kube-openapi/pkg/handler3"
	"k8s.io/kube-openapi/pkg/spec3"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

// This file describes resources in OpenAPI, as far as kubectl reads it. It leaves out
// apiextensions-apiserver's builder, whose imports take over client-go's workqueue metrics.

func groupVersionPath(a *api) string {
	if a.GVR.Group == "" {
		return "api/" + a.GVR.Version
	}
	return "apis/" + a.GVR.GroupVersion().String()
}

// serveOpenAPI takes what follows "openapi" in the path.
func serveOpenAPI(w http.ResponseWriter, r *http.Request, apis []*api, rest []string) error {
	switch at := strings.Join(rest, "/"); {
	case at == "v2" && strings.Contains(r.Header.Get("Accept"), "protobuf"):
		// kubectl looks here for the items of a List. An empty document makes it check nothing.
		w.Header().Set("Content-Type", "application/octet-stream")
		return nil
	case at == "v3":
		index := handler3.OpenAPIV3Discovery{Paths: map[string]handler3.OpenAPIV3DiscoveryGroupVersion{}}
		for _, a := range apis {
			index.Paths[groupVersionPath(a)] = handler3.OpenAPIV3DiscoveryGroupVersion{ServerRelativeURL: "/openapi/v3/" + groupVersionPath(a)}
		}
		writeJSON(w, http.StatusOK, index)
		return nil
	case !strings.HasPrefix(at, "v3/"):
		return failure(http.StatusNotFound, "the fake serves only OpenAPI v3")
	default:
		return serveGroupVersion(w, slices.DeleteFunc(apis, func(a *api) bool { return "v3/"+groupVersionPath(a) != at }))
	}
}

func serveGroupVersion(w http.ResponseWriter, apis []*api) error {
	if len(apis) == 0 {
		return errNoPage
	}
	doc := &spec3.OpenAPI{
		Version:    "3.0.0",
		Info:       &spec.Info{InfoProps: spec.InfoProps{Title: "kcp", Version: serverVersion.GitVersion}},
		Paths:      &spec3.Paths{Paths: map[string]*spec3.Path{}},
		Components: &spec3.Components{Schemas: map[string]*spec.Schema{}},
	}
	for _, a := range apis {
		model, err := a.model()
		if err != nil {
			return err
		}
		doc.Components.Schemas[a.modelName()] = model
		maps.Copy(doc.Paths.Paths, a.paths())
	}
	writeJSON(w, http.StatusOK, doc)
	return nil
}

func (a *api) modelName() string {
	group := strings.Split(cmp.Or(a.GVR.Group, "core"), ".")
	slices.Reverse(group)
	return strings.Join(append(group, a.GVR.Version, a.Kind), ".")
}

func (a *api) kindForOpenAPI() map[string]any {
	return map[string]any{"group": a.GVR.Group, "version": a.GVR.Version, "kind": a.Kind}
}

// model returns a new schema of the whole object, with its kind and metadata.
func (a *api) model() (model *spec.Schema, err error) {
	s, err := a.structure()
	switch {
	case err != nil:
	case a.native:
		model, err = schemaOfKind(a.gvk())
	case s != nil:
		model = s.DeepCopy().Unfold().ToKubeOpenAPI()
	default:
		model = new(spec.Schema).Typed("object", "")
		model.AddExtension(keepsUnknownFields, true)
	}
	if err != nil {
		return nil, err
	}
	addObjectFields(model)
	eachSchemaBelow(model, func(s *spec.Schema) {
		if embedded, _ := s.Extensions.GetBool("x-kubernetes-embedded-resource"); embedded {
			addObjectFields(s)
		}
	})
	model.AddExtension(kindExtension, []any{a.kindForOpenAPI()})
	return model, nil
}

func addObjectFields(s *spec.Schema) {
	s.SetProperty("apiVersion", *spec.StringProperty()).SetProperty("kind", *spec.StringProperty()).SetProperty("metadata", metadataSchema())
}

// eachSchemaBelow lets visit change the schemas, parents first.
func eachSchemaBelow(s *spec.Schema, visit func(*spec.Schema)) {
	descend := func(child *spec.Schema) {
		visit(child)
		eachSchemaBelow(child, visit)
	}
	for name, property := range s.Properties {
		descend(&property)
		s.Properties[name] = property
	}
	if s.Items != nil && s.Items.Schema != nil {
		descend(s.Items.Schema)
	}
	if s.AdditionalProperties != nil && s.AdditionalProperties.Schema != nil {
		descend(s.AdditionalProperties.Schema)
	}
}

func (a *api) paths() map[string]*spec3.Path {
	collection := path.Join("/", groupVersionPath(a), a.GVR.Resource)
	if !a.ClusterScoped {
		collection = path.Join("/", groupVersionPath(a), "namespaces/{namespace}", a.GVR.Resource)
	}
	paths := map[string]*spec3.Path{collection: {PathProps: spec3.PathProps{Post: a.operation("post", "application/json")}}}
	if slices.Contains(a.servedVerbs(), "get") {
		var patchTypes []string
		for _, patchType := range a.patchTypes() {
			patchTypes = append(patchTypes, string(patchType))
		}
		paths[collection+"/{name}"] = &spec3.Path{PathProps: spec3.PathProps{
			Get: a.operation("get"), Put: a.operation("put", "application/json"), Patch: a.operation("patch", patchTypes...),
		}}
	}
	return paths
}

// operation takes the media types of the request's body.
func (a *api) operation(action string, mediaTypes ...string) *spec3.Operation {
	content := func(mediaTypes ...string) map[string]*spec3.MediaType {
		all := map[string]*spec3.MediaType{}
		for _, name := range mediaTypes {
			all[name] = &spec3.MediaType{MediaTypeProps: spec3.MediaTypeProps{Schema: spec.RefSchema("#/components/schemas/" + a.modelName())}}
		}
		return all
	}
	op := &spec3.Operation{}
	op.AddExtension("x-kubernetes-action", action)
	op.AddExtension(kindExtension, a.kindForOpenAPI())
	op.Responses = &spec3.Responses{ResponsesProps: spec3.ResponsesProps{StatusCodeResponses: map[int]*spec3.Response{
		http.StatusOK: {ResponseProps: spec3.ResponseProps{Description: "OK", Content: content("application/json")}},
	}}}
	if len(mediaTypes) > 0 {
		op.RequestBody = &spec3.RequestBody{RequestBodyProps: spec3.RequestBodyProps{Content: content(mediaTypes...)}}
		for _, name := range []string{"dryRun", "fieldManager", "fieldValidation"} {
			op.Parameters = append(op.Parameters, &spec3.Parameter{ParameterProps: spec3.ParameterProps{Name: name, In: "query", Schema: spec.StringProperty()}})
		}
	}
	return op
}
