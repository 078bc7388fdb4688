package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/internal/nudge"
	"github.com/sluice-bridge/sluice/node/roster"
)

// Each node holds a liveliness token, BASE/NODE/STARTED/REVISION, and replaces it when its report changes.
// The others then ask for the report. Tokens are never lost, and go with their process, so nothing is sent on a timer.

// meetingTime is how long a node that cannot be talked to holds up the choice of holders.
const meetingTime = 15 * time.Second

// A process is one run of a node.
type process struct {
	node    int
	started int64
}

// A line is this node's presence on one link to the mesh. The cluster's mutex guards the fields from tokens on.
type line struct {
	mesh.Link
	base     string
	joined   time.Time
	stop     func() // ends the answering of calls
	withdraw func() // the token

	tokens    map[process]map[uint64]bool // the revisions that each announces
	sightings map[int]*sighting           // by node
}

// A sighting is the process of a node that is, or was, in sight on a line.
type sighting struct {
	process
	since    time.Time
	heard    bool // its report has been read
	revision uint64
	met      map[string]bool // by bridge
	vanished bool
}

func baseKey(org string) string { return fmt.Sprintf("@sluice/nodes/%016x", xxh3.HashString(org)) }

func (l *line) keyOf(p process) string { return fmt.Sprintf("%s/%d/%d", l.base, p.node, p.started) }

// join answers calls on a link and watches the tokens there.
func (c *Cluster) join(ctx context.Context, link mesh.Link) (*line, error) {
	l := &line{Link: link, base: baseKey(c.Config.OrgID), withdraw: func() {}, tokens: map[process]map[uint64]bool{}, sightings: map[int]*sighting{}}
	var err error
	l.stop, err = link.Serve(l.keyOf(c.self)+"/*", func(query mesh.Query) { c.accept(ctx, query) })
	if err != nil {
		return nil, err
	}
	if err := link.Watch(l.base+"/*/*/*", func(key string, held bool) { c.noteToken(l, key, held) }); err != nil {
		l.stop()
		return nil, err
	}
	l.joined = time.Now()
	return l, nil
}

func (l *line) close() {
	l.withdraw()
	l.stop()
}

// announce replaces the token, with no moment at which there is none.
func (l *line) announce(self process, revision uint64) {
	if withdraw, err := l.Announce(fmt.Sprintf("%s/%d", l.keyOf(self), revision)); err == nil { // it fails only on a link that is lost
		l.withdraw()
		l.withdraw = withdraw
	}
}

func (c *Cluster) noteToken(l *line, key string, held bool) {
	var p process
	var revision uint64
	if _, err := fmt.Sscanf(key, l.base+"/%d/%d/%d", &p.node, &p.started, &revision); err != nil || p.node == c.self.node {
		return
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if held && l.tokens[p] == nil && len(l.tokens) < 2*roster.MaxNodes {
		l.tokens[p] = map[uint64]bool{}
	}
	if held && l.tokens[p] != nil {
		l.tokens[p][revision] = true
	} else if !held {
		delete(l.tokens[p], revision)
	}
	if len(l.tokens[p]) == 0 {
		delete(l.tokens, p)
	}
	c.wake.Send()
}

// follow brings the sightings up to date with the tokens.
func (c *Cluster) follow(ctx context.Context, l *line) {
	// A process stays its node's for as long as it is there, so that a second one started by mistake changes nothing.
	for _, p := range slices.SortedFunc(maps.Keys(l.tokens), func(a, b process) int { return cmp.Compare(a.started, b.started) }) {
		if s := l.sightings[p.node]; s == nil || s.vanished || l.tokens[s.process] == nil {
			l.sightings[p.node] = &sighting{process: p, since: time.Now(), met: map[string]bool{}}
		}
	}
	for node, s := range l.sightings {
		switch revisions := l.tokens[s.process]; {
		case s.vanished:
		case revisions == nil:
			c.start(ctx, task{"confirm", "", node}, func(context.Context) error { return c.confirmGone(l, s) })
		case !s.heard || s.revision < slices.Max(slices.Collect(maps.Keys(revisions))):
			c.start(ctx, task{"hear", "", node}, func(ctx context.Context) error { return c.hear(ctx, l, s) })
		}
	}
}

var errNoRouter = errors.New("the router does not answer")

// confirmGone makes sure that a token went with its node. When this node's own link is cut, every token goes.
func (c *Cluster) confirmGone(l *line, s *sighting) error {
	if !l.Answers(callTime) || !nudge.Sleep(context.Background(), 20*time.Millisecond) || l.Doubt() != nil {
		return errNoRouter
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	s.vanished = l.tokens[s.process] == nil
	return nil
}

// word is a node's report, with what it knows of the nodes that it has not in sight.
type word struct {
	roster.Report
	Away []roster.Entry `json:"away"`
}

func (c *Cluster) hear(ctx context.Context, l *line, s *sighting) error {
	said, err := call[word](ctx, l, s.process, verbReport, request{})
	if err != nil {
		return err
	}
	said.Node, said.Started = s.node, s.started
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if l.sightings[s.node] != s || s.heard && said.Revision < s.revision {
		return nil
	}
	c.roster.Hear(said.Report)
	s.heard, s.revision = true, said.Revision
	c.hearsay[s.node] = said.Away
	return nil
}

// presence needs the mutex.
func (c *Cluster) presence(node int) roster.Presence {
	if c.line == nil || c.line.sightings[node] == nil {
		return roster.Unseen
	}
	if c.line.sightings[node].vanished {
		return roster.Vanished
	}
	return roster.Live
}

// unheard reports whether a node is in sight whose report has yet to be read. It needs the mutex.
func (l *line) unheard() bool {
	for _, s := range l.sightings {
		if !s.vanished && !s.heard && time.Since(s.since) < meetingTime {
			return true
		}
	}
	return false
}
