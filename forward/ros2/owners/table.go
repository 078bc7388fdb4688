// Package owners records which source has each ROS name, where cleaning could give several the same one.
//
// Nodes agree without a leader: each keeps the best claim that it has heard of, by a rule that
// does not depend on the order of hearing. No message waits for that, or for the disk.
// A table serves as well for other facts that nodes gather: the topics that were seen, and the marks of counters.
package owners

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-bridge/sluice/internal/nudge"
)

const (
	// MaxNames limits a table. Past it, the oldest tenth of the names that this process has not used is forgotten.
	MaxNames = 100_000
	// MaxText limits each text of a claim.
	MaxText = 1024
	// pageSize is how many claims go into one transaction or one query.
	pageSize = 500
	// maxFresh limits the claims that wait to be told. The other nodes ask for any further ones.
	maxFresh = 40 * pageSize
)

// Claim is a source's hold on a name. It is a stored format.
type Claim struct {
	Name   string `json:"name"`
	Source string `json:"source"` // the name before cleaning
	// Bridge and Topic are those of the message that made the claim. A topic over MaxText is left out.
	Bridge string `json:"bridge"`
	Topic  string `json:"topic,omitempty"`
	Term   int    `json:"term,omitempty"` // how often the name has been handed over
	Since  int64  `json:"since"`          // Unix nanoseconds
}

// beats prefers the later handover, and then the first to come.
func (c Claim) beats(other Claim) bool {
	return cmp.Or(cmp.Compare(other.Term, c.Term), cmp.Compare(c.Since, other.Since), cmp.Compare(c.Source, other.Source)) < 0
}

// Owner is a claim that a table has accepted.
type Owner struct {
	Claim
	serial uint64
	used   atomic.Bool
	ousted atomic.Bool
}

// Ousted reports whether the claim has left the table, so that its source has to ask again.
func (o *Owner) Ousted() bool { return o.ousted.Load() }

// Table is safe for concurrent use.
type Table struct {
	// OnChange, if it is set before the table is shared, is called for each new claim. It must not block.
	OnChange func()

	unsaved, untold nudge.Chan // there are new claims, for the store and for the exchange

	mutex     sync.RWMutex
	byName    map[string]*Owner
	log       []*Owner // by serial; some may be ousted
	serial    uint64
	purges    uint64   // how often names have been forgotten
	fresh     []Claim  // made here, and not yet told
	forgotten []string // names that the store has yet to delete
}

// NewTable returns a table with no names.
func NewTable() *Table {
	return &Table{unsaved: nudge.New(), untold: nudge.New(), byName: map[string]*Owner{}}
}

// Find returns a name's owner, or nil.
func (t *Table) Find(name string) *Owner {
	t.mutex.RLock()
	defer t.mutex.RUnlock()
	return t.byName[name]
}

// Ask returns the owner of the claim's name. That is the claim itself if the name is free, or if leaving still has it.
func (t *Table) Ask(claim Claim, leaving *Owner) *Owner {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	owner := t.byName[claim.Name]
	if owner == nil || owner == leaving {
		if len(claim.Topic) > MaxText {
			claim.Topic = ""
		}
		if owner != nil {
			claim.Term = owner.Term + 1
		} else if len(t.byName) >= MaxNames {
			t.forget()
		}
		claim.Since = time.Now().UnixNano()
		owner = t.accept(claim)
		t.tell(claim)
	}
	owner.used.Store(true)
	return owner
}

func (t *Table) tell(claim Claim) {
	if len(t.fresh) < maxFresh {
		t.fresh = append(t.fresh, claim)
	}
	t.untold.Send()
}

// Use reports whether a name has an owner, which then counts as used.
func (t *Table) Use(name []byte) bool {
	t.mutex.RLock()
	owner := t.byName[string(name)]
	t.mutex.RUnlock()
	if owner != nil && !owner.used.Load() {
		owner.used.Store(true)
	}
	return owner != nil
}

// Raise makes a claim under a term of the caller's choice. It holds unless there is a later one.
func (t *Table) Raise(claim Claim) {
	t.merge([]Claim{claim})
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.tell(claim)
}

// Serial changes with each new claim.
func (t *Table) Serial() uint64 {
	t.mutex.RLock()
	defer t.mutex.RUnlock()
	return t.serial
}

// Position is how far a table has been read. The zero value is its start.
type Position struct{ serial, purges uint64 }

// Read returns the claims after a position, and moves that. If names have been forgotten since, it returns all, and says so.
func (t *Table) Read(from *Position) (claims []Claim, all bool) {
	t.mutex.RLock()
	if from.purges != t.purges {
		*from = Position{purges: t.purges}
	}
	t.mutex.RUnlock()
	all = from.serial == 0
	for {
		page, next := t.page(from.serial)
		claims, from.serial = append(claims, page...), next
		if len(page) < pageSize {
			return claims, all
		}
	}
}

// merge takes in the claims of another node, or of the disk. They push no other name out of a full table.
func (t *Table) merge(claims []Claim) {
	for _, claim := range claims {
		if claim.Name == "" || max(len(claim.Name), len(claim.Source), len(claim.Bridge), len(claim.Topic)) > MaxText {
			continue
		}
		t.mutex.Lock()
		if owner := t.byName[claim.Name]; owner == nil && len(t.byName) < MaxNames || owner != nil && claim.beats(owner.Claim) {
			t.accept(claim)
		}
		t.mutex.Unlock()
	}
}

func (t *Table) accept(claim Claim) *Owner {
	if earlier := t.byName[claim.Name]; earlier != nil {
		earlier.ousted.Store(true)
	}
	if len(t.log) > 2*len(t.byName) {
		t.log = slices.DeleteFunc(t.log, (*Owner).Ousted)
	}
	t.serial++
	owner := &Owner{Claim: claim, serial: t.serial}
	t.byName[claim.Name], t.log = owner, append(t.log, owner)
	t.unsaved.Send()
	if t.OnChange != nil {
		t.OnChange()
	}
	return owner
}

func (t *Table) forget() {
	t.purges++
	for _, evenIfUsed := range []bool{false, true} {
		for _, owner := range t.log {
			if len(t.byName) > MaxNames*9/10 && !owner.Ousted() && (evenIfUsed || !owner.used.Load()) {
				owner.ousted.Store(true)
				delete(t.byName, owner.Name)
				t.forgotten = append(t.forgotten, owner.Name)
			}
		}
	}
}

// page returns the next claims that were accepted after a serial, and the serial to go on from.
func (t *Table) page(after uint64) (claims []Claim, next uint64) {
	t.mutex.RLock()
	defer t.mutex.RUnlock()
	start, _ := slices.BinarySearchFunc(t.log, after+1, func(o *Owner, serial uint64) int { return cmp.Compare(o.serial, serial) })
	for _, owner := range t.log[start:] {
		if len(claims) == pageSize {
			break
		}
		if !owner.Ousted() {
			claims = append(claims, owner.Claim)
		}
		after = owner.serial
	}
	return claims, after
}

// takeFresh returns up to a page of the claims that have yet to be told.
func (t *Table) takeFresh() (claims []Claim) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	count := min(len(t.fresh), pageSize)
	claims, t.fresh = t.fresh[:count], t.fresh[count:]
	return claims
}

// takeForgotten returns the names that have been forgotten since the last call, and not claimed again.
func (t *Table) takeForgotten() []string {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	names := slices.DeleteFunc(t.forgotten, func(name string) bool { return t.byName[name] != nil })
	t.forgotten = nil
	return names
}
