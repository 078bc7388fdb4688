package ros2

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unique"

	"github.com/sluice-bridge/sluice/forward/ros2/owners"
	"github.com/sluice-bridge/sluice/internal/nudge"
)

// Limits on a Graph.
const (
	MaxTopics = 20_000 // publishers

	// maxBindings limits the pairs of output and name, of which several may share a publisher.
	maxBindings  = 5 * MaxTopics
	maxNodeBytes = 240 // of the 255 that ROS allows; the rest is for a number

	// nodeIDs is how many ids a ROS node takes: its own, and one for each publisher. Zenoh compares a new token with
	// all the others under its node, in every session that sees it, so one node for all would cost the square of their number.
	nodeIDs = 256
)

// Why a topic gets no publisher, besides ErrInvalidName.
var (
	ErrNameCollision = errors.New("another topic already has this ROS name")
	ErrTooManyTopics = fmt.Errorf("the limit of %d ROS topics is reached; narrow the pattern, or map several topics to one name", MaxTopics)
)

// Vacated reports whether the policies take a name from its owner, for a topic on some bridge that wants it.
type Vacated func(owner owners.Claim, bridge string) bool

// Graph is Sluice as ROS sees it: its publishers and offers, and the nodes that they are in. It is safe for concurrent use.
type Graph struct {
	domain, zid, node string
	changed           nudge.Chan
	owners            *owners.Exchange
	vacated           Vacated

	mutex      sync.RWMutex
	bound      map[unique.Handle[route]]map[string]binding // by name before cleaning
	bindings   int
	publishers map[endpoint]*Publisher
	byAge      []*Publisher // appended to or replaced, never changed
	offers     [2][]offer   // by priority; replaced, never changed
	spareIDs   []int        // of offers that are gone
	lastID     int
}

// A binding is a name that an output has been given. It holds until the owner is ousted.
type binding struct {
	publisher *Publisher
	owner     *owners.Owner
}

// NewGraph returns a graph with no publishers, and with names of its own. The node's name is cleaned as a topic level is.
func NewGraph(catalog *Catalog, node string) *Graph {
	var id [16]byte
	rand.Read(id[:])
	id[0] |= 0x10 // a Zenoh id is written without leading zeros
	return &Graph{
		domain:     catalog.domain,
		zid:        hex.EncodeToString(id[:]),
		node:       fmt.Sprintf("%.*s", maxNodeBytes, appendClean(nil, cmp.Or(node, "sluice"))),
		changed:    nudge.New(),
		owners:     owners.NewExchange(owners.NewTable(), "", ""),
		vacated:    func(owners.Claim, string) bool { return false },
		bound:      map[unique.Handle[route]]map[string]binding{},
		publishers: map[endpoint]*Publisher{},
	}
}

// Share makes the graph take its names from those of the org. It must be called before any other use.
func (g *Graph) Share(exchange *owners.Exchange, vacated Vacated) {
	g.owners, g.vacated = exchange, vacated
}

// Owners returns where the graph takes its names from.
func (g *Graph) Owners() *owners.Exchange { return g.owners }

// Publisher finds or adds the publisher for a topic that matches the output's row. It remembers
// names and not source topics, so any number of those may share a name.
func (g *Graph) Publisher(output *Output, bridge string, topic, rewritten []byte) (*Publisher, error) {
	var space [2 * MaxNameBytes]byte
	wanted := output.wanted(space[:0], topic, rewritten)
	g.mutex.RLock()
	known := g.bound[output.identity][string(wanted)]
	g.mutex.RUnlock()
	if known.owner != nil && !known.owner.Ousted() {
		return known.publisher, nil
	}
	name, err := output.clean(wanted)
	if err != nil {
		return nil, err
	}
	return g.bind(output, owners.Claim{Name: name, Source: string(wanted), Bridge: bridge, Topic: string(topic)})
}

func (g *Graph) bind(output *Output, claim owners.Claim) (*Publisher, error) {
	at := endpoint{output.key(claim.Name), output.source.Reliable, output.source.Latched}
	// A refused topic comes again with every message, and must not stop the others each time.
	leaving := g.owners.Find(claim.Name)
	if leaving != nil && leaving.Source == claim.Source {
		leaving = nil
	}
	if leaving != nil && !g.vacated(leaving.Claim, claim.Bridge) {
		return nil, collision(leaving, claim)
	}
	g.mutex.RLock()
	full := g.full(output, at, claim.Source)
	g.mutex.RUnlock()
	if full {
		return nil, ErrTooManyTopics
	}

	g.mutex.Lock()
	defer g.mutex.Unlock()
	if g.full(output, at, claim.Source) {
		return nil, ErrTooManyTopics
	}
	owner := g.owners.Ask(claim, leaving)
	if owner.Source != claim.Source {
		return nil, collision(owner, claim)
	}
	if g.publishers[at] == nil {
		g.add(at, claim.Name, output.wireType)
	}
	if g.bound[output.identity] == nil {
		g.bound[output.identity] = map[string]binding{}
	}
	names := g.bound[output.identity]
	g.bindings -= len(names)
	names[claim.Source] = binding{g.publishers[at], owner}
	g.bindings += len(names)
	return g.publishers[at], nil
}

