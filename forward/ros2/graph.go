package ros2

import (
	"cmp"
	"crypto/rand"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unique"

	"github.com/zeebo/xxh3"

	"github.com/sluice-bridge/sluice/internal/nudge"
)

// Limits on a Graph.
const (
	MaxTopics = 20_000 // publishers

	// maxBindings limits the pairs of output and name, of which several may share a publisher.
	maxBindings  = 5 * MaxTopics
	maxNodeBytes = 255
)

// Why a topic gets no publisher, besides ErrInvalidName.
var (
	ErrNameCollision = errors.New("another topic already has this ROS name")
	ErrTooManyTopics = fmt.Errorf("the limit of %d ROS topics is reached; narrow the pattern, or map several topics to one name", MaxTopics)
)

// Graph is Sluice as ROS sees it: one node and its publishers. It is safe for concurrent use.
type Graph struct {
	zid     string
	prefix  string // of every token, up to the node's id
	node    string // enclave, namespace and name
	changed nudge.Chan

	mutex      sync.RWMutex
	bound      map[unique.Handle[route]]map[string]*Publisher // by name before cleaning
	bindings   int
	owners     map[string]string // each ROS name to what it was cleaned from
	publishers map[endpoint]*Publisher
	lastID     int
}

// endpoint is what outputs must have in common to share a publisher.
type endpoint struct {
	key               string
	reliable, latched bool
}

// Publisher is one typed topic of the node. It is safe for concurrent use.
type Publisher struct {
	endpoint
	id          int
	name, token string
	gid         xxh3.Uint128
	sequence    atomic.Uint64
}

// NewGraph returns a node with no publishers. The name is cleaned as a topic level is.
func NewGraph(catalog *Catalog, node string) *Graph {
	var id [16]byte
	rand.Read(id[:])
	id[0] |= 0x10 // a Zenoh id is written without leading zeros
	zid := hex.EncodeToString(id[:])
	return &Graph{
		zid:        zid,
		prefix:     "@ros2_lv/" + catalog.domain + "/" + zid + "/0",
		node:       fmt.Sprintf("%%/%%/%.*s", maxNodeBytes, appendClean(nil, cmp.Or(node, "sluice"))),
		changed:    nudge.New(),
		bound:      map[unique.Handle[route]]map[string]*Publisher{},
		owners:     map[string]string{},
		publishers: map[endpoint]*Publisher{},
	}
}

// Publisher finds or adds the publisher for a topic that matches the output's row. It remembers
// names and not source topics, so any number of those may share a name.
func (g *Graph) Publisher(output *Output, topic, rewritten []byte) (*Publisher, error) {
	var space [2 * MaxNameBytes]byte
	wanted := output.wanted(space[:0], topic, rewritten)
	g.mutex.RLock()
	publisher := g.bound[output.identity][string(wanted)]
	g.mutex.RUnlock()
	if publisher != nil {
		return publisher, nil
	}
	name, err := output.clean(wanted)
	if err != nil {
		return nil, err
	}
	return g.bind(output, string(wanted), name)
}

func (g *Graph) bind(output *Output, wanted, name string) (*Publisher, error) {
	at := endpoint{output.key(name), output.source.Reliable, output.source.Latched}
	// A refused topic comes again with every message, and must not stop the others each time.
	g.mutex.RLock()
	err := g.refusal(at, wanted, name)
	g.mutex.RUnlock()
	if err != nil {
		return nil, err
	}

	g.mutex.Lock()
	defer g.mutex.Unlock()
	if publisher := g.bound[output.identity][wanted]; publisher != nil {
		return publisher, nil
	}
	if err := g.refusal(at, wanted, name); err != nil {
		return nil, err
	}
	publisher := g.publishers[at]
	if publisher == nil {
		g.lastID++
		token := fmt.Sprintf("%s/%d/MP/%s/%s/%s/%s",
			g.prefix, g.lastID, g.node, strings.ReplaceAll(name, "/", "%"), output.wireType, at.qos())
		publisher = &Publisher{endpoint: at, id: g.lastID, name: name, token: token, gid: xxh3.HashString128(token)}
		g.publishers[at] = publisher
		g.changed.Send()
	}
	if g.bound[output.identity] == nil {
		g.bound[output.identity] = map[string]*Publisher{}
	}
	g.bound[output.identity][wanted], g.owners[name] = publisher, wanted
	g.bindings++
	return publisher, nil
}

