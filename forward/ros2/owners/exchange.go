package owners

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/internal/nudge"
)

const (
	// A new link waits for the other nodes' claims for up to catchUpTime, and for a node that is frozen for catchUpPage.
	catchUpTime = 2 * time.Second
	catchUpPage = 500 * time.Millisecond
	// pageTime lets a page cross a slow link.
	pageTime = 3 * time.Second
	// repairEvery is how soon a claim arrives that could not be told, as when the mesh was split.
	repairEvery = 2 * time.Second
	tellRest    = 10 * time.Millisecond
)

// Exchange keeps a table in step with those of the other nodes. One query goes to all of
// them: it carries this node's new claims, and their replies carry what it has yet to hear.
type Exchange struct {
	*Table
	prefix string
	run    string // names this process, and so the serials of its table

	mutex sync.Mutex
	heard map[string]uint64 // by run
}

// A note is a query's payload, or a reply's.
type note struct {
	Run    string            `json:"run"`
	Claims []Claim           `json:"claims,omitempty"`
	Heard  map[string]uint64 `json:"heard,omitempty"` // in a query
	Next   uint64            `json:"next,omitempty"`  // in a reply
}

// NewExchange returns an exchange among the nodes of one org on a subject, such as the names of one ROS domain.
func NewExchange(table *Table, org, subject string) *Exchange {
	return &Exchange{Table: table, prefix: fmt.Sprintf("@sluice/ros2/%x/%s/", xxh3.HashString(org), subject), run: rand.Text()}
}

// Key is where Answer has to be served.
func (e *Exchange) Key() string { return e.prefix + e.run }

// Answer replies to another node's query.
func (e *Exchange) Answer(query mesh.Query) {
	defer query.Close()
	var asked note
	if json.Unmarshal(query.Payload(), &asked) != nil || asked.Run == e.run {
		return
	}
	reply := note{Run: e.run}
	reply.Claims, reply.Next = e.page(asked.Heard[e.run])
	e.merge(asked.Claims)
	data, _ := json.Marshal(reply)
	_ = query.Reply(mesh.One(e.Key(), data, nil, nil), 0) // it will ask again
}

// CatchUp returns a dialer whose links come only once the table has what the other nodes know,
// so that a node which is new, or was cut off, gives away no name of theirs.
func (e *Exchange) CatchUp(dialer mesh.Dialer) mesh.Dialer { return catchingUp{e, dialer} }

type catchingUp struct {
	exchange *Exchange
	dialer   mesh.Dialer
}

func (c catchingUp) Dial(ctx context.Context, class mesh.Class, patience time.Duration, wake func()) (mesh.Link, error) {
	link, err := c.dialer.Dial(ctx, class, patience, wake)
	if err == nil {
		c.exchange.Sync(ctx, link)
	}
	return link, err
}

// Sync returns once the table has what the other nodes know, or they have had their time.
func (e *Exchange) Sync(ctx context.Context, link mesh.Link) {
	ctx, cancel := context.WithTimeout(ctx, catchUpTime)
	defer cancel()
	for more := true; more && ctx.Err() == nil; {
		more = e.ask(ctx, link, nil, catchUpPage)
	}
}

// Run tells of new claims and asks for those of others until ctx ends, while there is a link.
func (e *Exchange) Run(ctx context.Context, current func() mesh.Link) {
	for e.untold.Wait(ctx, repairEvery) {
		for link := current(); link != nil && ctx.Err() == nil; link = current() {
			claims := e.takeFresh() // a node that misses them will ask
			if !e.ask(ctx, link, claims, pageTime) && len(claims) < pageSize {
				break
			}
		}
		nudge.Sleep(ctx, tellRest)
	}
}

// ask reports whether some node has more to say.
func (e *Exchange) ask(ctx context.Context, link mesh.Link, claims []Claim, within time.Duration) (more bool) {
	ctx, cancel := context.WithTimeout(ctx, within)
	defer cancel()
	e.mutex.Lock()
	data, _ := json.Marshal(note{Run: e.run, Claims: claims, Heard: e.heard})
	e.mutex.Unlock()
	heard := map[string]uint64{}
	err := link.Ask(ctx, e.prefix+"*", data, func(data []byte) {
		var reply note
		if json.Unmarshal(data, &reply) == nil {
			e.merge(reply.Claims)
			heard[reply.Run], more = reply.Next, more || len(reply.Claims) == pageSize
		}
	})
	e.mutex.Lock()
	defer e.mutex.Unlock()
	if err == nil || e.heard == nil { // a node that has not replied is gone
		e.heard = heard
	} else {
		maps.Copy(e.heard, heard)
	}
	return more
}
