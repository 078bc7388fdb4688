package outbound

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-bridge/sluice/delivery"
	"github.com/sluice-bridge/sluice/internal/message"
)

// A callLoad counts the calls that wait in one place, and keeps them within maxCalls and maxCallBytes.
type callLoad struct{ count, bytes int }

// add reports whether there was room. A lone call may be of any size.
func (l *callLoad) add(c *call) bool {
	size := c.message.RecordSize()
	if l.count >= maxCalls || l.count > 0 && l.bytes+size > maxCallBytes {
		return false
	}
	l.count, l.bytes = l.count+1, l.bytes+size
	return true
}

func (l *callLoad) remove(c *call) { l.count, l.bytes = l.count-1, l.bytes-c.message.RecordSize() }

// calls is those that are under way.
type calls struct {
	running sync.WaitGroup

	topics atomic.Int32 // how many last has, so that a put need not take the mutex

	mutex   sync.Mutex
	load    callLoad
	last    map[callTopic]lastCall
	byRow   map[string]*rowCalls
	stopped bool
}

type callTopic struct{ bridge, topic string }

// A lastCall is the newest on its topic.
type lastCall struct {
	passed  chan struct{} // closed once it is on its way to the broker
	arrived time.Time
}

// putPatience is how long after a call a put on its topic waits for it. Any longer would let one slow device hold up the others.
const putPatience = 100 * time.Millisecond

// letPass gives a topic's calls a moment to get on their way, so that a put does not overtake them.
func (all *calls) letPass(bridge string, topic []byte) {
	if all.topics.Load() == 0 {
		return
	}
	all.mutex.Lock()
	last, found := all.last[callTopic{bridge, string(topic)}]
	all.mutex.Unlock()
	if found {
		select {
		case <-last.passed:
		case <-time.After(putPatience - time.Since(last.arrived)):
		}
	}
}

// rowCalls ends when its row does.
type rowCalls struct {
	context.Context
	cancel context.CancelCauseFunc
}

func (all *calls) keepRows(routes *delivery.Routes) {
	all.mutex.Lock()
	defer all.mutex.Unlock()
	kept := map[string]*rowCalls{}
	for _, r := range routes.Outbound() {
		if r.Fate == message.Forwarded && all.byRow[r.ID] != nil {
			kept[r.ID] = all.byRow[r.ID]
		}
	}
	for id, row := range all.byRow {
		if kept[id] == nil {
			row.cancel(errRowGone)
		}
	}
	all.byRow = kept
}

// stop gives the calls a moment to be answered.
func (all *calls) stop() {
	cancel := func() {
		all.mutex.Lock()
		defer all.mutex.Unlock()
		all.stopped = true
		for _, row := range all.byRow {
			row.cancel(errStopping)
		}
	}
	defer time.AfterFunc(time.Second, cancel).Stop()
	all.running.Wait()
}

// A turn keeps a topic's calls in order up to the broker.
type turn struct {
	after <-chan struct{} // nil if it is the first
	pass  func()
}

// admit returns a call's context and turn, and a function for its end.
func (all *calls) admit(c *call) (context.Context, turn, func(), error) {
	name := callTopic{c.row.Origin.Bridge, string(c.message.Topic)}
	all.mutex.Lock()
	defer all.mutex.Unlock()
	switch {
	case all.stopped:
		return nil, turn{}, nil, errStopping
	case !all.load.add(c):
		return nil, turn{}, nil, errTooManyCalls
	}
	if all.byRow[c.row.ID] == nil {
		ctx, cancel := context.WithCancelCause(context.Background())
		all.byRow[c.row.ID] = &rowCalls{ctx, cancel}
	}
	passed := make(chan struct{})
	mine := turn{all.last[name].passed, sync.OnceFunc(func() { close(passed) })}
	all.last[name] = lastCall{passed, c.arrived}
	all.topics.Store(int32(len(all.last)))
	return all.byRow[c.row.ID].Context, mine, func() {
		mine.pass()
		all.mutex.Lock()
		defer all.mutex.Unlock()
		all.load.remove(c)
		if all.last[name].passed == passed {
			delete(all.last, name)
			all.topics.Store(int32(len(all.last)))
		}
	}, nil
}
