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

// A controlLink is the link on which this node talks to the others, with what it has seen of them there.
// The cluster's mutex guards the fields from tokens on.
type controlLink struct {
	mesh.Link
	base     string
	joined   time.Time
	stop     func() // ends the answering of calls
	withdraw func() // the token

	tokens map[process]map[uint64]bool // the revisions that each announces
	peers  map[int]*peer               // by node
}

// A peer is the process of another node whose token is, or was, on a control link.
type peer struct {
	process
	since    time.Time
	heard    bool // its report has been read
	revision uint64
	met      map[string]bool // by bridge
	vanished bool
}

func baseKey(org string) string { return fmt.Sprintf("@sluice/nodes/%016x", xxh3.HashString(org)) }

func (l *controlLink) keyOf(p process) string {
	return fmt.Sprintf("%s/%d/%d", l.base, p.node, p.started)
}

// join answers calls on a link and watches the tokens there.
func (c *Cluster) join(ctx context.Context, link mesh.Link) (*controlLink, error) {
	l := &controlLink{Link: link, base: baseKey(c.Config.OrgID), withdraw: func() {}, tokens: map[process]map[uint64]bool{}, peers: map[int]*peer{}}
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

func (l *controlLink) close() {
	l.withdraw()
	l.stop()
}

// announce replaces the token, with no moment at which there is none.
func (l *controlLink) announce(self process, revision uint64) {
	if withdraw, err := l.Announce(fmt.Sprintf("%s/%d", l.keyOf(self), revision)); err == nil { // it fails only on a link that is lost
		l.withdraw()
		l.withdraw = withdraw
	}
}

func (c *Cluster) noteToken(l *controlLink, key string, held bool) {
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

// follow brings the peers up to date with the tokens.
func (c *Cluster) follow(ctx context.Context, l *controlLink) {
	// A process stays its node's for as long as it is there, so that a second one started by mistake changes nothing.
	for _, p := range slices.SortedFunc(maps.Keys(l.tokens), func(a, b process) int { return cmp.Compare(a.started, b.started) }) {
		if s := l.peers[p.node]; s == nil || s.vanished || l.tokens[s.process] == nil {
			l.peers[p.node] = &peer{process: p, since: time.Now(), met: map[string]bool{}}
		}
	}
	for node, s := range l.peers {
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
func (c *Cluster) confirmGone(l *controlLink, s *peer) error {
	if !l.Answers(callTime) || !nudge.Sleep(context.Background(), 20*time.Millisecond) || l.Doubt() != nil {
		return errNoRouter
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	s.vanished = l.tokens[s.process] == nil
	return nil
}

// A fullReport is a node's own report, with what it knows of the nodes that it has not in sight.
type fullReport struct {
	roster.Report
	Away []roster.Entry `json:"away"`
}

func (c *Cluster) hear(ctx context.Context, l *controlLink, s *peer) error {
	said, err := call[fullReport](ctx, l, s.process, verbReport, request{})
	if err != nil {
		return err
	}
	said.Node, said.Started = s.node, s.started
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if l.peers[s.node] != s || s.heard && said.Revision < s.revision {
		return nil
	}
	c.roster.Hear(said.Report)
	s.heard, s.revision = true, said.Revision
	c.relayed[s.node] = said.Away
	return nil
}

// presence needs the mutex.
func (c *Cluster) presence(node int) roster.Presence {
	if c.control == nil || c.control.peers[node] == nil {
		return roster.Unseen
	}
	if c.control.peers[node].vanished {
		return roster.Vanished
	}
	return roster.Live
}

// unheard reports whether a node is in sight whose report has yet to be read. It needs the mutex.
func (l *controlLink) unheard() bool {
	for _, s := range l.peers {
		if !s.vanished && !s.heard && time.Since(s.since) < meetingTime {
			return true
		}
	}
	return false
}
