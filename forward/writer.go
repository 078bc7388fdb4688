package forward

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-bridge/sluice/delivery"
	"github.com/sluice-bridge/sluice/forward/cache"
	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/forward/render"
	"github.com/sluice-bridge/sluice/forward/ros2"
	"github.com/sluice-bridge/sluice/internal/budget"
	"github.com/sluice-bridge/sluice/internal/fifo"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/nudge"
	"github.com/sluice-bridge/sluice/policy/route"
)

const (
	// Samples are put once they hold chunkBytes, so rendering takes that much memory and one sample more.
	chunkBytes = 256 << 10
	// sampleOverhead is about what Zenoh adds to a sample's bytes.
	sampleOverhead = 16
)

type writerOptions struct {
	graph    *ros2.Graph
	keyScope string
	cache    *cache.Cache
	memory   *budget.Budget
}

// A writer renders shipments and puts them on one link, in order. It implements delivery.Link.
//
// A put can block for minutes, so the writer has a goroutine for it. But while the link surely has room,
// whoever flushes does the work itself. At everyday rates that saves the wake-up of a thread.
type writer struct {
	writerOptions
	link   mesh.Link
	pauses *pauseCounter
	paused uint64 // the pauses before it was made

	mutex     sync.Mutex
	jobs      fifo.Queue[job]
	marked    uint64
	added     atomic.Bool   // there are jobs that no flush has seen
	confirmed uint64        // belongs to the queue
	awaited   atomic.Uint64 // the marker that would end a stall
	wake      nudge.Chan

	// working guards the rest.
	working  sync.Mutex
	mayBlock bool
	current  job
	next     int // the item of the current shipment to render next
	renderer render.Renderer
	samples  mesh.Samples
	size     int // of the samples, with their payloads
	charged  int // to the budget
	// unconfirmed is at least what was put and may not have reached the router, and sinceMarker its part after the marker lastMarker.
	unconfirmed, sinceMarker mesh.Load
	lastMarker               uint64
}

// A job is a shipment or, without one, a marker.
type job struct {
	shipment *delivery.Shipment
	marker   uint64
	prompt   bool
}

func newWriter(link mesh.Link, options writerOptions, pauses *pauseCounter) *writer {
	w := &writer{writerOptions: options, link: link, pauses: pauses, paused: pauses.count(), wake: nudge.New()}
	w.renderer = render.Renderer{Graph: options.graph, KeyScope: options.keyScope, Sequence: (*ros2.Publisher).NextSequence, Output: w.noteOutput}
	return w
}

// doubt says why the link is of no more use, or is nil.
func (w *writer) doubt() error {
	if w.pauses.count() != w.paused {
		return errPaused
	}
	return w.link.Doubt()
}

// Put implements delivery.Link.
func (w *writer) Put(shipment *delivery.Shipment) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.jobs.Push(job{shipment: shipment})
	w.added.Store(true)
}

// Mark implements delivery.Link.
func (w *writer) Mark(prompt bool) uint64 {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.marked++
	w.jobs.Push(job{marker: w.marked, prompt: prompt})
	w.added.Store(true)
	return w.marked
}

// markIfNoneSince sends a marker unless there has been one after a number, and returns the last.
func (w *writer) markIfNoneSince(number uint64) uint64 {
	w.mutex.Lock()
	last := w.marked
	w.mutex.Unlock()
	if last == number {
		last = w.Mark(false)
		w.flush()
	}
	return last
}

// Confirmed implements delivery.Link. What is put after a pause may have had no subscriber, so it does not count.
func (w *writer) Confirmed() uint64 {
	if echoed := w.link.Echoed(); echoed > w.confirmed && w.pauses.count() == w.paused {
		w.confirmed = echoed
	}
	return w.confirmed
}

// Stalled implements delivery.Link.
func (w *writer) Stalled() bool { return w.awaited.Load() > w.confirmed }

// flush does the jobs that cannot block, and leaves the rest to run.
func (w *writer) flush() {
	if !w.added.Swap(false) {
		return
	}
	done := false
	if w.working.TryLock() {
		done = w.work(false)
		w.working.Unlock()
	}
	if !done {
		w.wake.Send()
	}
}

// run does the jobs that may block, until the link is lost.
func (w *writer) run() {
	for lost := false; !lost; {
		select {
		case <-w.wake:
		case <-w.link.Lost():
			lost = true
		}
		w.working.Lock()
		w.work(true)
		if lost {
			w.samples = mesh.Samples{}
			w.account()
		}
		w.working.Unlock()
	}
}

