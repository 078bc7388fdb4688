package bridge

import (
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/sluice-bridge/sluice/internal/state"
)

// RecordStore is where a bridge keeps what must outlast the process.
type RecordStore interface {
	Load(bridge string) (Record, error)
	Save(bridge string, record Record) error
	Journal(bridge, clientID string) (*state.Journal, error)
}

// Records is the RecordStore in a state folder.
type Records struct{ *state.Folder }

const recordPrefix = "bridge:"

// Load returns what was last saved for a bridge, or the zero Record.
func (r Records) Load(bridge string) (Record, error) {
	record, err := state.Read[Record](r.Folder, recordPrefix+bridge)
	if record.Restores != r.Restores() {
		record.Settled = nil // those filters may have been removed since the backup, and then no twin is queued under them
	}
	return record, err
}

// Save returns once the record is on disk.
func (r Records) Save(bridge string, record Record) error {
	record.Restores = r.Restores()
	return state.Write(r.Folder, recordPrefix+bridge, record)
}

// Bridges returns the names of the bridges that have a record.
func (r Records) Bridges() ([]string, error) { return r.Names(recordPrefix) }

// Record is what the broker holds for us. MQTT cannot list subscriptions, so without it
// one that is no longer wanted would take a share for ever. Its JSON is a stored format.
type Record struct {
	Features
	Sessions map[string]HeldSession `json:"sessions"` // by client id
	Settled  state.List[string]     `json:"settled"`
	Dropped  *uint64                `json:"dropped"` // Mosquitto's count, where the first release kept it
	// Counts holds the broker's counts of drops as last seen, by topic or client id.
	Counts   map[string]uint64      `json:"counts,omitempty"`
	LostAt   map[LossKind]time.Time `json:"lost_at,omitempty"`
	Unshared bool                   `json:"unshared,omitempty"` // a trial has shown that the broker serves no shares
	// Claim names the broker and the client ids that the sessions were claimed for. The first release left it out.
	Claim *string `json:"claim"`
	// Foreign holds the sessions that were there before the first claim, and that no row has needed. They are left alone.
	Foreign  []string `json:"foreign,omitempty"`
	Restores int      `json:"restores,omitempty"` // the folder's, when this was saved
}

// HeldSession is one persistent session.
type HeldSession struct {
	Member
	Filters state.List[string] `json:"filters"`
	// Ungranted holds those of the filters that were asked for, and refused or not yet answered.
	Ungranted state.List[string] `json:"ungranted,omitempty"`
	Unknown   state.List[string] `json:"unknown,omitempty"` // of a common session: the filters of other nodes' rows
}

func (b *Bridge) loadRecord() error {
	record, err := b.Records.Load(b.Settings.Name)
	b.features = record.Features
	for kind, at := range record.LostAt {
		b.losses[kind] = Loss{Last: at}
	}
	b.known = record.Sessions != nil && (record.Claim == nil || *record.Claim == b.claimName())
	if b.known {
		b.foreign, b.unshared = record.Foreign, record.Unshared
		maps.Copy(b.drops.counts, record.Counts)
		if record.Dropped != nil {
			b.drops.counts[DroppedTopic] = *record.Dropped
		}
	}
	for clientID, session := range record.Sessions {
		if b.Settings.SingleConnection && clientID != b.lockID() {
			b.Log.Warn("a session from before single_connection is left at the broker, with any messages that it holds", zap.String("client_id", clientID))
			b.hadPools = true
			continue
		}
		m := b.memberWithID(clientID, session.Member)
		m.recorded, m.vouched, m.unknown = true, b.known && m.Common, session.Unknown
		for _, text := range session.Filters {
			m.held[text] = true
			if b.known {
				m.granted[text] = true
			}
		}
		for _, text := range session.Ungranted {
			delete(m.granted, text)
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
		if s.persistent() {
			b.member(s.Member).held[s.Text] = true
		}
	}
}

// saveRecord writes the record if it has changed. A disk that fails must not stop
// subscribing, so the write is only tried again at the next call.
func (b *Bridge) saveRecord() {
	b.saving.Lock()
	defer b.saving.Unlock()
	b.mutex.Lock()
	if !b.unsaved || !b.claimed {
		b.mutex.Unlock()
		return
	}
	record := Record{
		Features: b.features, Sessions: map[string]HeldSession{},
		Settled: slices.AppendSeq(make([]string, 0, len(b.fences)), b.fencesAt(fencePassed)), Counts: maps.Clone(b.drops.counts),
		Claim: new(b.claimName()), Foreign: b.foreign, LostAt: map[LossKind]time.Time{}, Unshared: b.unshared,
	}
	for kind, loss := range b.losses {
		record.LostAt[kind] = loss.Last
	}
	if b.refusal != nil {
		record.Claim = new("")
	}
	for clientID, m := range b.members {
		if m.own() || m.Common && m.vouched {
			filters := slices.AppendSeq(make([]string, 0, len(m.held)), maps.Keys(m.held))
			ungranted := slices.DeleteFunc(slices.Clone(filters), func(text string) bool { return m.granted[text] })
			record.Sessions[clientID] = HeldSession{m.Member, filters, ungranted, m.unknown}
		}
	}
	b.unsaved = false
	b.mutex.Unlock()

	err := b.Records.Save(b.Settings.Name, record)
	if err != nil && !b.failing {
		b.Log.Warn("cannot record the subscriptions held", zap.Error(err))
	}
	b.failing = err != nil
	if b.failing {
		b.mutex.Lock()
		b.unsaved = true
		b.mutex.Unlock()
	}
}
