package forward

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	"go.uber.org/zap"

	"github.com/sluice-bridge/sluice/forward/cache"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/internal/text"
)

// State is how the forwarder stands.
type State struct {
	// Connected is true from the first time that the mesh was reached.
	Connected bool
	// MeshProblem and DiskProblem say what is wrong and what to do, or are empty.
	MeshProblem, DiskProblem string
	// Enforced holds the digests of the access control that the routers in use have been shown to have, and "" for one that has not.
	Enforced []string
	Cache    cache.State
	Warnings map[string][]string // by row id
}

// State returns a copy of how the forwarder stands.
func (f *Forwarder) State() State {
	f.checkDisk()
	state := State{Enforced: f.guard.digests(), Cache: f.options.Cache.State(), Warnings: f.options.Book.Warnings()}
	h := f.health
	h.mutex.Lock()
	defer h.mutex.Unlock()
	state.Connected, state.MeshProblem, state.DiskProblem = h.connected, h.meshProblem(), h.disk
	return state
}

// Spool returns how much waits on disk.
func (f *Forwarder) Spool() report.Spool {
	depth := f.options.Spool.Depth()
	depth.Parked = int64(f.intake.ParkedBytes())
	for _, intake := range f.options.Outbound {
		depth.Parked += int64(intake.ParkedBytes())
	}
	return depth
}

// checkDisk reports a change in how the spool and the cache's file are doing.
func (f *Forwarder) checkDisk() {
	problem, damage := f.intake.Problem()
	if problem != nil {
		problem = fmt.Errorf("%w; until then nothing unconfirmed is acknowledged, and the broker keeps what it can", problem)
	}
	for _, intake := range f.options.Outbound {
		full, damaged := intake.Problem()
		problem, damage = cmp.Or(problem, full), cmp.Or(damage, damaged)
	}
	f.health.setDisk(text.OfError(cmp.Or(problem, damage, f.options.Cache.Err())))
}

// health collects the problems of the sinks and the disk, and logs each change once.
type health struct {
	log     *zap.Logger
	changed func()

	mutex     sync.Mutex
	sinks     []sinkHealth
	required  []*sink // the mesh counts as reached once these have been up together
	connected bool
	disk      string
}

type sinkHealth struct {
	sink    *sink
	problem string
}

func newHealth(log *zap.Logger, changed func()) *health { return &health{log: log, changed: changed} }

func (h *health) require(sinks ...*sink) { h.required = sinks }

func (h *health) meshProblem() string {
	for _, s := range h.sinks {
		if s.problem != "" {
			return s.problem
		}
	}
	if !h.connected {
		return "connecting"
	}
	return ""
}

// of says what is wrong with a sink, if anything.
func (h *health) of(s *sink) string {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if at := slices.IndexFunc(h.sinks, func(known sinkHealth) bool { return known.sink == s }); at >= 0 {
		return h.sinks[at].problem
	}
	return ""
}

// set records that a sink is well, or why not.
func (h *health) set(s *sink, problem error) {
	h.mutex.Lock()
	before, wasConnected := h.meshProblem(), h.connected
	at := slices.IndexFunc(h.sinks, func(known sinkHealth) bool { return known.sink == s })
	if at < 0 {
		at, h.sinks = len(h.sinks), append(h.sinks, sinkHealth{sink: s})
	}
	h.sinks[at].problem = text.OfError(problem)
	h.connected = h.connected || !slices.ContainsFunc(h.required, func(s *sink) bool { return !slices.Contains(h.sinks, sinkHealth{sink: s}) })
	after, connected := h.meshProblem(), h.connected
	h.mutex.Unlock()
	switch {
	case before == after || after == "connecting":
	case after == "":
		h.log.Info("connected to the mesh")
	default:
		h.log.Warn("the mesh is away", zap.String("cause", after))
	}
	if before != after || connected != wasConnected {
		h.changed()
	}
}

func (h *health) setDisk(problem string) {
	h.mutex.Lock()
	before := h.disk
	h.disk = problem
	h.mutex.Unlock()
	switch problem {
	case before:
		return
	case "":
		h.log.Info("the disk is well again")
	default:
		h.log.Error("the disk has a problem", zap.String("cause", problem))
	}
	h.changed()
}
