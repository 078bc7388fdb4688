package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/forward/zenoh"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/test/rig"
)

// countWait covers the minute after which EMQX publishes its count of drops.
const countWait = 75 * time.Second

// redeliveryWait covers the 30 seconds after which nats-server sends again what was not acknowledged.
const redeliveryWait = 45 * time.Second

// retainRate is how many values are stored a second. Past 1,000, EMQX acknowledges them and stores nothing.
const retainRate = 700

// A trial is one guarantee's own router, first topic level and client ids.
type trial struct {
	rig.T
	*broker
	root    string
	router  *rig.Router
	peer    *rig.Peer
	samples *rig.Samples
	device  *bridge.Conn
	nodes   []*rig.Sluice
	// disorder is what a row has said of messages that came late or twice.
	disorder string
}

func newTrial(t rig.T, b *broker) *trial {
	tr := &trial{T: t, broker: b, root: "sluice-test-" + strings.ToLower(rand.Text()[:8]), router: rig.StartRouter(t)}
	tr.peer = rig.Join(t, tr.router.Address)
	tr.samples = tr.peer.Collect("**", zenoh.Live)
	var err error
	tr.device, err = bridge.Visit(context.Background(), tr.own(), "device", nil)
	rig.Must(t, err)
	t.Cleanup(tr.device.Close)
	t.Cleanup(tr.endSessions)
	return tr
}

// own is the settings under the trial's client ids.
func (t *trial) own() config.Bridge {
	settings := t.settings
	settings.ClientIDPrefix = t.root
	return settings
}

// endSessions ends each session that the trial's nodes may have.
func (t *trial) endSessions() {
	members := []bridge.Member{bridge.SingleMember, {Pool: bridge.MonitorPool, Number: 1}}
	for _, pool := range []int{bridge.ConfirmedPool, bridge.ConfirmedPool + 10} {
		members = append(members, bridge.Member{Pool: pool, Number: 1}, bridge.Member{Pool: pool, Number: 1, Common: true})
	}
	for _, m := range members {
		for node := 1; node <= 2; node++ {
			if conn, err := bridge.Connect(context.Background(), t.own(), bridge.Session{ClientID: bridge.ClientID(t.own(), node, m), Clean: true}, nil); err == nil {
				conn.Close()
			}
		}
	}
}

// row is a policy for a pattern below the root, with further members of its JSON object.
func (t *trial) row(pattern string, members ...string) string {
	return "{" + strings.Join(append([]string{fmt.Sprintf(`"pattern": "%s/%s"`, t.root, pattern)}, members...), ", ") + "}"
}

// node prepares a Sluice.
func (t *trial) node(id int, rows ...string) *rig.Sluice {
	s := rig.NewSluice(t, "node_id = %d\nreplay_delay = '200ms'\nzenoh.connect = ['tcp/%s']", id, t.router.Address)
	s.Env = append(slices.Clone(t.variables),
		"SLUICE_BRIDGES_0_CLIENT_ID_PREFIX="+t.root, "SLUICE_BRIDGES_0_GROUP="+t.root, "SLUICE_BRIDGES_0_CONCURRENT_CLIENT_LIMIT=1")
	s.SetPolicies(rows...)
	t.nodes = append(t.nodes, s)
	return s
}

func (t *trial) start(rows ...string) *rig.Sluice {
	s := t.node(1, rows...)
	s.Start()
	return s
}

func (t *trial) publish(name string, payload string, qos byte, retain bool) error {
	return t.device.Publish(context.Background(), bridge.Publication{Topic: t.root + "/" + name, Payload: []byte(payload), QoS: qos, Retain: retain})
}

// count publishes the numbers from first up to end, in order.
func (t *trial) count(name string, qos byte, first, end int) {
	for n := first; n < end; n++ {
		rig.Must(t, t.publish(name, strconv.Itoa(n), qos, false))
	}
}