// work reports whether it has done every job.
func (w *writer) work(mayBlock bool) bool {
	w.mayBlock = mayBlock
	for yielded := time.Now(); w.link.Doubt() == nil; {
		s := w.current.shipment
		switch {
		case w.current == job{}:
			if !w.take() {
				return true
			}
		case !mayBlock && !w.fits(s):
			return false
		case len(w.samples.List) > 0:
			w.put()
		case s == nil:
			w.link.Mark(w.current.marker, w.current.prompt)
			w.unconfirmed.Flushes++
			w.lastMarker, w.sinceMarker, w.current = w.current.marker, mesh.Load{}, job{}
		case w.next < len(s.Items):
			w.render(s)
		default:
			w.current = job{}
			w.samples.Reset(nil)
			w.account()
			// The scheduler takes the processor from each call of a goroutine that has not yielded for 10 ms, and polls hard for that.
			if mayBlock && time.Since(yielded) > 7*time.Millisecond {
				runtime.Gosched()
				yielded = time.Now()
			}
		}
	}
	return true
}

func (w *writer) take() bool {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if w.jobs.Len() > 0 {
		w.current, w.next = w.jobs.Pop(), 0
	}
	return w.current != job{}
}

// fits reports whether the link takes the next part of a job without blocking.
func (w *writer) fits(s *delivery.Shipment) bool {
	if w.link.Echoed() >= w.lastMarker {
		w.unconfirmed = w.sinceMarker
	}
	size := w.size
	if s != nil && w.next == 0 {
		size = len(s.Data)
	}
	return w.link.Takes(w.unconfirmed, size)
}

// render adds the samples of a shipment's next items, up to a chunk.
func (w *writer) render(s *delivery.Shipment) {
	w.samples.Reset(s.Data)
	var m message.Message
	for now := time.Now(); w.next < len(s.Items) && len(w.samples.Data) < chunkBytes; w.next++ {
		item := &s.Items[w.next]
		if !s.Open(item, now, &m) {
			continue
		}
		record := s.Record(item)
		in := render.Input{Message: &m, Route: item.Row.Route, Arrived: record.Arrived(), PayloadEnd: item.Start + uint32(m.RecordSize())}
		caching := in.Route.Cache != route.CacheNone
		if caching {
			in.Stamp = w.cache.Stamp(in.Route.Origin, m.Topic, in.Arrived, s.Replay)
		}
		item.Fate, item.Why = w.renderer.Render(&w.samples, in)
		if caching { // before the put, so that history is never behind what a live subscriber has
			w.cache.Sent(in, w.renderer.Labels)
		}
		w.size += len(m.Payload)
	}
	w.size += len(w.samples.Data) + len(w.samples.List)*sampleOverhead
	if len(w.samples.List) == 0 {
		w.size = 0
	}
}

// noteOutput records an output's outcome. A large message may have many outputs, so their samples are not left to pile up.
func (w *writer) noteOutput(position int, fate message.Fate, why error) {
	s := w.current.shipment
	s.Outputs = append(s.Outputs, delivery.OutputResult{Item: uint32(w.next), Output: uint8(position), Fate: fate, Why: why})
	if w.mayBlock && len(w.samples.Data) >= 2*chunkBytes {
		w.size += len(w.samples.Data)
		w.put()
	}
}

func (w *writer) put() {
	w.account()
	w.mutex.Lock()
	more := w.jobs.Len() > 0 && (w.mayBlock || w.jobs.Items()[0].shipment == nil)
	w.mutex.Unlock()
	w.link.Put(&w.samples, more)
	load := mesh.Load{Bytes: w.size}
	if !more {
		load.Flushes = 1
	}
	w.unconfirmed.Add(load)
	w.sinceMarker.Add(load)
	w.size = 0
	w.samples.Reset(w.samples.Borrowed)
}

// account charges the budget for the samples' buffer, and gives up one that a large message has grown once that is done.
func (w *writer) account() {
	if w.current.shipment == nil && cap(w.samples.Data) > 4*chunkBytes {
		w.samples.Data = nil
	}
	if grown := cap(w.samples.Data) - w.charged; grown != 0 {
		w.charged += grown
		w.memory.Add(grown)
	}
}
