package fake

import (
	"cmp"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"

	apisv1alpha1 "github.com/kcp-dev/sdk/apis/apis/v1alpha1"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	kcpopenapi "github.com/kcp-dev/sdk/openapi"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

// This file derives schemas from the Go types of Kubernetes and kcp. They have each field's
// name and type, and only the rules for values that are easy to break.

const (
	keepsUnknownFields = "x-kubernetes-preserve-unknown-fields"
	kindExtension      = "x-kubernetes-group-version-kind"
)

// amendments add what a Go type does not say.
var amendments = map[reflect.Type]func(*spec.Schema){
	reflect.TypeFor[metav1.OwnerReference]():       func(s *spec.Schema) { s.AddExtension("x-kubernetes-map-type", "atomic") },
	reflect.TypeFor[apisv1alpha2.ResourceSchema](): setDefault("storage", document{"crd": document{}}),
	reflect.TypeFor[apisv1alpha1.APIResourceVersion](): func(s *spec.Schema) {
		setDefault("served", true)(s)
		// kcp has this field after v0.32.
		s.SetProperty("selectableFields", *spec.ArrayProperty(new(spec.Schema).Typed("object", "").SetProperty("jsonPath", *spec.StringProperty())))
	},
	reflect.TypeFor[apisv1alpha2.PermissionClaim](): func(s *spec.Schema) {
		verbs := s.Properties["verbs"]
		s.WithRequired("resource", "verbs").SetProperty("verbs", *verbs.WithMinItems(1))
	},
	reflect.TypeFor[apisv1alpha2.AcceptablePermissionClaim](): func(s *spec.Schema) {
		state := s.Properties["state"]
		s.AddRequired("state").SetProperty("state", *state.WithEnum(apisv1alpha2.ClaimAccepted, apisv1alpha2.ClaimRejected))
	},
	reflect.TypeFor[apiextensionsv1.JSONSchemaProps](): func(s *spec.Schema) { s.AddExtension(keepsUnknownFields, true) },
}

func setDefault(name string, value any) func(*spec.Schema) {
	return func(s *spec.Schema) {
		property := s.Properties[name]
		s.SetProperty(name, *property.WithDefault(value))
	}
}

var kcpSchemas memo[schema.GroupVersionKind, string]

func schemaOfKCPType(kind schema.GroupVersionKind) (string, error) {
	return kcpSchemas.get(kind, func() (string, error) {
		s, err := schemaOfKind(kind)
		if err != nil {
			return "", err
		}
		text, err := json.Marshal(s.SetProperty("metadata", *new(spec.Schema).Typed("object", "")))
		return string(text), err
	})
}

func schemaOfKind(kind schema.GroupVersionKind) (*spec.Schema, error) {
	obj, err := scheme().New(kind)
	if err != nil {
		return nil, err
	}
	return schemaOfType(reflect.TypeOf(obj)), nil
}

func metadataSchema() spec.Schema { return *schemaOfType(reflect.TypeFor[metav1.ObjectMeta]()) }

// schemaOfType takes the structs that t is within, to end a recursion.
func schemaOfType(t reflect.Type, within ...reflect.Type) *spec.Schema {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if _, custom := reflect.New(t).Interface().(json.Marshaler); custom || slices.Contains(within, t) {
		return opaqueSchema(t)
	}
	switch t.Kind() {
	case reflect.Struct:
		return schemaOfStruct(t, append(slices.Clip(within), t))
	case reflect.Map:
		return spec.MapProperty(schemaOfType(t.Elem(), within...))
	case reflect.Slice:
		if t.Elem().Kind() == reflect.Uint8 {
			return spec.StrFmtProperty("byte")
		}
		return spec.ArrayProperty(schemaOfType(t.Elem(), within...))
	case reflect.String:
		return spec.StringProperty()
	case reflect.Bool:
		return spec.BooleanProperty()
	case reflect.Float32, reflect.Float64:
		return spec.Float64Property()
	default:
		return spec.Int64Property()
	}
}

// opaqueSchema is for a type whose fields do not show what its JSON is.
func opaqueSchema(t reflect.Type) *spec.Schema {
	s := &spec.Schema{}
	switch value := reflect.New(t).Interface().(type) {
	case interface{ OpenAPIV3OneOfTypes() []string }:
		s.AddExtension("x-kubernetes-int-or-string", true)
	case *metav1.Time, *metav1.MicroTime:
		s = spec.DateTimeProperty()
	case interface{ OpenAPISchemaType() []string }:
		s.Type = value.OpenAPISchemaType()
	}
	if len(s.Type)+len(s.Extensions) == 0 {
		s.AddExtension(keepsUnknownFields, true)
	}
	return s
}

func schemaOfStruct(t reflect.Type, within []reflect.Type) *spec.Schema {
	docs := descriptionsOf(t)
	s := new(spec.Schema).Typed("object", "").WithDescription(docs[""]).WithProperties(map[string]spec.Schema{})
	for f := range t.Fields() {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		if name == "-" || !f.IsExported() {
			continue
		}
		property := schemaOfType(f.Type, within...)
		if name == "" && f.Anonymous {
			maps.Copy(s.Properties, property.Properties)
			s.AddRequired(property.Required...)
			continue
		}
		for tag, extension := range map[string]string{"patchStrategy": "x-kubernetes-patch-strategy", "patchMergeKey": "x-kubernetes-patch-merge-key"} {
			if value := f.Tag.Get(tag); value != "" {
				property.AddExtension(extension, value)
			}
		}
		s.SetProperty(cmp.Or(name, f.Name), *property.WithDescription(docs[name]))
	}
	if amend := amendments[t]; amend != nil {
		amend(s)
	}
	return s
}

var kcpDefinitions = sync.OnceValue(func() map[string]common.OpenAPIDefinition {
	return kcpopenapi.GetOpenAPIDefinitions(func(string) spec.Ref { return spec.Ref{} })
})

// descriptionsOf has those of a struct's fields, and its own under the empty name.
func descriptionsOf(t reflect.Type) map[string]string {
	value := reflect.New(t).Interface()
	if named, ok := value.(interface{ OpenAPIModelName() string }); ok && strings.Contains(t.PkgPath(), "kcp-dev") {
		definition := kcpDefinitions()[named.OpenAPIModelName()].Schema
		docs := map[string]string{"": definition.Description}
		for name, property := range definition.Properties {
			docs[name] = property.Description
		}
		return docs
	}
	if documented, ok := value.(interface{ SwaggerDoc() map[string]string }); ok {
		return documented.SwaggerDoc()
	}
	return nil
}
