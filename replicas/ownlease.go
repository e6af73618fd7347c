package replicas

import (
	"fmt"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/shardwatch/shardwatch/internal/leaf/trouble"
	"github.com/shardwatch/shardwatch/internal/share"
)

// ownLease is the Lease in which a sharer reports. Each process creates its own, and leaves it for
// a new one if someone overwrites it. So it never has to take one over.
type ownLease struct {
	member  *member
	limiter flowcontrol.RateLimiter
	// writing gets the result of the write in flight, and is nil if there is none. err is that of the last
	// write, and stored is the number of the last that has worked.
	writing chan *trouble.Error
	err     *trouble.Error
	stored  time.Duration

	// Only the running write may use these fields. lease is the Lease as last written, or nil if that is not known. abandoned
	// counts the Leases that someone has overwritten.
	lease         *lease
	abandoned     int
	warnOfDeletes sync.Once
}

func (o *ownLease) isIdle() bool { return o.writing == nil }

// beginWrite takes the member's report. Run its result on another goroutine, so that a slow server delays no decision.
func (o *ownLease) beginWrite() func() {
	r, told := o.member.nextReport()
	result := make(chan *trouble.Error, 1)
	o.writing = result
	return func() {
		err := o.put(r)
		if err == errChanged {
			err = o.put(r)
		}
		if err == nil {
			told()
		}
		o.limiter.Accept()
		result <- err
		o.member.host.Changed.Send()
	}
}

// collect takes the result of a write that has ended.
func (o *ownLease) collect() {
	select {
	case o.err = <-o.writing:
		o.writing = nil
		if o.err == nil {
			o.stored = o.member.number
		}
	default:
	}
}

func (o *ownLease) put(r report) (err *trouble.Error) {
	m, l := o.member, o.lease
	if l == nil {
		if l, err = o.find(); err != nil {
			return err
		}
	}
	l = l.DeepCopy()
	setHolder(l, m.self, m.client.duration)
	metav1.SetMetaDataLabel(&l.ObjectMeta, share.GroupLabel, m.group)
	r.writeTo(l, share.ReportAnnotation)
	o.lease, err = m.client.put(l)
	return err
}

// find returns the Lease, or a new one to create.
func (o *ownLease) find() (*lease, *trouble.Error) {
	m := o.member
	l, err := m.client.get(o.name())
	if err != nil {
		return nil, err
	}
	if l != nil {
		if r, err := holdersReport(l); err == nil && r.process == m.self {
			return l, nil
		}
		o.abandoned++
	}
	m.host.Gate.Extend(time.Time{}) // A replica that has started meanwhile knows nothing of this one.
	return &lease{ObjectMeta: metav1.ObjectMeta{Name: o.name()}}, nil
}

func (o *ownLease) name() string {
	return fmt.Sprintf("%s-replica-%s-%d", o.member.group, o.member.self.ID, o.abandoned)
}

// discard deletes any Lease that is no longer needed. It is safe for concurrent use.
func (o *ownLease) discard(l *lease) {
	if err := o.member.client.remove(l); err != nil && err != errChanged {
		o.warnOfDeletes.Do(func() { o.member.log.Error(err.Err, "Cannot delete a Lease that is no longer used", "lease", l.Name) })
	}
}
