package bridge

import (
	"maps"
	"slices"

	"go.uber.org/zap"

	"github.com/sluice-bridge/sluice/internal/state"
)

// Memory is where a bridge keeps what must outlast the process.
type Memory interface {
	// Recall returns what was last remembered, or the zero Record.
	Recall(bridge string) (Record, error)
	Remember(bridge string, record Record) error
	Journal(bridge, clientID string) (*state.Journal, error)
}

// Folder is the Memory in a state folder.
type Folder struct{ *state.Folder }

const recordPrefix = "bridge:"

// Recall implements Memory.
func (f Folder) Recall(bridge string) (Record, error) {
	return state.Read[Record](f.Folder, recordPrefix+bridge)
}

// Remember implements Memory.
func (f Folder) Remember(bridge string, record Record) error {
	return state.Write(f.Folder, recordPrefix+bridge, record)
}

// Bridges returns the names of the bridges that have a record.
func (f Folder) Bridges() ([]string, error) { return f.Names(recordPrefix) }

// Record is what the broker holds for us. MQTT cannot list subscriptions, so without it
// one that is no longer wanted would take a share for ever. Its JSON is a stored format.
type Record struct {
	Features
	Sessions map[string]HeldSession `json:"sessions"` // by client id
	Settled  []string               `json:"settled"`
	Dropped  *uint64                `json:"dropped"` // the broker's counter, as last seen
}

// HeldSession is one lasting session.
type HeldSession struct {
	Member
	Filters []string `json:"filters"`
}

func (b *Bridge) recall() error {
	record, err := b.Memory.Recall(b.Settings.Name)
	b.features, b.monitor.dropped = record.Features, record.Dropped
	for clientID, session := range record.Sessions {
		m := b.memberWithID(clientID, session.Member)
		for _, text := range session.Filters {
			m.held[text] = true
		}
	}
	for _, text := range record.Settled {
		b.fences[text] = &fence{fenceSettled}
	}
	return err
}

// Assume adds to the record what another process may have left on the broker. Call it before Run.
func (b *Bridge) Assume(subscriptions []Subscription) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	for _, s := range subscriptions {
		if s.lasting() {
			b.member(s.Member).held[s.Text] = true
		}
	}
}

// remember writes the record if it has changed. A disk that fails must not stop
// subscribing, so the write is only tried again at the next call.
func (b *Bridge) remember() {
	b.saving.Lock()
	defer b.saving.Unlock()
	b.mutex.Lock()
	if !b.unsaved {
		b.mutex.Unlock()
		return
	}
	record := Record{
		Features: b.features, Sessions: map[string]HeldSession{},
		Settled: slices.Collect(maps.Keys(b.fencesAt(fencePassed))), Dropped: b.monitor.dropped,
	}
	for clientID, m := range b.members {
		if m.lasting() {
			record.Sessions[clientID] = HeldSession{m.Member, slices.Collect(maps.Keys(m.held))}
		}
	}
	b.unsaved = false
	b.mutex.Unlock()

	err := b.Memory.Remember(b.Settings.Name, record)
	if err != nil && !b.failing {
		b.Log.Warn("cannot record the subscriptions held", zap.Error(err))
	}
	if b.failing = err != nil; b.failing {
		b.mutex.Lock()
		b.unsaved = true
		b.mutex.Unlock()
	}
}
