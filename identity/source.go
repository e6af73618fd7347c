package identity

import (
	"encoding/hex"
	"errors"
	"fmt"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/rest"

	"github.com/shardwatch/shardwatch/internal/net/kcpurl"
)

// A Source is a way to find a hash. Make one with [FromExport], [FromBinding],
// [FromConfigMap] or [FromHash].
type Source struct {
	err error

	// Either the hash is given,
	hash string

	// or it is read from one object.
	config    *rest.Config // nil for the resolver's
	workspace logicalcluster.Path
	path      string // below the workspace's URL
	object    string // for errors
	read      func(body []byte, key schema.GroupResource) (string, error)
}

// FromExport reads the hash from an APIExport's status. An empty workspace means the one at the end of the rest.Config's Host.
func FromExport(workspace logicalcluster.Path, name string) Source {
	return Source{
		err:       kcpurl.CheckName("APIExport name", name),
		workspace: workspace,
		path:      "/apis/apis.kcp.io/v1alpha2/apiexports/" + name,
		object:    fmt.Sprintf("APIExport %q", name),
		read: reader(func(export *apisv1alpha2.APIExport, _ schema.GroupResource) (string, error) {
			return export.Status.IdentityHash, nil
		}),
	}
}

// FromBinding reads the hash from an APIBinding's bound resources. Use it in a tenant that has no permission to read the
// export. An empty workspace means the one at the end of the rest.Config's Host.
func FromBinding(workspace logicalcluster.Path, name string) Source {
	return Source{
		err:       kcpurl.CheckName("APIBinding name", name),
		workspace: workspace,
		path:      "/apis/apis.kcp.io/v1alpha2/apibindings/" + name,
		object:    fmt.Sprintf("APIBinding %q", name),
		read: reader(func(binding *apisv1alpha2.APIBinding, key schema.GroupResource) (string, error) {
			for _, bound := range binding.Status.BoundResources {
				if bound.Group == key.Group && (key.Resource == "" || bound.Resource == key.Resource) {
					return bound.Schema.IdentityHash, nil
				}
			}
			return "", fmt.Errorf("it has not bound %s", subject(key))
		}),
	}
}

// FromConfigMap reads the hash of one of the root workspace's exports from a shard's own copy. That copy is the ConfigMap
// default/apiexport-identity-cache in system:shard. The rest.Config must point directly to a shard other than the root shard,
// which keeps no copy.
func FromConfigMap(export string) Source {
	return Source{
		err:       kcpurl.CheckName("APIExport name", export),
		workspace: logicalcluster.NewPath("system:shard"),
		path:      "/api/v1/namespaces/default/configmaps/apiexport-identity-cache",
		object:    `ConfigMap "apiexport-identity-cache"`,
		read: reader(func(cache *corev1.ConfigMap, _ schema.GroupResource) (string, error) {
			hash, found := cache.Data[export]
			if !found {
				return "", fmt.Errorf("it has no entry for %q", export)
			}
			return hash, nil
		}),
	}
}

// FromHash uses the given hash, and never asks a server. The hash must be 64 hex digits. Spaces are removed, and upper case is
// changed to lower case.
func FromHash(hash string) Source {
	hash, err := cleanHash(hash)
	return Source{hash: hash, err: err}
}

// reader makes a Source's read function from one that picks a field of a T.
func reader[T any](pick func(*T, schema.GroupResource) (string, error)) func([]byte, schema.GroupResource) (string, error) {
	return func(body []byte, key schema.GroupResource) (string, error) {
		var object T
		if err := json.Unmarshal(body, &object); err != nil {
			return "", fmt.Errorf("the response is not that object in JSON: %w", err)
		}
		hash, err := pick(&object, key)
		if err != nil {
			return "", err
		}
		if hash == "" {
			return "", errors.New("it has no identity hash yet")
		}
		return cleanHash(hash)
	}
}

// cleanHash does not repeat what it refuses: people paste the export's secret
// key, or a token, by mistake.
func cleanHash(hash string) (string, error) {
	hash = strings.ToLower(strings.Join(strings.Fields(hash), ""))
	if len(hash) != 64 {
		return "", fmt.Errorf("an identity hash is 64 hex digits, and this has %d characters", len(hash))
	}
	if _, err := hex.DecodeString(hash); err != nil {
		return "", errors.New("an identity hash is 64 hex digits, and this has other characters")
	}
	return hash, nil
}
