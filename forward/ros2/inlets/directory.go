// Package inlets leads from ROS names back to MQTT topics, for the `ros2` entries of outbound rows.
package inlets

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/sluice-bridge/sluice/forward/ros2"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/topic"
	"github.com/sluice-bridge/sluice/policy/route"
)

// Directory is the entries of one route table. It is safe for concurrent use.
type Directory struct {
	routes  *route.Table
	seen    *Seen
	entries []*Entry
	index   *topic.Index
	byShape [][]*Entry // by position in the index
}

// Entry is an inlet with its row's route on each bridge, in the order of their names.
type Entry struct {
	*ros2.Inlet
	Position int // in the row's list
	Routes   []*route.Route

	shapes    []ros2.Shape
	rewritten bool
}

// Row is the entry's row, on any bridge.
func (e *Entry) Row() *route.Route { return e.Routes[0] }

// New returns the directory of a table, and tells seen whether it is needed.
func New(routes *route.Table, seen *Seen) *Directory {
	d := &Directory{routes: routes, seen: seen}
	byInlet, byFilter := map[*ros2.Inlet]*Entry{}, map[string][]*Entry{}
	for _, r := range slices.SortedStableFunc(slices.Values(routes.Outbound()), func(a, b *route.Route) int { return cmp.Compare(a.Origin.Bridge, b.Origin.Bridge) }) {
		for position, output := range r.Outputs {
			inlet := output.(*ros2.Inlet)
			if byInlet[inlet] == nil {
				e := &Entry{Inlet: inlet, Position: position}
				e.shapes, e.rewritten = inlet.Shapes(r.Names)
				for _, shape := range e.shapes {
					byFilter[shape.Filter()] = append(byFilter[shape.Filter()], e)
				}
				byInlet[inlet], d.entries = e, append(d.entries, e)
			}
			byInlet[inlet].Routes = append(byInlet[inlet].Routes, r)
		}
	}
	filters := slices.Sorted(maps.Keys(byFilter))
	for _, filter := range filters {
		d.byShape = append(d.byShape, byFilter[filter])
	}
	d.index = topic.NewIndex(filters)
	if slices.ContainsFunc(d.entries, func(e *Entry) bool { return topic.Wildcards(e.Row().Pattern) > 0 }) {
		seen.routes.Store(routes)
	} else {
		seen.routes.Store(nil)
	}
	return d
}

// Entries returns them all.
func (d *Directory) Entries() []*Entry { return d.entries }

// Expressions returns the keys that the entry takes.
func (e *Entry) Expressions() (all []string) {
	for _, shape := range e.shapes {
		all = append(all, e.Expression(shape))
	}
	return all
}

// taking returns the services or the subscriptions under a key's name. Those of other types count only if none has the key's.
func (d *Directory) taking(key ros2.Key, service bool) (entries []*Entry) {
	d.index.First([]byte(key.Name[1:]), func(position int) bool {
		for _, e := range d.byShape[position] {
			if (e.Service != nil) == service && !slices.Contains(entries, e) && slices.ContainsFunc(e.shapes, func(s ros2.Shape) bool { return s.Matches(key.Name) }) {
				entries = append(entries, e)
			}
		}
		return false
	})
	if slices.ContainsFunc(entries, func(e *Entry) bool { return e.Type() == key.Type }) {
		return slices.DeleteFunc(entries, func(e *Entry) bool { return e.Type() != key.Type })
	}
	return entries
}

// Target is where an entry sends what comes on a key. If its Fate is not Forwarded, Why gives the cause.
type Target struct {
	*Entry
	Route *route.Route // the entry's on one bridge
	Topic []byte
	Fate  message.Fate
	Why   error
}

// rank orders targets from the one that is most likely meant.
func (t Target) rank() int {
	return slices.Index([]message.Fate{message.Forwarded, message.InvalidPayload, message.Denied, message.UnknownName, message.InvalidTopic, message.WrongWay}, t.Fate)
}

// best keeps the targets of the first rank. A name that one broker knows is no fault on the others.
func best(targets []Target) []Target {
	slices.SortStableFunc(targets, func(a, b Target) int { return cmp.Compare(a.rank(), b.rank()) })
	for i, t := range targets {
		if t.Fate != targets[0].Fate || i > 0 && t.Fate != message.Forwarded {
			return targets[:i]
		}
	}
	return targets
}

