package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/nudge"
	"github.com/sluice-bridge/sluice/node/roster"
)

const (
	// deepWindow is the Receive Maximum from which a broker that fills it can be left with messages for a cover.
	deepWindow = 10_000
	// silentTime is the longest that a holder can have been silent before its sessions are taken.
	silentTime = 20 * time.Second
	// A cover that the node itself has ended is tried again after coverRest.
	coverRest = 30 * time.Second
	// startTime is how long a new node in sight gets to reach its broker before sessions are taken without it.
	startTime = 2 * time.Second
	pullTime  = time.Minute
)

// A brokerState is this node's part among those that share one bridge's broker. The cluster's mutex guards the fields from custodian on.
type brokerState struct {
	cluster                    *Cluster
	settings                   config.Bridge
	bridge                     *bridge.Bridge
	changed                    atomic.Bool // since standing was read
	alone                      atomic.Bool // no node is known on the broker, and none in sight could be on it
	standing                   atomic.Pointer[bridge.Standing]
	pausesAlone, pausesCounted atomic.Uint64 // see Pauses

	custodian *roster.Custodian
	publisher publisher
	mates     []roster.Mate
	meeting   bool
	had       []bridge.Member          // this node's sessions when it was last up to date
	mirrored  map[bridge.Member]uint64 // the digest that each session's mirror has
	owed      map[bridge.Member]bool   // the sessions that were let go, and whose next holder has yet to ask about them
	pulledOn  *controlLink             // the link on which the cache has had the mates' values
	covered   map[int]bool             // running mates whose shares have been ended while they had no broker
}

func newBrokerState(c *Cluster, settings config.Bridge, had []bridge.Member) *brokerState {
	s := &brokerState{
		cluster: c, settings: settings, custodian: roster.NewCustodian(c.self.node, had),
		mirrored: map[bridge.Member]uint64{}, owed: map[bridge.Member]bool{}, covered: map[int]bool{}, publisher: publisher{early: map[int][]byte{}},
	}
	s.changed.Store(true)
	return s
}

// readStanding asks the bridge only after a change, since that takes as long as it has filters.
func (s *brokerState) readStanding() {
	if s.changed.Swap(false) {
		s.standing.Store(new(s.bridge.Standing()))
	}
}

func (s *brokerState) deepWindow() bool {
	return s.standing.Load().Mosquitto && s.settings.V5.ReceiveMaximum >= deepWindow && !s.settings.Clean()
}

// unsettled reports whether a session waits for a time limit.
func (s *brokerState) unsettled() bool {
	return s.meeting || slices.ContainsFunc(slices.Collect(maps.Values(s.standing.Load().Stages)), func(stage bridge.Stage) bool { return stage != bridge.Holding })
}

// step returns what the node has to report of the broker.
func (s *brokerState) step(ctx context.Context, self roster.Report) roster.BrokerReport {
	c, standing := s.cluster, *s.standing.Load()
	s.meeting = !c.tried || c.control != nil && (s.meet(ctx, standing.Up) || c.control.unheard())
	s.prune(standing)
	s.mates = c.roster.Mates(s.settings.Name, c.presence)
	s.alone.Store(len(s.mates)+len(s.audience()) == 0)
	in := roster.Inputs{
		Now: time.Now(), Meeting: s.meeting || c.passive.Load(), Mates: s.mates, Standing: standing,
		Leaving: self.Leaving, Ready: s.pull(ctx, standing.Up), Behind: self.Behind, Spooled: self.Spooled,
	}
	if c.passive.Load() {
		in.Stages = nil
	}
	if c.control != nil && !c.passive.Load() {
		in.Joined, in.Stale = c.control.joined, s.mirror(ctx, standing)
	}
	for _, order := range s.custodian.Step(in) {
		s.carryOut(ctx, order, standing.Stages[order.Session])
	}
	if c.control != nil && !self.Behind {
		s.had = s.custodian.Had()
	}
	s.cover(ctx, s.custodian.Covers(in))
	reported := s.custodian.Report(in)
	reported.Prefix, reported.PoolSize, reported.Outlet = s.settings.ClientIDPrefix, s.settings.PoolSize, s.stepPublisher(ctx, self.Leaving)
	return reported
}

