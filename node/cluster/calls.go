package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/delivery"
	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/node/roster"
)

const (
	callTime = 2 * time.Second
	// maxCalls is how many calls a node answers at once. Further ones get no reply, and are made again.
	maxCalls = 256
)

// A verb is what one node can ask of another. It is the last level of the query's key.
type verb string

const (
	verbReport   verb = "report"   // the node's full report
	verbKnock    verb = "knock"    // see bridge.Meet
	verbContent  verb = "content"  // what a common session carries
	verbReleased verb = "released" // deliver what came on a session that was let go, and list what was not acknowledged
	verbSync     verb = "sync"     // plan by the caller's latest report
	verbDrain    verb = "drain"    // pass on all that the broker has for you
	verbStay     verb = "stay"     // stand in for the caller's shares, and keep its notes
	verbNote     verb = "note"     // what came while the caller was away
	verbProgress verb = "progress" // the commands that the caller has finished
	verbCache    verb = "cache"    // the cached values, in several replies that are not JSON
)

type request struct {
	From     int                   `json:"from"`
	Bridge   string                `json:"bridge,omitempty"`
	Session  bridge.Member         `json:"session,omitzero"`
	Nonce    uint32                `json:"nonce,omitempty"`
	Shares   []bridge.Share        `json:"shares,omitempty"`
	Notes    map[int]delivery.Note `json:"notes,omitempty"`
	Progress progress              `json:"progress,omitzero"`
}

var errNoAnswer = errors.New("the node gave no answer")

// call asks a node something. One that fails, or refuses, gives no reply.
func call[Reply any](ctx context.Context, l *controlLink, to process, v verb, r request) (reply Reply, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTime)
	defer cancel()
	payload, _ := json.Marshal(r)
	err = errNoAnswer
	failure := l.Ask(ctx, l.keyOf(to)+"/"+string(v), payload, func(data []byte) { err = json.Unmarshal(data, &reply) })
	return reply, cmp.Or(failure, err)
}

// callMates calls each running mate on a bridge at once, and returns the replies. It fails unless all have given one.
func callMates[Reply any](ctx context.Context, c *Cluster, bridge string, v verb) (replies []Reply, err error) {
	l, mates := c.liveMates(bridge)
	all, failures := make([]Reply, len(mates)), make([]error, len(mates))
	var calls sync.WaitGroup
	for i, mate := range mates {
		calls.Go(func() { all[i], failures[i] = call[Reply](ctx, l, mate, v, request{From: c.self.node, Bridge: bridge}) })
	}
	calls.Wait()
	return all, errors.Join(failures...)
}

// liveMates returns the running mates on a bridge or, for "", on any.
func (c *Cluster) liveMates(bridge string) (l *controlLink, mates []process) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for node, entry := range c.roster {
		if c.presence(node) == roster.Live && (entry.SameBroker[bridge] || bridge == "" && isMate(entry)) {
			mates = append(mates, c.control.peers[node].process)
		}
	}
	return c.control, mates
}

func isMate(entry roster.Entry) bool {
	return slices.Contains(slices.Collect(maps.Values(entry.SameBroker)), true)
}

// accept is called on one of Zenoh's threads.
func (c *Cluster) accept(ctx context.Context, query mesh.Query) {
	if !c.answering.TryGo(func() error {
		defer query.Close()
		ctx, cancel := context.WithTimeout(ctx, callTime)
		defer cancel()
		c.answer(ctx, query)
		return nil
	}) {
		query.Close()
	}
}

func (c *Cluster) answer(ctx context.Context, query mesh.Query) {
	key := query.Expression()
	send := func(payload []byte) error { return mesh.Respond(query, payload, nil, nil) }
	var r request
	if strings.ContainsAny(key, "*$") || json.Unmarshal(query.Payload(), &r) != nil {
		return
	}
	v := verb(path.Base(key))
	if v == verbCache {
		_ = c.Cache.Share(r.Bridge, send)
	} else if reply, err := c.reply(ctx, v, r); err == nil {
		payload, _ := json.Marshal(reply)
		_ = send(payload)
	}
}

var errRefused = errors.New("refused")

func (c *Cluster) reply(ctx context.Context, v verb, r request) (any, error) {
	switch v {
	case verbReport:
		return c.ownReport.Load(), nil
	case verbNote:
		return c.Notes.Copy()[r.From], nil
	case verbSync:
		return true, c.syncWith(ctx, r.From)
	}
	s := c.brokers[r.Bridge]
	if s == nil {
		return nil, errRefused
	}
	switch v {
	case verbKnock:
		return true, s.bridge.Knock(ctx, r.Nonce)
	case verbProgress:
		s.takeProgress(ctx, r.From, r.Progress)
		return true, nil
	case verbContent:
		return s.bridge.Content(r.Session), nil
	case verbReleased:
		return s.released(ctx, r.Session)
	case verbDrain:
		if common, drained := s.bridge.DrainedSessions(ctx); drained {
			return common, nil
		}
	case verbStay:
		if !c.leaving.Load() && s.bridge.StandsIn(r.Shares) {
			c.Notes.Merge(r.Notes)
			return true, nil
		}
	}
	return nil, errRefused
}