// Topics returns the targets of a sample.
func (d *Directory) Topics(key ros2.Key) (all []Target) {
	for _, e := range d.taking(key, false) {
		if targets := best(d.targets(e, key)); targets[0].Fate != message.WrongWay {
			all = append(all, targets...)
		}
	}
	return all
}

// Calls returns the targets of a request. There is more than one only if several could take it.
func (d *Directory) Calls(key ros2.Key) (all []Target) {
	for _, e := range d.taking(key, true) {
		if e.Type() == key.Type {
			all = append(all, d.targets(e, key)...)
		}
	}
	return best(all)
}

func (d *Directory) targets(e *Entry, key ros2.Key) (all []Target) {
	for _, r := range e.Routes {
		t := d.resolve(e, r, key.Name)
		if err := e.Mismatch(key); err != nil && t.Fate != message.WrongWay && t.Fate != message.Denied {
			t.Fate, t.Why = message.InvalidPayload, fmt.Errorf("what was sent on %s cannot be read, because %w", key.Name, err)
		}
		all = append(all, t)
	}
	return all
}

var (
	errOtherRow = errors.New("another row wins its topic")
	errDenied   = errors.New("a row denies its topic")
)

func (d *Directory) resolve(e *Entry, r *route.Route, name string) Target {
	topics, unknown := d.readings(e, r, name)
	if len(topics) == 0 {
		return Target{e, r, []byte(name), message.InvalidTopic, fmt.Errorf("%.100q is not the ROS name of a topic", name)}
	}
	open := slices.DeleteFunc(slices.Clone(topics), func(name string) bool { return d.winner(r, name).Fate == message.Denied })
	switch {
	case len(open) == 0:
		return Target{e, r, []byte(topics[0]), message.Denied, errDenied}
	case !slices.ContainsFunc(open, func(name string) bool { return d.winner(r, name) == r }):
		return Target{e, r, []byte(open[0]), message.WrongWay, errOtherRow}
	case unknown != "":
		return Target{e, r, []byte(open[0]), message.UnknownName, fmt.Errorf(
			"no level that becomes %s in %s has been seen on the broker: subscribe to a topic of that device, or set `literal` if the level is just that", unknown, name)}
	case len(open) > 1:
		return Target{e, r, []byte(open[0]), message.UnknownName, fmt.Errorf("%s may mean %q or %q: deny the one that is retired", name, open[0], open[1])}
	}
	return Target{Entry: e, Route: r, Topic: []byte(open[0])}
}

// winner returns the route that wins a topic on the bridge of another.
func (d *Directory) winner(r *route.Route, name string) *route.Route {
	return d.routes.Scope(r.Origin).DecideUnread(&message.Message{Topic: []byte(name)}).Route
}

// readings returns the topics of a row to which an entry gives a name.
func (d *Directory) readings(e *Entry, r *route.Route, name string) (topics []string, unknown string) {
	add := func(source []byte) {
		if topic.ValidName(source) && topic.Covers(r.Pattern, string(source)) && e.nameOf(r, source) == name && !slices.Contains(topics, string(source)) {
			topics = append(topics, string(source))
		}
	}
	for _, shape := range e.shapes {
		before := len(topics)
		readings, lacking := shape.Readings(name, func(stem string) []string { return d.seen.levelsWith(r.Origin.Bridge, stem) })
		for _, reading := range readings {
			if e.rewritten {
				d.routes.Policies.Publish.Sources(nil, []byte(reading), add)
			} else {
				add([]byte(reading))
			}
		}
		if len(topics) > before {
			unknown = cmp.Or(unknown, lacking)
		}
	}
	return topics, unknown
}

// nameOf returns the ROS name of a topic, or "" if it has none.
func (e *Entry) nameOf(r *route.Route, source []byte) string {
	rewritten, _, _ := new(route.Renamer).Rename(r, &message.Message{Topic: source}) // no rule over an outbound row needs an identity
	name, _, _ := e.Target(source, rewritten)
	return name
}
