package cluster

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/sluice-bridge/sluice/delivery"
	"github.com/sluice-bridge/sluice/internal/nudge"
	"github.com/sluice-bridge/sluice/node/roster"
)

// keepNotes has a note kept for each mate that may hold messages which are older than those that now come here.
func (c *Cluster) keepNotes() {
	var nodes []int
	for _, node := range slices.Sorted(maps.Keys(c.roster)) {
		entry, s := c.roster[node], c.control.peers[node]
		away := c.presence(node) != roster.Live || !s.heard
		if isMate(entry) && (entry.Behind || entry.Spooled || entry.Unsent || away && !entry.Leaving) {
			nodes = append(nodes, node)
		}
	}
	if !slices.Equal(nodes, c.noted) {
		c.noted = nodes
		c.Notes.Keep(nodes)
	}
}

// CatchUp returns what the mates have received while this node was away, or nil if it has none.
func (c *Cluster) CatchUp(ctx context.Context) *delivery.Note {
	note, _ := c.askForNotes(ctx)
	if note != nil {
		c.mutex.Lock()
		defer c.mutex.Unlock()
		note.Covered = slices.ContainsFunc(slices.Collect(maps.Values(c.brokers)), (*brokerState).displaced)
	}
	return note
}

// displaced reports whether a running mate claims a session that this node had when it was last up to date. It needs the mutex.
func (s *brokerState) displaced() bool {
	return slices.ContainsFunc(s.mates, func(mate roster.Mate) bool {
		return mate.Presence == roster.Live && slices.ContainsFunc(mate.Claims, func(claim roster.Claim) bool { return slices.Contains(s.had, claim.Member) })
	})
}

// askForNotes fails unless the node is in the mesh and every running mate has answered. It still returns what it has then.
func (c *Cluster) askForNotes(ctx context.Context) (*delivery.Note, error) {
	if !c.View().Accompanied {
		return nil, nil
	}
	waiting, cancel := context.WithTimeout(ctx, roster.ReturnTime)
	defer cancel()
	cutOff := c.await(waiting, func() bool { return c.control != nil && !c.control.unheard() })
	notes, err := callMates[delivery.Note](ctx, c, "", verbNote)
	merged := delivery.NewNote()
	for _, note := range notes {
		merged.Merge(note)
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	merged.Before = cmp.Or(c.acquired, time.Now())
	return merged, cmp.Or(cutOff, err)
}

// CatchUpCommands is CatchUp for the commands of a bridge. It waits until the mates can be asked, since a stale command is worse than a late one.
func (c *Cluster) CatchUpCommands(ctx context.Context, bridge string) *delivery.Note {
	note, err := c.askForNotes(ctx)
	for err != nil && nudge.Sleep(ctx, retryTime) {
		note, err = c.askForNotes(ctx)
	}
	if note == nil || len(note.Topics)+len(note.Repeats) == 0 {
		return nil
	}
	note.Before = cmp.Or(c.Outlets[bridge].Since(), time.Now())
	return note
}