// meet finds out which running nodes are on the same broker, and reports whether one is in doubt.
// Each process is met once. Until then, what held for its node's last one stands.
func (s *brokerState) meet(ctx context.Context, up bool) (inDoubt bool) {
	c, l, name := s.cluster, s.cluster.control, s.settings.Name
	for node, other := range l.peers {
		entry := c.roster[node]
		reported, found := entry.Brokers[name]
		_, known := entry.SameBroker[name]
		switch {
		case other.vanished || !other.heard || other.met[name]:
		case !found || reported.Prefix != s.settings.ClientIDPrefix:
			other.met[name] = true
			c.roster.Meet(node, name, false)
		case up && reported.Up:
			inDoubt = inDoubt || !known && time.Since(other.since) < meetingTime
			c.start(ctx, task{"meet", name, node}, func(ctx context.Context) error {
				same, err := s.bridge.Meet(ctx, func(nonce uint32) error {
					_, err := call[bool](ctx, l, other.process, verbKnock, request{Bridge: name, Nonce: nonce})
					return err
				})
				c.mutex.Lock()
				defer c.mutex.Unlock()
				if err == nil {
					other.met[name] = true
					c.roster.Meet(node, name, same)
				}
				return err
			})
		default: // nodes that start together reach their broker at about the same time
			inDoubt = inDoubt || !known && time.Since(other.since) < startTime
		}
	}
	return inDoubt
}

// prune strikes the claims of mates that are away on the sessions that a running node has open.
func (s *brokerState) prune(standing bridge.Standing) {
	c := s.cluster
	taken := func(claim roster.Claim) bool {
		return standing.Stages[claim.Member] == bridge.Holding || slices.ContainsFunc(s.mates, func(mate roster.Mate) bool {
			other, _ := mate.ClaimOn(claim.Member)
			return other.Open && mate.Presence == roster.Live && c.presence(mate.Node) == roster.Live
		})
	}
	for _, mate := range s.mates {
		if c.control != nil && c.presence(mate.Node) != roster.Live && slices.ContainsFunc(mate.Claims, taken) {
			c.roster.Prune(mate.Node, s.settings.Name, taken, false)
		}
	}
}

var errChanged = errors.New("the session has changed since its holder reported")

// mirror keeps the bridge told of the sessions that mates hold, and returns those of which it is behind.
func (s *brokerState) mirror(ctx context.Context, standing bridge.Standing) (stale map[bridge.Member]bool) {
	c, l := s.cluster, s.cluster.control
	stale = map[bridge.Member]bool{}
	claimed := map[bridge.Member]bool{}
	for _, mate := range s.mates {
		for _, claim := range mate.Claims {
			if mate.Presence != roster.Live {
				break
			}
			again := claimed[claim.Member] // it is changing hands
			claimed[claim.Member] = true
			if again || claim.Digest == 0 || claim.Digest == s.mirrored[claim.Member] || standing.Stages[claim.Member] != bridge.Idle {
				continue
			}
			stale[claim.Member] = true
			holder := l.peers[mate.Node].process
			c.start(ctx, task{"mirror", s.settings.Name, claim.Pool<<16 | claim.Number}, func(ctx context.Context) error {
				content, err := call[[]bridge.Carried](ctx, l, holder, verbContent, request{Bridge: s.settings.Name, Session: claim.Member})
				c.mutex.Lock()
				defer c.mutex.Unlock()
				if err == nil && s.bridge.Mirror(claim.Member, content) {
					s.mirrored[claim.Member] = bridge.Digest(slices.Values(content))
				}
				if err == nil && s.mirrored[claim.Member] != claim.Digest {
					return errChanged
				}
				return err
			})
		}
	}
	for session := range s.mirrored {
		if !claimed[session] {
			delete(s.mirrored, session)
			s.bridge.Vacate(session)
		}
	}
	for _, session := range standing.Barred {
		if !s.meeting && roster.Abandoned(session, s.mates) {
			s.bridge.Inherit(session)
		}
	}
	return stale
}

