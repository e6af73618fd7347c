package directory

import "time"

// This file has what the directory does when other replicas watch some of the shards.

// newFor is how long a shard that has joined the source may still be receiving the
// workspace for which it joined.
const newFor = time.Minute

func (ws *workspace) elsewhere() bool { return ws.home != nil && ws.home.shard.Elsewhere() }

// mayBeArriving reports whether a workspace that is new on a shard may have left one
// that is not watched. late says that the shard's first snapshot lacked it.
func (d *Directory) mayBeArriving(s *shard, late bool) bool {
	return len(d.source.Remote) > 0 && (late || time.Since(s.Joined) < newFor)
}

// shardReleased is for a shard that has left the share. That says nothing about the
// workspace, which stays where it was.
func (d *Directory) shardReleased(ws *workspace, s *shard) {
	p := ws.presenceOn(s.Shard)
	p.informers, p.bindings = 0, nil
	if p == ws.home {
		ws.gone, ws.unsettled, ws.recheck = 0, false, false
		if next := ws.likeliest(); next != nil {
			ws.home, ws.unsettled = next, ws.canAsk(next)
		}
	}
	ws.noteNews(d.Now())
	d.update(ws)
}

// Doubt has the shards asked about a workspace, and counts it as moving until one
// answers. It is for when another replica has found it on a shard of its own.
func (d *Directory) Doubt(cluster string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if ws := d.find(cluster); ws != nil && ws.home != nil && !ws.elsewhere() && ws.canAsk(ws.home) {
		ws.unsettled = true
		ws.noteNews(d.Now())
		d.update(ws)
	}
}
