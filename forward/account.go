package forward

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-bridge/sluice/forward/ros2"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/report"
)

type fateCounts [message.Fates]atomic.Uint64

// account counts one row's messages. A message stays with the account that it came in under.
type account struct {
	received, bytes atomic.Uint64
	last            atomic.Int64
	fates           fateCounts
	id              string

	// The registry's mutex guards these. So does the applying of routes, which is all that writes them.
	pattern string
	current bool
	outputs atomic.Pointer[[]*outputAccount]
}

type outputAccount struct {
	kind  string
	fates fateCounts
}

// setOutputs keeps the counters of the outputs whose place and type are unchanged.
func (a *account) setOutputs(outputs []*ros2.Output) []*outputAccount {
	var kept, old []*outputAccount
	if previous := a.outputs.Load(); previous != nil {
		old = *previous
	}
	for i, output := range outputs {
		if i < len(old) && old[i].kind == output.Type() {
			kept = append(kept, old[i])
		} else {
			kept = append(kept, &outputAccount{kind: output.Type()})
		}
	}
	if len(old)+len(kept) > 0 {
		a.outputs.Store(&kept)
	}
	return kept
}

// accounts is every row's account, and the last drops.
type accounts struct {
	mutex sync.Mutex
	byID  map[string]*account
	dropLog
}

func newAccounts() *accounts { return &accounts{byID: map[string]*account{}} }

func (as *accounts) find(id string) *account {
	as.mutex.Lock()
	defer as.mutex.Unlock()
	if as.byID[id] == nil {
		as.byID[id] = &account{id: id}
	}
	return as.byID[id]
}

// open returns the account of a row that is in the routes.
func (as *accounts) open(id, pattern string) *account {
	a := as.find(id)
	as.mutex.Lock()
	defer as.mutex.Unlock()
	a.pattern, a.current = pattern, true
	return a
}

// prune drops the accounts that have not been opened since the last call, unless they have messages queued.
func (as *accounts) prune() {
	as.mutex.Lock()
	defer as.mutex.Unlock()
	maps.DeleteFunc(as.byID, func(_ string, a *account) bool {
		current := a.current
		a.current = false
		return !current && a.report().Queued == 0
	})
}

// intake counts a batch's messages with one update for each run on the same account.
type intake struct {
	arrived         int64
	account         *account
	messages, bytes uint64
}

func (in *intake) add(a *account, size uint32) {
	if a != in.account {
		in.flush()
		in.account = a
	}
	in.messages++
	in.bytes += uint64(size)
}

func (in *intake) flush() {
	if a := in.account; in.messages > 0 {
		a.received.Add(in.messages)
		a.bytes.Add(in.bytes)
		if a.last.Load() != in.arrived {
			a.last.Store(in.arrived)
		}
		in.messages, in.bytes = 0, 0
	}
}

func (as *accounts) forwarded(items []item) {
	for len(items) > 0 {
		a, run := items[0].route.account, 1
		for run < len(items) && items[run].route.account == a {
			run++
		}
		a.fates[message.Forwarded].Add(uint64(run))
		items = items[run:]
	}
}

func (as *accounts) drop(a *account, topic []byte, fate message.Fate, why error) {
	a.fates[fate].Add(1)
	as.note(a, topic, fate, why)
}

func (as *accounts) report() (all []report.Account) {
	as.mutex.Lock()
	defer as.mutex.Unlock()
	for _, a := range as.byID {
		if a.received.Load()+a.fates[message.Surplus].Load() > 0 {
			all = append(all, a.report())
		}
	}
	slices.SortFunc(all, func(a, b report.Account) int { return strings.Compare(a.PolicyID, b.PolicyID) })
	return all
}

func (a *account) report() report.Account {
	dropped, drops := a.fates.drops()
	r := report.Account{
		PolicyID: a.id, Pattern: a.pattern, Dropped: dropped,
		Forwarded: a.fates[message.Forwarded].Load(), Surplus: a.fates[message.Surplus].Load(), Bytes: a.bytes.Load(),
	}
	// Read last, so that it covers all that has left.
	r.Received = max(a.received.Load(), r.Forwarded+drops)
	r.Queued = r.Received - r.Forwarded - drops
	if last := a.last.Load(); last != 0 {
		r.LastMessage = time.Unix(0, last).UTC()
	}
	if outputs := a.outputs.Load(); outputs != nil {
		for _, output := range *outputs {
			dropped, _ := output.fates.drops()
			r.Outputs = append(r.Outputs, report.Output{Type: output.kind, Published: output.fates[message.Forwarded].Load(), Dropped: dropped})
		}
	}
	return r
}

func (f *fateCounts) drops() (byReason map[string]uint64, total uint64) {
	byReason = map[string]uint64{}
	for fate := message.NoPolicy; fate < message.Fates; fate++ {
		if count := f[fate].Load(); count > 0 {
			byReason[fate.String()], total = count, total+count
		}
	}
	return byReason, total
}
