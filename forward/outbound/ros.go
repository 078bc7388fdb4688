package outbound

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/sluice-bridge/sluice/delivery/tally"
	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/forward/render"
	"github.com/sluice-bridge/sluice/forward/ros2"
	"github.com/sluice-bridge/sluice/forward/ros2/inlets"
	"github.com/sluice-bridge/sluice/forward/ros2/owners"
	"github.com/sluice-bridge/sluice/internal/message"
)

// ROS is what a source needs for the `ros2` entries of its rows.
type ROS struct {
	Graph *ros2.Graph
	Seen  *inlets.Seen
	// Shared is what a node must have heard from the others before it takes a ROS message.
	Shared []*owners.Exchange
}

// maxKeys limits the ROS keys whose targets a reader remembers, and those whose newest sample a listener does.
const maxKeys = ros2.MaxTopics

// rosKeys remembers where ROS keys lead, for one plan and one state of the topics that have been seen.
type rosKeys struct {
	plan  *plan
	seen  uint64
	byKey map[string]*rosKey
}

type rosKey struct {
	ros2.Key
	targets []rosTarget
}

// A rosTarget is a target with what each of its messages needs.
type rosTarget struct {
	inlets.Target
	outlet     int
	properties message.Properties
	count      *tally.Output
	seed       uint64 // of the ids. It leaves out the topic, on which nodes may differ for a moment.
}

// findKey returns nil for a key that is not one of ROS.
func (rd *reader) findKey(key []byte) *rosKey {
	if len(rd.plan.directory.Entries()) == 0 || len(key) == 0 || key[0] > '9' {
		return nil
	}
	if seen := rd.Seen.Version(); rd.keys.plan != rd.plan || rd.keys.seen != seen || len(rd.keys.byKey) == maxKeys {
		rd.keys = rosKeys{rd.plan, seen, map[string]*rosKey{}}
	}
	if known := rd.keys.byKey[string(key)]; known != nil {
		return known
	}
	parsed, valid := ros2.ParseKey(string(key))
	if !valid || parsed.Domain != rd.Graph.Domain() {
		return nil
	}
	found := &rosKey{Key: parsed}
	find := rd.plan.directory.Topics
	if parsed.IsService() {
		find = rd.plan.directory.Calls
	}
	for _, target := range find(parsed) {
		found.targets = append(found.targets, rd.prepare(target, key))
	}
	rd.keys.byKey[string(key)] = found
	return found
}

func (rd *reader) prepare(target inlets.Target, key []byte) rosTarget {
	prepared := rosTarget{
		Target: target, outlet: slices.IndexFunc(rd.Outlets, func(o *Outlet) bool { return o.origin == target.Route.Origin }),
		count: rd.plan.routes.Row(target.Route).Output(target.Position), seed: xxh3.HashSeed(key, xxh3.HashString(target.Route.Pattern)+uint64(target.Position)),
	}
	if contentType := target.ContentType(); contentType != "" {
		prepared.properties = prepared.properties.With(message.ContentType, []byte(contentType))
	}
	return prepared
}

// takeROS reports whether an arrival is from ROS, and so nothing for a plain key.
func (rd *reader) takeROS(a *mesh.Arrival) bool {
	if a.Query == nil && ros2.Own(a.Encoding, rd.plan.routes.Policies.Stamper) {
		return true
	}
	switch key := rd.findKey(a.Key); {
	case key == nil:
		return a.Stored
	case len(key.targets) == 0 || (a.Query != nil) != key.IsService():
		_, err := ros2.ReadAttachment(a.Attachment)
		if err == nil && a.Query != nil {
			a.Query.Close()
		}
		return err == nil || a.Stored
	case a.Query != nil:
		rd.takeRequest(a, key)
	case !a.Deleted:
		for i := range key.targets {
			rd.takeSample(a, &key.targets[i])
		}
	}
	return true
}

func (rd *reader) takeSample(a *mesh.Arrival, target *rosTarget) {
	r, c := target.Route, command{Arrival: a}
	if r.High != rd.high && !rd.hadPriority(rd.Outlets[target.outlet], &message.Message{Topic: target.Topic}) || a.Stored && !r.Row.Caches() {
		return
	}
	attachment, err := ros2.ReadAttachment(a.Attachment)
	if err == nil && target.Fate == message.Forwarded && r.Row.Caches() && !rd.newest.admit(target, a, attachment) {
		return
	}
	c.Fate, c.why = target.Fate, target.Why
	if a.Stored && c.Fate == message.Forwarded {
		// Only its publisher's clock tells how old a stored value is.
		if left, limited := r.Life(&c.Message, max(rd.now.Sub(time.Unix(0, attachment.Time)), 0)); limited && left <= 0 {
			c.Fate, c.why = message.Expired, errOldHistory
		} else if limited {
			c.Expiry = uint32(max(left/time.Second, 1))
		}
	}
	rd.convert(&c, target, err)
}

var errOldHistory = errors.New("it is a transient-local publisher's stored value, from longer ago than max_age_ms")

// convert gives a command its topic and its payload, and submits it. It may have its fate already, or a malformed attachment.
func (rd *reader) convert(c *command, target *rosTarget, malformed error) {
	outlet, a := rd.Outlets[target.outlet], c.Arrival
	c.Topic, c.Properties, c.Message.Size = target.Topic, target.properties, a.Size
	switch {
	case c.Fate != message.Forwarded || int(a.Size) > len(a.Payload): // then it is too large, which submit finds
	case malformed != nil:
		c.Fate, c.why = message.InvalidPayload, malformed
	default:
		start := len(rd.space)
		rd.space, c.why = target.Convert(rd.space, ros2.Outgoing{Topic: target.Topic, CDR: a.Payload, Now: rd.now, Counter: outlet.Counter})
		c.Message.Payload, c.Message.Size, c.Fate = rd.space[start:], uint32(len(rd.space)-start), render.OutputFate(c.why)
	}
	// Not from the payload, whose time and counter differ between nodes.
	c.ID = xxh3.HashSeed(a.Payload, xxh3.HashSeed(a.Attachment, target.seed))
	decision := rd.plan.routes.Scope(outlet.origin).DecideUnread(&c.Message)
	if c.Fate != message.Denied {
		decision.Route = target.Route
	}
	if fate := rd.submit(target.outlet, c, decision); outlet.Publishing() {
		target.count.Count(fate)
	}
}

// newest holds the last sample that each entry of a cache or last row took on each key, so that history is never taken after a newer value.
type newest map[inletKey]*lastSample

type inletKey struct {
	inlet  *ros2.Inlet
	outlet int
	key    uint64
}

type lastSample struct {
	ros2.Attachment
	stored bool
}

func (n newest) admit(target *rosTarget, a *mesh.Arrival, sample ros2.Attachment) bool {
	at := inletKey{target.Inlet, target.outlet, target.seed}
	switch last := n[at]; {
	case last == nil && len(n) >= maxKeys:
		return !a.Stored
	case last == nil:
		n[at] = &lastSample{sample, a.Stored}
	case last.GID == sample.GID && sample.Sequence <= last.Sequence && (a.Stored || last.stored), last.GID != sample.GID && a.Stored && sample.Time <= last.Time:
		return false
	default:
		*last = lastSample{sample, a.Stored}
	}
	return true
}

// keep forgets the entries that are gone.
func (n newest) keep(entries []*inlets.Entry) {
	kept := map[*ros2.Inlet]bool{}
	for _, e := range entries {
		kept[e.Inlet] = true
	}
	maps.DeleteFunc(n, func(at inletKey, _ *lastSample) bool { return !kept[at.inlet] })
}