// each calls publish for the numbers up to count, several at a time.
func each(count int, publish func(n int) error) error {
	var group errgroup.Group
	group.SetLimit(16)
	for n := range count {
		group.Go(func() error { return publish(n) })
	}
	return group.Wait()
}

// retain stores some values below a level until the trial ends.
func (t *trial) retain(level string, count int) {
	store := func(payload string) error {
		pace := rate.NewLimiter(retainRate, 16)
		return each(count, func(n int) error {
			return cmp.Or(pace.Wait(context.Background()), t.publish(level+"/"+strconv.Itoa(n), payload, 1, true))
		})
	}
	t.Cleanup(func() { _ = store("") })
	rig.Must(t, store("stored"))
}

// stream publishes numbers at QoS 1 while something is done, and returns how many.
func (t *trial) stream(name string, during func()) (sent int) {
	ctx, stop := context.WithCancel(context.Background())
	var publisher sync.WaitGroup
	var err error
	publisher.Go(func() {
		for ; (ctx.Err() == nil || sent < 100) && err == nil; sent++ {
			err = t.publish(name, strconv.Itoa(sent), 1, false)
			time.Sleep(5 * time.Millisecond)
		}
	})
	defer func() {
		stop()
		publisher.Wait()
		rig.Must(t, err)
	}()
	during()
	return sent
}

// arrivals is how the numbers of one topic have come.
type arrivals struct{ distinct, repeats, late int }

func (t *trial) arrived(name string) (a arrivals) {
	seen, highest := map[int]bool{}, -1
	for _, sample := range t.samples.All() {
		switch n, err := strconv.Atoi(sample.Payload); {
		case sample.Key != t.root+"/"+name || err != nil:
		case seen[n]:
			a.repeats++
		default:
			if n < highest {
				a.late++
			}
			seen[n], highest, a.distinct = true, max(highest, n), a.distinct+1
		}
	}
	return a
}

// flush returns once a topic has delivered all that it is going to. It repeats its mark, which a full queue may drop.
func (t *trial) flush(name string) {
	mark := rig.Sample{Key: t.root + "/" + name, Payload: "end " + rand.Text()}
	rig.Until(t, "a last message has come through on "+name, func() bool {
		rig.Must(t, t.publish(name, mark.Payload, 1, false))
		time.Sleep(100 * time.Millisecond)
		return slices.ContainsFunc(t.samples.All(), func(s rig.Sample) bool { return s.Key == mark.Key && s.Payload == mark.Payload })
	})
}

// expect fails unless some numbers have all come. They have to come in order and, unless they may repeat, once, or a row has to say so.
func (t *trial) expect(name string, count int, mayRepeat bool) {
	t.flush(name)
	within(redeliveryWait, func() bool { return t.arrived(name).distinct >= count })
	switch a := t.arrived(name); {
	case a.distinct != count:
		t.Fatalf("of %d messages, %d arrived", count, a.distinct)
	case a.late > 0, a.repeats > 0 && !mayRepeat:
		t.disorder = t.awaitWarning("behind newer ones", fmt.Sprintf("of %d messages, %d came late and %d again", count, a.late, a.repeats))
	}
}

// warning returns the part of a row's status that holds some text, or else empty.
func (t *trial) warning(text string) string {
	for _, s := range t.nodes {
		for _, row := range s.Rows() {
			for part := range strings.SplitSeq(row.Detail, "; ") {
				if strings.Contains(part, text) {
					return part
				}
			}
		}
	}
	return ""
}

// awaitWarning fails with what is missing unless a row comes to have a warning with some text.
func (t *trial) awaitWarning(text, missing string) string {
	var found string
	if !within(countWait, func() bool {
		found = t.warning(text)
		return found != ""
	}) {
		t.Fatalf("%s, and no row says so", missing)
	}
	return missing + ": " + found
}

// within reports whether a condition comes to hold in time.
func within(limit time.Duration, holds func() bool) bool {
	for deadline := time.Now().Add(limit); !holds(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}
