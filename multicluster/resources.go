package multicluster

import (
	"slices"
	"sync"

	"github.com/kcp-dev/logicalcluster/v3"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/shardwatch/shardwatch/informer"
)

// everywhere stands for all workspaces where one's name is expected.
const everywhere logicalcluster.Name = "*"

// resources has the informers and field indexes that all workspaces share.
type resources struct {
	factory *informer.Factory
	options []informer.Option
	// declared has the options of each type of WithDeclaredType. It is fixed by New.
	declared map[form][]informer.Option
	// onStart hears of each new informer. It may be nil.
	onStart func(*informer.Informer[client.Object]) error

	mu        sync.RWMutex
	informers map[form]*resource
	fields    map[formField]client.IndexerFunc
}

type formField struct {
	form
	field string
}

// resource is the informer of one form.
type resource struct {
	informer   *informer.Informer[client.Object]
	namespaced bool
	indexed    sync.Map // the fields whose index is built
}

func newResources(factory *informer.Factory, options []informer.Option) *resources {
	return &resources{factory: factory, options: options, declared: map[form][]informer.Option{}, informers: map[form]*resource{}, fields: map[formField]client.IndexerFunc{}}
}

// running returns nil if nothing has asked for the form yet.
func (s *resources) running(f form) *resource {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.informers[f]
}

func (s *resources) start(f form, mapping *meta.RESTMapping) (*resource, error) {
	var opts []informer.Option
	if f.goType == metadataType {
		// The server calls these PartialObjectMetadata. Handlers expect the real kind.
		opts = append(opts, informer.WithTransform(func(obj client.Object) (client.Object, error) {
			obj.GetObjectKind().SetGroupVersionKind(f.gvk)
			return obj, nil
		}))
	}
	opts = slices.Concat(opts, s.options, s.declared[f], []informer.Option{informer.WithType(f.example()), informer.WithKind(f.gvk.Kind)})

	s.mu.Lock()
	defer s.mu.Unlock()
	if r := s.informers[f]; r != nil {
		return r, nil
	}
	i, err := informer.For[client.Object](s.factory, mapping.Resource, opts...)
	if err == nil && s.onStart != nil {
		err = s.onStart(i)
	}
	if err != nil {
		return nil, err
	}
	r := &resource{informer: i, namespaced: mapping.Scope.Name() == meta.RESTScopeNameNamespace}
	s.informers[f] = r
	return r, nil
}

func (s *resources) addField(f form, field string, extract client.IndexerFunc) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if key := (formField{f, field}); s.fields[key] == nil {
		s.fields[key] = extract
	}
}

// field returns nil if the field was never indexed.
func (s *resources) field(f form, field string) client.IndexerFunc {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.fields[formField{f, field}]
}

// index returns the name of a field's index, which it builds on first use. Each
// value is filed twice: under its workspace, so that a lookup there costs nothing
// for matches elsewhere, and under everywhere.
func (r *resource) index(field string, extract client.IndexerFunc) (string, error) {
	name := "field:" + field
	if _, built := r.indexed.Load(field); built {
		return name, nil
	}
	err := r.informer.AddIndex(name, func(obj client.Object) []string {
		var keys []string
		cluster := logicalcluster.From(obj)
		for _, value := range extract(obj) {
			keys = append(keys, indexKey(cluster, value), indexKey(everywhere, value))
		}
		return keys
	})
	if err != nil {
		return "", err
	}
	r.indexed.Store(field, true)
	return name, nil
}

func indexKey(cluster logicalcluster.Name, value string) string {
	return cluster.String() + "|" + value
}
