package multicluster

import (
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	mcreconcile "sigs.k8s.io/multicluster-runtime/pkg/reconcile"
)

// handouts finds a controller that has a Guard but a queue of another kind. A reconcile does not say
// which queue it came from. But if a request has more reconciles than our queues have handed
// out, one of them came from elsewhere.
type handouts struct {
	mu sync.Mutex
	// open has a request for as long as any queue has handed it out.
	open map[mcreconcile.Request]*handout
}

type handout struct {
	begun, done int
	reconciles  sets.Set[types.UID]
}

func (h *handouts) begin(req mcreconcile.Request) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.open[req] == nil {
		h.open[req] = &handout{reconciles: sets.New[types.UID]()}
	}
	h.open[req].begun++
}

func (h *handouts) end(req mcreconcile.Request) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if out := h.open[req]; out != nil {
		out.done++
		if out.done == out.begun {
			delete(h.open, req)
		}
	}
}

// admit notes a reconcile, and reports whether the queues account for all those of its request.
func (h *handouts) admit(req mcreconcile.Request, reconcile types.UID) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	out := h.open[req]
	return out != nil && out.reconciles.Insert(reconcile).Len() <= out.begun
}