// pull gives the cache the values that mates serve, after any time in which it may have missed some. It reports whether that is done.
func (s *brokerState) pull(ctx context.Context, up bool) bool {
	c, l := s.cluster, s.cluster.control
	if !up {
		s.pulledOn = nil
	}
	if l == nil || !up || s.meeting || s.pulledOn == l || !c.Ready() {
		return l != nil && s.pulledOn == l
	}
	c.start(ctx, task{kind: "pull", bridge: s.settings.Name}, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, pullTime)
		defer cancel()
		payload, _ := json.Marshal(request{Bridge: s.settings.Name})
		_, mates := c.liveMates(s.settings.Name)
		for _, mate := range mates {
			if err := l.Ask(ctx, l.keyOf(mate)+"/"+string(verbCache), payload, func(part []byte) { c.Cache.Merge(s.settings.Name, part) }); err != nil {
				return err
			}
		}
		c.mutex.Lock()
		defer c.mutex.Unlock()
		s.pulledOn = l
		return nil
	})
	return false
}

func (s *brokerState) carryOut(ctx context.Context, order roster.Order, stage bridge.Stage) {
	c := s.cluster
	c.Log.Debug("changing the custody of a session", zap.String("client_id", bridge.ClientID(s.settings, c.self.node, order.Session)),
		zap.Bool("release", order.Release), zap.Bool("contest", order.Contest), zap.Intp("from", order.From))
	if order.Release {
		s.owed[order.Session] = stage == bridge.Holding
		s.bridge.Release(order.Session)
		return
	}
	delete(s.mirrored, order.Session)
	delete(s.owed, order.Session)
	take := bridge.Take{Alone: s.alone.Load, Contest: order.Contest}
	if order.Fresh {
		c.acquired = cmp.Or(c.acquired, time.Now())
	}
	if order.From != nil {
		take.Delivered = s.takeOver(ctx, c.control, c.control.peers[*order.From].process, order.Session)
	}
	s.bridge.Take(order.Session, take)
	if order.Fresh && order.Contest && c.control != nil {
		c.workers.Go(func() {
			if c.Replan(ctx) == nil {
				c.Cache.Resend(time.Now().Add(-silentTime))
			}
		})
	}
}

// takeOver asks a session's last holder to deliver what it has, and returns a function that waits for its answer.
func (s *brokerState) takeOver(ctx context.Context, l *controlLink, from process, session bridge.Member) func() []uint16 {
	unanswered := sync.OnceValue(func() []uint16 {
		ids, err := call[[]uint16](ctx, l, from, verbReleased, request{Bridge: s.settings.Name, Session: session})
		if err != nil && ctx.Err() == nil {
			s.cluster.Log.Warn("a node did not confirm its handover, so some of its messages may repeat or come late", zap.Int("node", from.node))
		}
		return ids
	})
	s.cluster.workers.Go(func() { unanswered() })
	return func() []uint16 {
		_ = s.cluster.Replan(ctx) // so that the first message is capped and cached here
		return unanswered()
	}
}

// released is the other side of takeOver.
func (s *brokerState) released(ctx context.Context, session bridge.Member) (unanswered []uint16, err error) {
	c := s.cluster
	defer func() {
		c.mutex.Lock()
		defer c.mutex.Unlock()
		delete(s.owed, session)
	}()
	unanswered, err = s.bridge.Released(ctx, session)
	if err != nil {
		return nil, err
	}
	// The new routes let out the values that max_hz holds.
	return unanswered, cmp.Or(c.Replan(ctx), c.Forwarder.Flush(ctx))
}

// cover ends the shares of some mates, and stops doing so for any other.
func (s *brokerState) cover(ctx context.Context, due []roster.Mate) {
	c, name := s.cluster, s.settings.Name
	for _, mate := range s.mates {
		job := task{"cover", name, mate.Node}
		if !slices.ContainsFunc(due, func(other roster.Mate) bool { return other.Node == mate.Node }) {
			delete(s.covered, mate.Node)
			if cancel := c.tasks[job]; cancel != nil {
				cancel()
			}
			continue
		}
		if s.covered[mate.Node] && mate.Presence == roster.Live {
			continue
		}
		c.start(ctx, job, func(ctx context.Context) error {
			err := s.bridge.Cover(ctx, mate.Node, mate.Shares)
			if errors.Is(err, bridge.ErrDefended) {
				nudge.Sleep(ctx, coverRest)
			}
			c.mutex.Lock()
			defer c.mutex.Unlock()
			s.covered[mate.Node] = err == nil
			if err == nil && c.presence(mate.Node) != roster.Live {
				c.roster.Prune(mate.Node, name, func(roster.Claim) bool { return false }, true)
			}
			return err
		})
	}
}
