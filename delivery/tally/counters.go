// Package tally keeps what becomes of messages, in either direction: each row's counters, the recent drops,
// each topic's last outcome, and traces.
package tally

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/report"
)

type fateCounts [message.Fates]atomic.Uint64

// Counters counts one row's messages. A message stays with the row that it came in under.
type Counters struct {
	ID string

	received, bytes    atomic.Uint64
	last               atomic.Int64
	forwarded, surplus atomic.Uint64
	dropped            atomic.Pointer[fateCounts] // nil until the first, which most rows never have
	outputs            atomic.Pointer[[]*Output]
	calls              atomic.Pointer[callCounts]

	// The book's mutex guards these.
	pattern, direction string
	current            bool
}

// Receive counts messages that came at a time in Unix nanoseconds, or zero if they come from the disk.
func (c *Counters) Receive(messages, bytes uint64, arrived int64) {
	c.received.Add(messages)
	c.bytes.Add(bytes)
	if arrived > c.last.Load() {
		c.last.Store(arrived)
	}
}

// Forward counts messages that were confirmed. With none, c may be nil.
func (c *Counters) Forward(messages uint64) {
	if messages > 0 {
		c.forwarded.Add(messages)
	}
}

// Surplus counts a further copy of a message.
func (c *Counters) Surplus() { c.surplus.Add(1) }

func (c *Counters) drop(fate message.Fate) {
	if c.dropped.Load() == nil {
		c.dropped.CompareAndSwap(nil, new(fateCounts))
	}
	c.dropped.Load()[fate].Add(1)
}

// Output counts what one output of a row makes of its messages.
type Output struct {
	kind  string
	fates fateCounts
}

// Count adds one outcome.
func (o *Output) Count(fate message.Fate) { o.fates[fate].Add(1) }

// SetOutputs returns counters for outputs of some types. Those whose place and type are unchanged keep theirs.
func (c *Counters) SetOutputs(types []string) []*Output {
	var kept, old []*Output
	if previous := c.outputs.Load(); previous != nil {
		old = *previous
	}
	for i, kind := range types {
		if i < len(old) && old[i].kind == kind {
			kept = append(kept, old[i])
		} else {
			kept = append(kept, &Output{kind: kind})
		}
	}
	if len(old)+len(kept) > 0 {
		c.outputs.Store(&kept)
	}
	return kept
}

// Book is all that a node has tallied. It is safe for concurrent use.
type Book struct {
	mutex     sync.Mutex
	byID      map[string]*Counters
	latest    atomic.Pointer[[]report.Account]
	drops     dropLog
	staleness atomic.Pointer[map[string]Staleness]

	recording           sync.Mutex
	outcomes, collected *outcomeTable // nil unless they are kept
	thinnedAt           int64         // belongs to the goroutine that collects
	frontiers           []*Frontier
	traces              []*Trace
	tracing             atomic.Bool
}

// NewBook returns an empty book.
func NewBook() *Book { return &Book{byID: map[string]*Counters{}} }

// Has reports whether a row has counters.
func (b *Book) Has(id string) bool {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return b.byID[id] != nil
}

// Find returns the counters of a row, which need not exist any more.
func (b *Book) Find(id string) *Counters {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return b.find(id)
}

func (b *Book) find(id string) *Counters {
	if b.byID[id] == nil {
		b.byID[id] = &Counters{ID: id}
	}
	return b.byID[id]
}

// Open returns the counters of a row that is in force.
func (b *Book) Open(id, pattern, direction string) *Counters {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	c := b.find(id)
	c.pattern, c.direction, c.current = pattern, direction, true
	return c
}

// Prune drops the counters that have not been opened since the last call, unless they have messages queued.
func (b *Book) Prune() {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	maps.DeleteFunc(b.byID, func(_ string, c *Counters) bool {
		current := c.current
		c.current = false
		return !current && c.report().Queued == 0
	})
}

// Accounts returns the counters of the rows that have had a message or watch a topic, by id. The caller must not change them.
func (b *Book) Accounts() []report.Account {
	b.mutex.Lock()
	staleness := b.stalenessByRow()
	type entry struct {
		*Counters
		pattern, direction string
	}
	entries := make([]entry, 0, len(b.byID))
	for id, c := range b.byID {
		if c.received.Load()+c.surplus.Load() > 0 || staleness[id].Watched > 0 {
			entries = append(entries, entry{c, c.pattern, c.direction})
		}
	}
	b.mutex.Unlock() // a row's first message waits for it
	slices.SortFunc(entries, func(a, b entry) int { return strings.Compare(a.ID, b.ID) })
	all := make([]report.Account, len(entries))
	for i, e := range entries {
		all[i] = e.report()
		all[i].Pattern, all[i].Direction = e.pattern, e.direction
		all[i].Watched, all[i].Stale = staleness[e.ID].Watched, staleness[e.ID].Stale
	}
	b.latest.Store(&all)
	return all
}

// RecentAccounts is Accounts, but if there are many it shares the result of the last call of that.
func (b *Book) RecentAccounts() []report.Account {
	if latest := b.latest.Load(); latest != nil && len(*latest) >= report.ManyAccounts {
		return *latest
	}
	return b.Accounts()
}

func (c *Counters) report() report.Account {
	dropped, drops := c.dropped.Load().drops()
	r := report.Account{
		PolicyID: c.ID, Dropped: dropped, Calls: c.calls.Load().report(),
		Forwarded: c.forwarded.Load(), Surplus: c.surplus.Load(), Bytes: c.bytes.Load(),
	}
	r.Received = c.received.Load() // read last, so that it covers all that has left
	r.Queued = r.Received - min(r.Received, r.Forwarded+drops)
	if last := c.last.Load(); last != 0 {
		r.LastMessage = time.Unix(0, last).UTC()
	}
	if outputs := c.outputs.Load(); outputs != nil {
		for _, output := range *outputs {
			dropped, _ := output.fates.drops()
			r.Outputs = append(r.Outputs, report.Output{Type: output.kind, Published: output.fates[message.Forwarded].Load(), Dropped: dropped})
		}
	}
	return r
}

// noDrops is shared by the many accounts that have none.
var noDrops = map[string]uint64{}

func (f *fateCounts) drops() (byReason map[string]uint64, total uint64) {
	byReason = noDrops
	for fate := message.NoPolicy; f != nil && fate < message.Fates; fate++ {
		if count := f[fate].Load(); count > 0 {
			if total == 0 {
				byReason = map[string]uint64{}
			}
			byReason[fate.String()], total = count, total+count
		}
	}
	return byReason, total
}