// refusal says why a name cannot be bound. The caller holds the mutex.
func (g *Graph) refusal(at endpoint, wanted, name string) error {
	if owner, taken := g.owners[name]; taken && owner != wanted {
		return fmt.Errorf("%w: %q and %q both become %s; rename or rewrite one of them", ErrNameCollision, owner, wanted, name)
	}
	if g.bindings >= maxBindings || len(g.publishers) >= MaxTopics && g.publishers[at] == nil {
		return ErrTooManyTopics
	}
	return nil
}

// qos spells out reliability, durability, history and depth, since rmw_zenoh's defaults have changed.
func (e endpoint) qos() string {
	reliability, durability := "2", ":2:1,10"
	if e.reliable {
		reliability = "1"
	}
	if e.latched {
		durability = ":1:1,1"
	}
	return reliability + durability + ":,:,:,,"
}

// Keep withdraws the publishers, and frees the names, that none of the outputs uses. An output
// compiled again with the same pattern, topic, type and QoS counts as the same one.
func (g *Graph) Keep(outputs []*Output) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	kept := map[unique.Handle[route]]map[string]*Publisher{}
	for _, output := range outputs {
		if names := g.bound[output.identity]; names != nil {
			kept[output.identity] = names
		}
	}
	if len(kept) == len(g.bound) {
		return
	}
	before := len(g.publishers)
	g.bound, g.bindings, g.owners, g.publishers = kept, 0, map[string]string{}, map[endpoint]*Publisher{}
	for _, names := range kept {
		for wanted, publisher := range names {
			g.owners[publisher.name], g.publishers[publisher.endpoint] = wanted, publisher
		}
		g.bindings += len(names)
	}
	if len(g.publishers) != before {
		g.changed.Send()
	}
}

// Tokens returns the liveliness tokens to hold now: the node's, then the publishers' from the
// oldest on. With no publisher there is no node.
func (g *Graph) Tokens() []string {
	g.mutex.RLock()
	publishers := slices.Collect(maps.Values(g.publishers))
	g.mutex.RUnlock()
	if len(publishers) == 0 {
		return nil
	}
	slices.SortFunc(publishers, func(a, b *Publisher) int { return a.id - b.id })
	tokens := []string{g.prefix + "/0/NN/" + g.node}
	cached := map[string]bool{}
	for _, publisher := range publishers {
		// A late subscriber looks for this token to learn that there is a cache to query.
		if publisher.latched && !cached[publisher.key] {
			cached[publisher.key] = true
			tokens = append(tokens, publisher.token, publisher.key+"/@adv/pub/"+g.zid+"/uhlc/_")
		} else {
			tokens = append(tokens, publisher.token)
		}
	}
	return tokens
}

// Changed receives once after any number of changes to Tokens.
func (g *Graph) Changed() <-chan struct{} { return g.changed }

// Key returns the data key.
func (p *Publisher) Key() string { return p.key }

// NextSequence takes the next sequence number. Subscribers report a gap as a
// lost message, so call it only for a sample that will be sent to all of them.
func (p *Publisher) NextSequence() uint64 { return p.sequence.Add(1) }

// Sequence returns the last number that was taken.
func (p *Publisher) Sequence() uint64 { return p.sequence.Load() }

// AppendAttachment appends rmw_zenoh's 33 bytes.
func (p *Publisher) AppendAttachment(dst []byte, sequence uint64, source time.Time) []byte {
	const gidBytes = 16
	dst = binary.LittleEndian.AppendUint64(dst, sequence)
	dst = binary.LittleEndian.AppendUint64(dst, uint64(source.UnixNano()))
	dst = binary.LittleEndian.AppendUint64(append(dst, gidBytes), p.gid.Lo)
	return binary.LittleEndian.AppendUint64(dst, p.gid.Hi)
}
