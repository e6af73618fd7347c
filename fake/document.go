package fake

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"sync"

	apisv1alpha1 "github.com/kcp-dev/sdk/apis/apis/v1alpha1"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	cachev1alpha1 "github.com/kcp-dev/sdk/apis/cache/v1alpha1"
	corev1alpha1 "github.com/kcp-dev/sdk/apis/core/v1alpha1"
	migrationv1alpha1 "github.com/kcp-dev/sdk/apis/migration/v1alpha1"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	topologyv1alpha1 "github.com/kcp-dev/sdk/apis/topology/v1alpha1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
)

const (
	clusterAnnotation = "kcp.io/cluster"
	pathAnnotation    = "kcp.io/path"
)

// scheme knows the types of Kubernetes and kcp.
var scheme = sync.OnceValue(func() *runtime.Scheme {
	s := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(clientgoscheme.AddToScheme, apiextensionsv1.AddToScheme, apisv1alpha1.AddToScheme, apisv1alpha2.AddToScheme,
		cachev1alpha1.AddToScheme, corev1alpha1.AddToScheme, migrationv1alpha1.AddToScheme, tenancyv1alpha1.AddToScheme, topologyv1alpha1.AddToScheme)
	utilruntime.Must(builder.AddToScheme(s))
	return s
})

// document is an object as decoded JSON. No Go type stands between the test and
// a reader, so a field of the wrong type arrives as the test stored it. A stored
// document is never changed: documents share everything that fork does not copy.
type document map[string]any

func parseDocument(data []byte) (document, error) {
	var content map[string]any
	if err := utiljson.Unmarshal(data, &content); err != nil {
		return nil, err
	}
	if content == nil {
		return nil, errors.New("the object is null")
	}
	return content, nil
}

// documentOf copies a typed or unstructured object.
func documentOf(obj runtime.Object) (document, error) {
	var source any = obj
	if u, ok := obj.(runtime.Unstructured); ok {
		source = u.UnstructuredContent()
	}
	copied, err := copyJSON(source)
	if err != nil {
		return nil, err
	}
	content, ok := copied.(map[string]any)
	if !ok {
		return nil, fmt.Errorf("a %T is not a JSON object", obj)
	}
	return content, nil
}

// copyJSON is runtime.DeepCopyJSONValue without the panic: what people write by
// hand, such as an int or a []string, becomes what JSON would make of it.
func copyJSON(value any) (any, error) {
	var err error
	switch v := value.(type) {
	case nil, string, bool, int64:
		return v, nil
	case map[string]any:
		copied := make(map[string]any, len(v))
		for name, field := range v {
			if copied[name], err = copyJSON(field); err != nil {
				return nil, err
			}
		}
		return copied, nil
	}
	data, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	var copied any
	err = utiljson.Unmarshal(data, &copied)
	return copied, err
}

// fork returns a copy whose top level and metadata may be assigned to.
func (d document) fork() document {
	forked := maps.Clone(d)
	metadata := make(map[string]any, len(d.metadata())+1)
	maps.Copy(metadata, d.metadata())
	forked["metadata"] = metadata
	return forked
}

func (d document) metadata() map[string]any {
	metadata, _ := d["metadata"].(map[string]any)
	return metadata
}

// meta gives the accessors of metav1.Object. They read a field of the wrong
// type as empty.
func (d document) meta() *unstructured.Unstructured { return &unstructured.Unstructured{Object: d} }

// annotate sets an annotation on a forked document and keeps the others,
// whatever their type.
func (d document) annotate(name, value string) {
	old, _ := d.metadata()["annotations"].(map[string]any)
	annotations := make(map[string]any, len(old)+1)
	maps.Copy(annotations, old)
	annotations[name] = value
	d.metadata()["annotations"] = annotations
}

func (d document) withVersion(version uint64) document {
	forked := d.fork()
	forked.metadata()["resourceVersion"] = formatVersion(version)
	return forked
}

func formatVersion(version uint64) string { return strconv.FormatUint(version, 10) }

// copyField makes a field of to the same as in from, absent if it is absent.
func copyField(to, from map[string]any, name string) {
	if value, ok := from[name]; ok {
		to[name] = value
	} else {
		delete(to, name)
	}
}

// served returns a stored document in a's version.
func (a *api) served(d document) (document, error) {
	if a.storage != nil {
		return convert(d, a.storage, a)
	}
	if version := a.GVR.GroupVersion().String(); d["apiVersion"] != version {
		d = maps.Clone(d)
		d["apiVersion"] = version
	}
	return d, nil
}

// stored returns a fork of a document in a's version, fit for the store.
func (a *api) stored(d document) (document, error) {
	if a.storage != nil {
		return convert(d, a, a.storage)
	}
	d = d.fork()
	d.meta().SetGroupVersionKind(a.gvk())
	return d, nil
}

func convert(d document, from, to *api) (document, error) {
	in, err := scheme().New(from.gvk())
	if err != nil {
		return nil, err
	}
	out, err := scheme().New(to.gvk())
	if err != nil {
		return nil, err
	}
	if err = runtime.DefaultUnstructuredConverter.FromUnstructured(d, in); err == nil {
		err = scheme().Convert(in, out, nil)
	}
	if err != nil {
		return nil, fmt.Errorf("converting %s %q to %s: %w", to.Kind, d.meta().GetName(), to.GVR.Version, err)
	}
	out.GetObjectKind().SetGroupVersionKind(to.gvk())
	converted, err := documentOf(out)
	if err != nil {
		return nil, err
	}
	return converted.fork(), nil
}
