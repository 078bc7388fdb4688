package forward

import (
	"cmp"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/sluice-bridge/sluice/forward/mesh"
)

// State is how the forwarder stands.
type State struct {
	// Connected is true from the first time that the mesh was reached.
	Connected bool
	// MeshProblem and DiskProblem say what is wrong and what to do, or are empty.
	MeshProblem, DiskProblem string
	CacheFull                bool
	Loads                    map[Filter]Load
	Warnings                 map[string][]string // by row id
}

type health struct {
	mutex     sync.Mutex
	up        [laneCount]bool
	down      [laneCount]string
	connected bool
	damage    string
	spool     [laneCount]atomic.Pointer[string] // read on every turn of a lane

	router    string
	reachedAt time.Time
	notBefore time.Time
}

// State returns a copy of how the forwarder stands.
func (f *Forwarder) State() State {
	state := State{Warnings: f.accounts.lasting()}
	h := &f.health
	h.mutex.Lock()
	state.Connected, state.MeshProblem = h.connected, h.meshProblem()
	for id := range h.spool {
		state.DiskProblem = cmp.Or(state.DiskProblem, *cmp.Or(h.spool[id].Load(), new(string)))
	}
	state.DiskProblem = cmp.Or(state.DiskProblem, h.damage)
	h.mutex.Unlock()

	f.cache.mutex.RLock()
	defer f.cache.mutex.RUnlock()
	state.Loads, state.CacheFull = maps.Clone(f.cache.loaded), time.Since(f.cache.fullAt) < warningLife
	return state
}

func (h *health) meshProblem() string {
	if problem := cmp.Or(h.down[:]...); problem != "" || h.connected {
		return problem
	}
	return "connecting"
}

func (f *Forwarder) changeMesh(change func(*health)) {
	h := &f.health
	h.mutex.Lock()
	before := h.meshProblem()
	change(h)
	h.connected = h.connected || h.up[bestEffort] && h.up[confirmed]
	after := h.meshProblem()
	h.mutex.Unlock()
	switch {
	case before == after || after == "connecting":
	case after == "":
		f.Log.Info("connected to the mesh")
	default:
		f.Log.Warn("the mesh is away", zap.String("cause", after))
	}
	f.Changed()
}

func (f *Forwarder) linkUp(id laneID, link mesh.Link) {
	if id == presenceLane {
		f.presence.link.Store(&link)
		f.presence.stirred.Send()
	}
	f.changeMesh(func(h *health) { h.up[id], h.down[id] = true, "" })
}

func (f *Forwarder) linkDown(id laneID, cause error) {
	f.changeMesh(func(h *health) { h.up[id], h.down[id] = false, cause.Error() })
}

// subscribersBack returns when the subscribers of a router that was just reached can
// be expected. They have had to reconnect if it restarted, and may have if it was out of reach
// for the try that began at failedAt.
func (f *Forwarder) subscribersBack(router string, failedAt time.Time) time.Time {
	h := &f.health
	h.mutex.Lock()
	previous := h.router
	// One outage is one wait, however late another lane's next try comes.
	if h.router = router; failedAt.After(h.reachedAt) || previous != "" && previous != router {
		h.reachedAt = time.Now()
		h.notBefore = h.reachedAt.Add(f.ReplayDelay)
	}
	notBefore := h.notBefore
	h.mutex.Unlock()
	if previous != router {
		// Saved only after the wait, so that a crash in it does not skip what is left of it.
		time.AfterFunc(time.Until(notBefore), func() { f.SaveRouter(router) })
	}
	return notBefore
}

func (f *Forwarder) noteSpool(id laneID, err error) {
	slot := &f.health.spool[id]
	switch old := slot.Load(); {
	case err == nil && old == nil:
		return
	case err == nil:
		slot.Store(nil)
		f.Log.Info("the spool takes messages again")
	default:
		problem := heldBack(err).Error()
		if slot.Store(&problem); old != nil && *old == problem {
			return
		}
		f.Log.Error("the spool takes no messages", zap.String("cause", problem))
	}
	f.Changed()
}

func (f *Forwarder) noteDamage(err error) {
	f.health.mutex.Lock()
	defer f.health.mutex.Unlock()
	if f.health.damage == "" {
		f.health.damage = err.Error()
		f.Log.Error("part of the spool cannot be read, and stays where it is", zap.Error(err))
		f.Changed()
	}
}