func collision(owner *owners.Owner, claim owners.Claim) error {
	return fmt.Errorf("%w: %q and %q both become %s; give one of them another `topic`, or deny %q if it is retired",
		ErrNameCollision, owner.Source, claim.Source, claim.Name, owner.Topic)
}

// full reports whether there is no room for a binding. The caller holds the mutex.
func (g *Graph) full(output *Output, at endpoint, source string) bool {
	return g.bindings >= maxBindings && g.bound[output.identity][source].owner == nil || len(g.publishers) >= MaxTopics && g.publishers[at] == nil
}

// add makes a publisher. The caller holds the mutex.
func (g *Graph) add(at endpoint, name, wireType string) {
	id := g.nextID()
	token := g.entityToken(id, PublisherKind, name, wireType, at)
	publisher := &Publisher{endpoint: at, id: id, token: token, gid: gidOf(token)}
	g.publishers[at], g.byAge = publisher, append(g.byAge, publisher)
	g.changed.Send()
}

// nextID skips the ids of nodes. The caller holds the mutex.
func (g *Graph) nextID() int {
	g.lastID++
	if g.lastID%nodeIDs == 0 {
		g.lastID++
	}
	return g.lastID
}

func (g *Graph) entityToken(id int, kind Kind, name, wireType string, at endpoint) string {
	return g.token(id, kind) + "/" + strings.ReplaceAll(name, "/", "%") + "/" + wireType + "/" + at.qos()
}

// token writes an entity's token, up to the name of its node.
func (g *Graph) token(id int, kind Kind) string {
	name := g.node
	if id >= nodeIDs {
		name += "_" + strconv.Itoa(id/nodeIDs+1)
	}
	return fmt.Sprintf("@ros2_lv/%s/%s/%d/%d/%s/%%/%%/%s", g.domain, g.zid, id-id%nodeIDs, id, kind, name)
}

// Keep withdraws the publishers that none of the outputs uses. Their names keep their owners.
// An output compiled again with the same pattern, topic, type and QoS counts as the same one.
func (g *Graph) Keep(outputs []*Output) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	kept := map[unique.Handle[route]]map[string]binding{}
	for _, output := range outputs {
		if names := g.bound[output.identity]; names != nil {
			kept[output.identity] = names
		}
	}
	if len(kept) == len(g.bound) {
		return
	}
	g.bound, g.bindings, g.publishers = kept, 0, map[endpoint]*Publisher{}
	for _, names := range kept {
		for _, name := range names {
			g.publishers[name.publisher.endpoint] = name.publisher
		}
		g.bindings += len(names)
	}
	if len(g.publishers) != len(g.byAge) {
		g.byAge = slices.DeleteFunc(slices.Clone(g.byAge), func(p *Publisher) bool { return g.publishers[p.endpoint] == nil })
		g.changed.Send()
	}
}

// Tokens returns the liveliness tokens that ROS builds its graph from, each after that of its node.
// Offers come first, since a publisher or a client may be waiting for one.
func (g *Graph) Tokens() (tokens []string) {
	g.mutex.RLock()
	publishers, offers := g.byAge, slices.Concat(g.offers[:]...)
	g.mutex.RUnlock()
	nodes := map[int]bool{}
	add := func(id int, token string) {
		if node := id - id%nodeIDs; !nodes[node] {
			nodes[node], tokens = true, append(tokens, g.token(node, "NN"))
		}
		tokens = append(tokens, token)
	}
	for _, o := range offers {
		add(o.id, g.entityToken(o.id, o.kind, o.name, o.wireType, endpoint{reliable: true}))
	}
	for _, publisher := range publishers {
		add(publisher.id, publisher.token)
	}
	return tokens
}

// Domain returns the ROS domain, as keys have it.
func (g *Graph) Domain() string { return g.domain }

// Listeners is the expression of the tokens that transient-local subscribers hold.
func (g *Graph) Listeners() string { return g.domain + "/**" + listenerInfix + "**" }

const listenerInfix = "/@adv/sub/"

// CacheTokens returns the tokens that make some Listeners ask for a value which was there before them, or never sent.
// Topics that nobody listens to get none, since a token among the data keys makes every put near it dearer.
func (g *Graph) CacheTokens(listeners []string) (tokens []string) {
	for _, listener := range listeners {
		key, _, _ := strings.Cut(listener, listenerInfix)
		g.mutex.RLock()
		latched := g.publishers[endpoint{key, true, true}] != nil || g.publishers[endpoint{key, false, true}] != nil
		g.mutex.RUnlock()
		if latched {
			tokens = append(tokens, key+"/@adv/pub/"+g.zid+"/uhlc/_")
		}
	}
	return tokens
}

// Changed receives once after any number of changes to the publishers.
func (g *Graph) Changed() <-chan struct{} { return g.changed }
