package view

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/statepub/command"
	"github.com/sluice-bridge/sluice/statepub/transport"
	"github.com/sluice-bridge/sluice/test/rig"
)

func startBroker(t *testing.T) config.Bridge {
	return rig.Settings(t, rig.StartMosquitto(t, rig.LogTopics).Address, "admin.kind", "mosquitto-log", "admin.kick", "takeover")
}

// run starts a node, and returns once it is alive.
func (n *node) run(t *testing.T) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var group sync.WaitGroup
	group.Go(func() { n.Run(ctx) })
	stop = func() {
		cancel()
		group.Wait()
	}
	t.Cleanup(stop)
	rig.Until(t, "the node is alive", func() bool {
		roster, _ := n.backend.Roster(ctx)
		return slices.Contains(roster.Alive, n.id)
	})
	return stop
}

func device(t *testing.T, settings config.Bridge, id string, receive func(*message.Batch)) *bridge.Conn {
	conn, err := bridge.Connect(t.Context(), settings, bridge.Session{ClientID: id, Clean: true}, receive)
	rig.Must(t, err)
	t.Cleanup(conn.Close)
	return conn
}

func TestOneOfTheNodesPublishesOnce(t *testing.T) {
	onBothBackends(t, func(t *testing.T, backend transport.Backend) {
		settings, got := startBroker(t), make(chan string, 100)
		_, err := device(t, settings, "listener", func(batch *message.Batch) {
			for _, m := range batch.Messages {
				got <- string(m.Payload)
			}
		}).Subscribe(t.Context(), bridge.Filter{Text: "door"})
		rig.Must(t, err)
		newNode(backend, 1, settings).run(t)
		newNode(backend, 2, settings).run(t)
		for qos, payload := range []string{"a", "b", "c"} {
			rig.Must(t, New(backend).Commands.Publish(t.Context(), "main", command.Publication{Topic: "door", Payload: []byte(payload), QoS: byte(qos)}))
			check(t, "payload", <-got, payload)
		}
	})
}

func TestACommandThatNobodyTakesIsNeverDone(t *testing.T) {
	onBothBackends(t, func(t *testing.T, backend transport.Backend) {
		publish := func() error {
			return New(backend).Commands.Publish(t.Context(), "main", command.Publication{Topic: "door"})
		}
		check(t, "refused with no node", errors.Is(publish(), command.ErrUnclaimed), true)
		newNode(backend, 1).run(t)
		check(t, "refused with no node of that bridge", errors.Is(publish(), command.ErrUnclaimed), true)
	})
}

func TestClientsAreListedAndKicked(t *testing.T) {
	onBothBackends(t, func(t *testing.T, backend transport.Backend) {
		settings, view := startBroker(t), New(backend)
		newNode(backend, 1, settings).run(t)
		listed := func(want ...string) {
			rig.Until(t, "the clients are "+strings.Join(want, ", "), func() bool {
				list, _ := view.Clients(t.Context(), "main")
				if list == nil || list.Problem != "" {
					return false
				}
				follower := func(c command.Client) bool { return bridge.Owns(settings, c.ID) }
				return slices.EqualFunc(slices.DeleteFunc(slices.Clone(list.Clients), follower), want, func(c command.Client, id string) bool {
					return c.ID == id && c.Own == (id == "sluice-own")
				})
			})
		}
		listed()
		victim, own := device(t, settings, "tug", nil), device(t, settings, "sluice-own", nil)
		listed("tug", "sluice-own")
		kicked, err := view.Commands.Kick(t.Context(), "main", []string{"tug", "sluice-own"})
		rig.Must(t, err)
		check(t, "outcomes", kicked, []command.Kicked{{ID: "tug"}, {ID: "sluice-own", Error: "it is one of Sluice's own connections"}})
		rig.Until(t, "the client is cut off", func() bool { return victim.Err() != nil })
		listed("sluice-own")
		rig.Must(t, own.Err())
	})
}

func TestScan(t *testing.T) {
	onBothBackends(t, func(t *testing.T, backend transport.Backend) {
		ctx, settings, view := t.Context(), startBroker(t), New(backend)
		sensor := device(t, settings, "sensor", nil)
		rig.Must(t, sensor.Publish(ctx, bridge.Publication{Topic: "stored", Payload: []byte("1"), QoS: 2, Retain: true}))
		newNode(backend, 1, settings).run(t)
		scan, err := view.Commands.StartScan(ctx, "main", "#")
		rig.Must(t, err)
		check(t, "granted", scan.Granted, 2)
		rig.Must(t, sensor.Publish(ctx, bridge.Publication{Topic: "live", Payload: []byte("2"), QoS: 1}))
		shows := func(what string, holds func(Summary) bool) {
			rig.Until(t, what, func() bool {
				tree, err := view.Tree(ctx, Query{Bridge: "main", Judge: noPolicy}, nil)
				return err == nil && tree.Summary.Scan != nil && holds(tree.Summary)
			})
		}
		shows("both topics are found", func(s Summary) bool {
			return s.Topics == 2 && s.Retained == 1 && s.Scan.Messages == 2 && s.Scan.Running
		})
		check(t, "at QoS 2", names(listTopics(t, backend, Query{QoS2: true, NotForwarded: true})), []string{"stored"})

		rig.Must(t, view.Commands.StopScan(ctx, "main"))
		shows("the scan ends", func(s Summary) bool { return !s.Scan.Running })
		rig.Must(t, view.Commands.Publish(ctx, "main", command.Publication{Topic: "stored", QoS: 1, Retain: true}))
		shows("the stored value is gone", func(s Summary) bool { return s.Retained == 0 })
	})
}

func TestAFrozenOrRestartedRedisLosesNoCount(t *testing.T) {
	t.Parallel()
	server := rig.StartRedis(t)
	backend := openRedis(t, server.URL, "org")
	n, view := newNode(backend, 1), New(backend)
	stop := n.run(t)
	shows := func(count uint64) {
		rig.Until(t, "the count is posted", func() bool {
			topics, _, _ := view.Topics(t.Context(), Query{Judge: noPolicy})
			return len(topics) == 1 && topics[0].Count == count && n.Health()[0].OK
		})
	}
	n.see("a", "1")
	shows(1)

	server.Freeze()
	seen := uint64(1)
	rig.Until(t, "Redis is reported away", func() bool {
		n.see("a", "1")
		seen++
		return strings.Contains(n.Health()[0].Detail, server.Address)
	})
	if _, _, err := view.Nodes(t.Context()); err == nil {
		t.Error("the view did not notice that Redis is frozen")
	}
	server.Thaw()
	shows(seen)

	server.Kill()
	server.Start()
	rig.Until(t, "a new view sees the whole state", func() bool {
		topics, _, _ := New(backend).Topics(t.Context(), Query{Judge: noPolicy})
		return len(topics) == 1 && topics[0].Count == seen
	})
	stop()
	roster, err := backend.Roster(t.Context())
	rig.Must(t, err)
	check(t, "absent after its stop", roster.Absent, []int{1})
}
