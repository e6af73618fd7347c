package tenants

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kcp-dev/logicalcluster/v3"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"

	"github.com/shardwatch/shardwatch/internal/cli/target"
	"github.com/shardwatch/shardwatch/internal/net/kcpurl"
	"github.com/shardwatch/shardwatch/internal/share"
)

var leases = coordinationv1.SchemeGroupVersion.WithResource("leases")

// longestRenewalWait limits the wait for a renewal. It is enough for Leases of up to a minute.
const longestRenewalWait = 10 * time.Second

// ParseGroup reads the value of --group, which is [NAMESPACE/]NAME.
func ParseGroup(s string) (types.NamespacedName, error) {
	namespace, name, hasNamespace := strings.Cut(strings.ToLower(strings.TrimSpace(s)), "/")
	if !hasNamespace {
		namespace, name = metav1.NamespaceDefault, namespace
	}
	if len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Subdomain(name)) > 0 {
		return types.NamespacedName{}, fmt.Errorf("--group %q: give the namespace and name that replicas.New gets, as in default/widget-controller", s)
	}
	return types.NamespacedName{Namespace: namespace, Name: name}, nil
}

// GroupSpec is what the command line says about a group of replicas. Both fields are optional.
type GroupSpec struct {
	Name types.NamespacedName
	// Server has the Leases. By default they are in the workspace of --export, or else in the kubeconfig's.
	Server *rest.Config
}

// Leases returns where the group's are.
func (g GroupSpec) Leases(c *target.Connection) Leases {
	if g.Server != nil {
		return Leases{Server: g.Server}
	}
	return Leases{c.Server(), c.SliceWorkspace()}
}

// Leases is where groups of replicas keep their Leases. If Workspace is empty, the server's Host is used as it is.
type Leases struct {
	Server    *rest.Config
	Workspace logicalcluster.Path
}

// String names the workspace or the server.
func (l Leases) String() string { return cmp.Or(l.Workspace.String(), kcpurl.Redact(l.Server.Host)) }

func (l Leases) list(namespace string) target.Request {
	return target.NewRequest(l.Server, l.Workspace, leases, "").InNamespace(namespace)
}

// Groups returns those that have ever run in a namespace. The empty name means all.
func (l Leases) Groups(ctx context.Context, namespace string) (names []types.NamespacedName, _ error) {
	for page, err := range target.Pages[metav1.PartialObjectMetadata](ctx, l.list(namespace).With("labelSelector", "!"+share.GroupLabel)) {
		if err != nil {
			return nil, err
		}
		for _, lease := range page.Items {
			if metav1.HasAnnotation(lease.ObjectMeta, share.ProcessAnnotation) {
				names = append(names, types.NamespacedName{Namespace: lease.Namespace, Name: lease.Name})
			}
		}
	}
	return names, nil
}

// Suggest returns a sentence that names a group which may have been meant, after a space. It returns "" if there is none.
func (l Leases) Suggest(ctx context.Context, typed types.NamespacedName) string {
	groups, _ := l.Groups(ctx, typed.Namespace) // Without the permission there is no suggestion.
	var names []string
	for _, group := range groups {
		names = append(names, group.Name)
	}
	if nearest := target.Nearest(typed.Name, names); nearest != "" {
		return fmt.Sprintf(" The nearest group is %s/%s.", typed.Namespace, nearest)
	}
	return ""
}

// Replica is the holder of one Lease.
type Replica struct {
	Name string
	// IsLive says that it still renews its Lease. LastRenewal is by its own clock.
	IsLive      bool
	LastRenewal time.Time
	// Health is nil for a holder that does not use package replicas, such as client-go's elector.
	Health *share.Health
	slots  share.Slots
}

// Group is the replicas of one controller.
type Group struct {
	Name types.NamespacedName
	// Exists says that the group's own Lease does. It stays when the last replica has stopped.
	Exists   bool
	Replicas []Replica
}

