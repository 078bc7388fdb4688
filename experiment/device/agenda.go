package device

import (
	"iter"
	"time"

	"github.com/google/btree"

	"github.com/sluice-bridge/sluice/internal/message"
)

const (
	// slot is the grid on which a fleet's timers are spread, so that one wake-up and one write serve many devices.
	slot = 20 * time.Millisecond
	// jobSize is about the memory of a job without its request.
	jobSize = 128
)

// A job is a rule that one device has to carry out.
type job struct {
	device  *device
	rule    *rule
	filter  string
	request message.Record // nil unless the rule answers
	at      time.Time
	serial  uint64
}

// An agenda holds jobs by their time, and then in the order in which they were added.
type agenda struct {
	jobs    *btree.BTreeG[*job]
	serial  uint64
	waiting int // bytes of the jobs with a request
}

// newAgenda holds what some devices do by themselves once they have connected.
func newAgenda(devices []*device, start time.Time) agenda {
	a := agenda{jobs: btree.NewG(16, func(a, b *job) bool { return a.at.Before(b.at) || a.at.Equal(b.at) && a.serial < b.serial })}
	for _, d := range devices {
		for _, r := range d.rules {
			if r.on == nil {
				phase := (r.every / time.Duration(d.count) * time.Duration(d.number-1)).Truncate(slot)
				a.add(job{device: d, rule: r, at: start.Add(r.delay + phase)})
			}
		}
	}
	return a
}

// add reports false if too many requests are waiting.
func (a *agenda) add(j job) bool {
	if j.request != nil && a.waiting+j.size() > maxWaiting {
		return false
	}
	a.serial, a.waiting = a.serial+1, a.waiting+j.size()
	j.serial = a.serial
	a.jobs.ReplaceOrInsert(&j)
	return true
}

func (j job) size() int {
	if j.request == nil {
		return 0
	}
	return jobSize + len(j.request)
}

// due removes and yields the jobs whose time has come. A timer's next is added, with no catching up after a pause.
func (a *agenda) due(now time.Time) iter.Seq[job] {
	return func(yield func(job) bool) {
		for first, found := a.jobs.Min(); found && !first.at.After(now); first, found = a.jobs.Min() {
			a.jobs.DeleteMin()
			a.waiting -= first.size()
			if next, every := *first, first.rule.every; every > 0 {
				next.at = first.at.Add(now.Sub(first.at).Truncate(every) + every)
				a.add(next)
			}
			if !yield(*first) {
				return
			}
		}
	}
}

func (a *agenda) untilNext() time.Duration {
	if first, found := a.jobs.Min(); found {
		return time.Until(first.at)
	}
	return time.Hour
}
