package view

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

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
			rig.Must(t, New(backend).Commands.Publish(t.Context(), "main", bridge.Publication{Topic: "door", Payload: []byte(payload), QoS: byte(qos)}))
			check(t, "payload", <-got, payload)
		}
	})
}

func TestACommandThatNobodyTakesIsNeverDone(t *testing.T) {
	onBothBackends(t, func(t *testing.T, backend transport.Backend) {
		publish := func() error {
			return New(backend).Commands.Publish(t.Context(), "main", bridge.Publication{Topic: "door"})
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
		const foreign = "another-org:main:ingress:any:1000:0"
		listed()
		victim, own := device(t, settings, "tug", nil), device(t, settings, "sluice-own", nil)
		listed("tug", "sluice-own")
		kicked, err := view.Commands.Kick(t.Context(), "main", []string{"tug", "sluice-own", foreign}, true)
		rig.Must(t, err)
		check(t, "the device", kicked[0], command.Kicked{ID: "tug"})
		for _, refused := range kicked[1:] {
			check(t, refused.ID, strings.HasPrefix(refused.Error, "it is a connection of Sluice"), true)
		}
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
		rig.Must(t, view.Commands.Publish(ctx, "main", bridge.Publication{Topic: "stored", QoS: 1, Retain: true}))
		shows("the stored value is gone", func(s Summary) bool { return s.Retained == 0 && s.Topics == 1 })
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
			topics, _ := shown(t, view, Query{Judge: noPolicy})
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
		topics, _ := shown(t, New(backend), Query{Judge: noPolicy})
		return len(topics) == 1 && topics[0].Count == seen
	})
	stop()
	roster, err := backend.Roster(t.Context())
	rig.Must(t, err)
	check(t, "absent after its stop", roster.Absent, []int{1})
}

func TestAScanTellsWhatIsStoredAndMakesNothingLookLive(t *testing.T) {
	t.Parallel()
	ctx, settings, backend := t.Context(), startBroker(t), transport.NewMemory()
	view, sensor, scanner, forwarder := New(backend), device(t, settings, "sensor", nil), newNode(backend, 1, settings), newNode(backend, 2)
	store := func(topic, payload string) {
		rig.Must(t, sensor.Publish(ctx, bridge.Publication{Topic: topic, Payload: []byte(payload), QoS: 1, Retain: true}))
	}
	scanShows := func(want string) {
		_, err := view.Commands.StartScan(ctx, "main", "#")
		rig.Must(t, err)
		rig.Until(t, "the topics are "+want, func() bool {
			var got string
			for _, topic := range listTopics(t, backend, Query{}) {
				got += fmt.Sprintf("%s=%s retained:%t stored:%t count:%d; ", topic.Topic, topic.Last.Value, topic.Retained, topic.Last.Stored, topic.Count)
			}
			return got == want
		})
	}
	scanner.run(t)
	forwarder.run(t)
	seen := batchOf(messageOf("door", "open"))
	seen.Messages[0].Retain, seen.Arrived = true, time.Now().Add(-time.Hour)
	forwarder.Observe(seen)
	store("door", "open")
	store("lamp", "on")
	scanShows("door=open retained:true stored:false count:1; lamp=on retained:true stored:true count:0; ")
	rig.Must(t, view.Commands.StopScan(ctx, "main"))
	rig.Until(t, "the scan ends", func() bool {
		tree, err := view.Tree(ctx, Query{Bridge: "main", Judge: noPolicy}, nil)
		return err == nil && !tree.Summary.Scan.Running
	})
	store("door", "")
	store("lamp", "")
	scanShows("door=open retained:false stored:false count:1; ")
}