// Live returns the names of the replicas that are running.
func (g Group) Live() (names []string) {
	for _, r := range g.Replicas {
		if r.IsLive {
			names = append(names, r.Name)
		}
	}
	return names
}

// OwnerOf returns the replica whose Lease has a workspace, or nil. A live one comes first.
func (g Group) OwnerOf(cluster logicalcluster.Name) (owner *Replica) {
	for n, r := range g.Replicas {
		if r.slots.HasCluster(cluster.String()) && (owner == nil || r.IsLive) {
			owner = &g.Replicas[n]
		}
	}
	return owner
}

// Read returns a group. It watches the Leases until each has been renewed, or for a third of their duration,
// after which the other replicas give up on a holder too. So the clocks of the machines need not agree.
func (l Leases) Read(ctx context.Context, name types.NamespacedName) (Group, error) {
	began, firstRenewals := time.Now(), map[string]time.Time{}
	for round := 0; ; round++ {
		held, exists, err := l.held(ctx, name)
		group, isSettled := Group{Name: name, Exists: exists}, true
		for _, lease := range held {
			r, duration := replicaOf(lease, lease.Name == name.Name), time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0))*time.Second
			if round == 0 {
				firstRenewals[lease.Name] = r.LastRenewal
			}
			// Only a Lease that is renewed too seldom for this wait is judged by the clock.
			isLongAndFresh := duration*2/15 >= longestRenewalWait && time.Since(r.LastRenewal) < duration/3
			r.IsLive = !r.LastRenewal.Equal(firstRenewals[lease.Name]) || isLongAndFresh
			isSettled = isSettled && (r.IsLive || time.Since(began) >= min(duration/3, longestRenewalWait))
			group.Replicas = append(group.Replicas, r)
		}
		if err != nil || isSettled {
			slices.SortFunc(group.Replicas, func(a, b Replica) int { return cmp.Compare(a.Name, b.Name) })
			return group, err
		}
		select {
		case <-time.After(500 * time.Millisecond):
		case <-ctx.Done():
		}
	}
}

// held returns the Leases that give a replica its workspaces. For a single leader, that needs only the right to get one Lease.
func (l Leases) held(ctx context.Context, name types.NamespacedName) (_ []coordinationv1.Lease, exists bool, _ error) {
	request := l.list(name.Namespace)
	request.Path += "/" + name.Name
	lock, err := target.Get[coordinationv1.Lease](ctx, request)
	switch {
	case apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err):
		return nil, false, nil
	case err != nil:
		return nil, false, err
	case ptr.Deref(lock.Spec.HolderIdentity, "") == "":
		return nil, true, nil
	case *lock.Spec.HolderIdentity != share.AllReplicas:
		return []coordinationv1.Lease{*lock}, true, nil
	}
	own, err := target.Get[coordinationv1.LeaseList](ctx, l.list(name.Namespace).With("labelSelector", share.GroupLabel+"="+name.Name))
	if err != nil {
		return nil, true, err
	}
	return slices.DeleteFunc(own.Items, func(lease coordinationv1.Lease) bool { return lease.Name == name.Name }), true, nil
}

func replicaOf(lease coordinationv1.Lease, isLeader bool) Replica {
	r := Replica{Name: ptr.Deref(lease.Spec.HolderIdentity, ""), LastRenewal: ptr.Deref(lease.Spec.RenewTime, metav1.MicroTime{}).Time}
	var report struct {
		Name string `json:"name"`
		share.Health
		Slots share.Slots `json:"slots"`
	}
	// Another kind of holder leaves the report of the last replica in place.
	if json.Unmarshal([]byte(lease.Annotations[share.ReportAnnotation]), &report) == nil && report.Name == r.Name {
		r.Health, r.slots = &report.Health, report.Slots
	}
	if isLeader {
		r.slots = share.AllSlots
	}
	return r
}
