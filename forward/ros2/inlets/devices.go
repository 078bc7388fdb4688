package inlets

import (
	"maps"
	"slices"
	"strings"

	"github.com/sluice-bridge/sluice/forward/ros2/owners"
	"github.com/sluice-bridge/sluice/internal/topic"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/route"
)

// Device is a name under which an entry is offered, since the device behind it has been seen on a bridge.
type Device struct {
	*Entry
	Name, Bridge string
}

// A sign is a kind of topic that shows a device to be there.
type sign struct {
	entry   *Entry
	route   *route.Route
	sources []int // for each wildcard of its filter, the one of the pattern
}

// Devices returns them in the order in which they were seen, after those of patterns without a wildcard.
func (d *Directory) Devices() (all []Device) {
	known := map[Device]bool{}
	add := func(e *Entry, r *route.Route, name []byte) {
		device := Device{e, e.nameOf(r, name), r.Origin.Bridge}
		if device.Name != "" && !known[device] && d.winner(r, string(name)) == r {
			known[device], all = true, append(all, device)
		}
	}
	signs := map[string][]sign{}
	for _, e := range d.entries {
		for _, r := range e.Routes {
			if topic.Wildcards(r.Pattern) == 0 {
				add(e, r, []byte(r.Pattern))
				continue
			}
			for filter, sources := range e.signs() {
				signs[filter] = append(signs[filter], sign{e, r, sources})
			}
		}
	}
	filters := slices.Collect(maps.Keys(signs))
	index := topic.NewIndex(filters)
	claims, _ := d.seen.table.Read(new(owners.Position))
	for _, claim := range claims {
		seen := []byte(topicOf(claim))
		index.First(seen, func(position int) bool {
			captures := topic.Captures(nil, filters[position], seen)
			for _, s := range signs[filters[position]] {
				if s.route.Origin.Bridge != claim.Bridge {
					continue
				}
				values := make([][]byte, topic.Wildcards(s.route.Pattern))
				for n := range values {
					values[n] = captures[slices.Index(s.sources, n)]
				}
				add(s.entry, s.route, topic.Fill(nil, s.route.Pattern, values))
			}
			return false
		})
	}
	return all
}

// signs returns the filters of the entry's signs, with their sources. Unless the entry names one,
// a sign is any topic that starts as the row's own does, or as that of its answers, up to the last wildcard.
func (e *Entry) signs() map[string][]int {
	r := e.Row()
	if e.Seen != nil {
		filter, sources := policy.FilterOf(e.Seen, r.Pattern, 0)
		return map[string][]int{filter: sources}
	}
	if strings.HasSuffix(r.Pattern, "#") { // no topic tells what may follow
		return nil
	}
	signs := map[string][]int{}
	add := func(filter string, sources []int) { signs[filter[:strings.LastIndex(filter, "+")+1]+"/#"] = sources }
	own := make([]int, topic.Wildcards(r.Pattern))
	for n := range own {
		own[n] = n
	}
	add(r.Pattern, own)
	if r.Call != nil && r.Call.Topic != nil {
		filter, sources := policy.FilterOf(r.Call.Topic, r.Pattern, 0)
		if !slices.ContainsFunc(own, func(n int) bool { return !slices.Contains(sources, n) }) {
			add(filter, sources)
		}
	}
	return signs
}
