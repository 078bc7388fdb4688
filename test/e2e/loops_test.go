package e2e

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/test/rig"
)

// Two nodes stand between a mesh and two brokers, of which one has MQTT 3.1.1 and so carries no stamp.
// A message may cross into the mesh once and out of it once. One that did more would be seen again at a broker.
func TestNoMessageCircles(t *testing.T) {
	t.Parallel()
	topics := []string{"a/a", "a/b", "b/a", "b/b"}
	patterns := append([]string{"#", "a/#", "b/+", "+/a", "+/b"}, topics...)
	renamings := [][2]string{{"a/+", "b/$1"}, {"b/#", "a/#"}, {"+/+", "$2/$1"}, {"a/b", "b/a"}, {"+/a", "b/b"}}
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			random, old := rand.New(rand.NewPCG(seed, 1)), rig.StartMosquitto(t)
			o := options{Top: quickReplay, Bridge: fmt.Sprintf("[[bridges.entries]]\nremote.topic = '$share/e/b/#'\n[[bridges]]\nname = 'old'\nserver = %q\nmqtt_ver = 'v4'", old.Address)}
			o.Bridge = "name = 'new'\n" + o.Bridge
			for _, at := range random.Perm(len(renamings))[:seed] {
				o.Sections += fmt.Sprintf("[[rewrites]]\nsource_topic = '%s'\ndest_topic = '%s'\n", renamings[at][0], renamings[at][1])
			}
			c := startCluster(t, 2, o)
			peer, brokers := c.Peer(), []*rig.Inbox{c.Inbox("#"), rig.NewInbox(t, old.Address, "#", nil)}
			places, injected := []*rig.Samples{c.samples, brokers[0].Samples, brokers[1].Samples}, 0
			for round := range 6 {
				var rows []string
				for i, bridge := range []string{"new", "old"} {
					for _, at := range random.Perm(len(patterns))[:3] {
						direction := []string{"in", "out", "both"}[random.IntN(3-i)]
						rows = append(rows, fmt.Sprintf(`{"pattern": %q, "bridge": %q, "direction": %q}`, patterns[at], bridge, direction))
					}
				}
				for _, node := range c.nodes {
					node.SetPolicies(rows...)
				}
				for _, node := range c.nodes {
					rig.Until(t, "the edit is read, and no row is pending", func() bool {
						read, all := strings.Count(node.Output(), "read the policies") > round+1, node.Rows()
						return read && len(all) >= len(rows) && !slices.ContainsFunc(all, func(row rig.Row) bool { return row.Status == policy.Pending })
					})
				}
				for _, topic := range topics {
					peer.Command(topic, fmt.Sprint(round, " mesh ", topic))
					for i, broker := range brokers {
						broker.Send(topic, fmt.Sprint(round, " broker ", i, topic))
					}
					injected++
				}
				// The next edit reaches one node first, and until then the two may well send a topic of the old broker both ways.
				seen := -1
				rig.Until(t, "nothing moves any more", func() bool {
					time.Sleep(250 * time.Millisecond)
					before, queued := seen, uint64(0)
					seen = len(places[0].All()) + len(places[1].All()) + len(places[2].All())
					for _, row := range slices.Concat(c.nodes[0].Rows(), c.nodes[1].Rows()) {
						if row.Status != policy.Error { // whose messages are parked
							queued += row.Counters.Queued
						}
					}
					return seen == before && queued == 0
				})
			}
			for place, samples := range places {
				all := samples.All()
				if len(all) <= injected {
					t.Errorf("nothing crossed to place %d, so this shows nothing", place)
				}
				// Besides the message itself, a row and the entry may each forward a copy that leads to the same name.
				for i, sample := range all {
					if count := len(slices.DeleteFunc(slices.Clone(all[i:]), func(other rig.Sample) bool { return other.Key != sample.Key || other.Payload != sample.Payload })); count > 3 {
						t.Fatalf("%q was seen %d times on %s at place %d", sample.Payload, count, sample.Key, place)
					}
				}
			}
		})
	}
}
