package replicas

import (
	"cmp"
	"encoding/json"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/shardwatch/shardwatch/internal/leaf/printable"
	"github.com/shardwatch/shardwatch/internal/share"
)

// process is one run of one replica.
type process struct {
	Name string `json:"name"`
	ID   string `json:"process"`
}

func (p process) compare(other process) int {
	return cmp.Or(cmp.Compare(p.Name, other.Name), cmp.Compare(p.ID, other.ID))
}

// report is what a replica tells the others. Replicas of different releases meet during an upgrade, so the meaning of
// a field must not change.
type report struct {
	process
	// Number grows with each write. It is the time since the process began, in nanoseconds.
	Number time.Duration `json:"number"`
	standing
	share.News
}

// standing is the part of a report that is written at once when it changes.
type standing struct {
	rank
	// Takes says that the replica is to have its share of the slots.
	Takes bool `json:"takes"`
	// Slots has those in which it works, or is about to.
	Slots share.Slots `json:"slots,omitzero"`
	// Missing has the slots of replicas whose Lease was deleted or overwritten, and would not have expired yet.
	Missing share.Slots `json:"missing,omitzero"`
}

// rank is how healthy a replica is. Only the replicas with the highest rank take slots.
type rank struct {
	share.Health
	// Steady says that its requests for Leases have been quick for a while. One that keeps crashing never is.
	Steady bool `json:"steady"`
}

func (r rank) compareRank(other rank) int {
	count := func(is bool) int {
		if is {
			return 1
		}
		return 0
	}
	return cmp.Or(min(r.Controllers, 1)-min(other.Controllers, 1), r.Shards-other.Shards, r.Controllers-other.Controllers, count(r.Steady)-count(other.Steady))
}

func (r report) writeTo(l *lease, annotation string) {
	text, _ := json.Marshal(r) // It is plain data, and New has checked the name.
	metav1.SetMetaDataAnnotation(&l.ObjectMeta, annotation, string(text))
}

func readReport(l *lease, annotation string) (r report, err error) {
	err = printable.Error(json.Unmarshal([]byte(l.Annotations[annotation]), &r))
	return r, err
}

// holdersReport returns an error, which continues a sentence about the Lease, unless its holder has written a report.
func holdersReport(l *lease) (report, error) {
	r, err := readReport(l, share.ReportAnnotation)
	switch {
	case l.Annotations[share.ReportAnnotation] == "", err == nil && r.process != holderOf(l):
		return r, fmt.Errorf("is held by %q, which is not a replica of this kind", holderOf(l).Name)
	case err != nil:
		return r, fmt.Errorf("has a malformed annotation %s: %w", share.ReportAnnotation, err)
	}
	return r, nil
}

// holderOf takes nil for a Lease that does not exist. The result is zero if nobody holds it.
func holderOf(l *lease) process {
	if l == nil || ptr.Deref(l.Spec.HolderIdentity, "") == "" {
		return process{}
	}
	return process{*l.Spec.HolderIdentity, l.Annotations[share.ProcessAnnotation]}
}

// setHolder sets a Lease's holder, duration and renewal time. Each renewal calls it too.
func setHolder(l *lease, holder process, duration time.Duration) {
	if holderOf(l) != holder && holder.Name != "" {
		l.Spec.AcquireTime = new(metav1.NowMicro())
	}
	l.Spec.HolderIdentity, l.Spec.LeaseDurationSeconds = &holder.Name, new(int32(duration.Seconds()))
	l.Spec.RenewTime = new(metav1.NowMicro())
	metav1.SetMetaDataAnnotation(&l.ObjectMeta, share.ProcessAnnotation, holder.ID)
}

func durationOf(l *lease) time.Duration {
	if l == nil {
		return 0
	}
	return time.Duration(ptr.Deref(l.Spec.LeaseDurationSeconds, 0)) * time.Second
}
