package admin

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
	"github.com/sluice-bridge/sluice/test/rig"
)

func describe(list List) string {
	var clients []string
	for _, c := range list.Clients {
		if !strings.HasPrefix(c.ID, "sluice-") {
			clients = append(clients, fmt.Sprintf("%s|%s|%s|%d", c.ID, c.Username, c.Protocol, c.Subscriptions))
		}
	}
	slices.Sort(clients)
	return strings.Join(clients, ", ")
}

func TestLogLines(t *testing.T) {
	const connect = "N New client connected from 10.0.0.1:5000 as "
	for name, c := range map[string]struct {
		lines []string
		want  string
	}{
		"a takeover is one client": {[]string{connect + "a (p2, c1, k60).", "E Client a already connected, closing old connection.", connect + "a (p5, c1, k60, u'ann')."}, "a|ann|5|-1"},
		"filters are a set": {[]string{
			connect + "a b (p1, c1, k60).", "M/subscribe a b 1 x y", "M/subscribe a b 0 x y", "M/subscribe a b 0 z", "M/unsubscribe a b z", "M/unsubscribe a b never",
		}, "a b||3.1|1"},
		"a resumed session keeps its filters": {[]string{
			connect + "a (p4, c0, k60).", "M/subscribe a 1 x", "N Client a disconnected.", connect + "a (p4, c0, k60).", connect + "old (p4, c0, k60).",
		}, "a||3.1.1|1, old||3.1.1|-1"},
		"an earlier client is known once it subscribes": {[]string{"M/subscribe a 1 x", "M/subscribe victim 1 b 1 x"}, "a|||1"},
		"an id that mimics a tail names nobody":         {[]string{connect + "victim (p5, c1, k60, u'x (p5, c1, k60, u'y')."}, ""},
		"an id that mimics an ending removes only itself": {[]string{
			connect + "a (p5, c1, k60).", connect + "a disconnected due to x (p5, c1, k60).", "N Client a disconnected due to x disconnected.",
		}, "a||5|-1"},
	} {
		r := newRegister()
		for _, line := range c.lines {
			topic, payload, _ := strings.Cut(line, " ")
			r.read(logTopics+topic, "1700000000: "+payload, time.Now())
		}
		check(t, name, describe(r.list()), c.want)
	}
	for _, ending := range []string{
		"Client a b disconnected.", "Client a b closed its connection.", "Client a b has exceeded timeout, disconnecting.",
		"Client a b disconnected due to protocol error.", "Client a b disconnected: Broken pipe.", "Client a b been disconnected by administrative action.",
		"Bad socket read/write on client a b: Success", "Client a b [10.0.0.1:5000] disconnected: connection closed by client.",
	} {
		r := newRegister()
		r.notice(connect[2:]+"a b (p5, c1, k60).", time.Now())
		r.notice(ending, time.Now())
		check(t, ending, fmt.Sprint(len(r.sessions), r.remembered), "0 0")
	}
}

type brokerTest struct {
	*testing.T
	broker   *rig.Mosquitto
	settings config.Bridge
	adapter  Adapter
	folder   string
}

func startBroker(t *testing.T, lines ...string) *brokerTest {
	t.Parallel()
	broker := rig.StartMosquitto(t, append(lines, "sys_interval 1")...)
	settings := rig.Settings(t, broker.Address, "admin.kind", "mosquitto-log", "reconnect_interval", "50ms")
	return &brokerTest{T: t, broker: broker, settings: settings, folder: t.TempDir()}
}

func (b *brokerTest) follow() (stop func()) {
	b.adapter = New(b.settings, b.folder)
	ctx, cancel := context.WithCancel(context.Background())
	var group sync.WaitGroup
	group.Go(func() { b.adapter.Run(ctx) })
	stop = func() {
		cancel()
		group.Wait()
	}
	b.Cleanup(stop)
	b.await("the log is followed", func(List) bool { return true })
	return stop
}

func (b *brokerTest) await(what string, holds func(List) bool) {
	b.Helper()
	rig.Until(b, what, func() bool {
		list, err := b.adapter.List(b.Context())
		return err == nil && holds(list)
	})
}

func (b *brokerTest) connect(id string) *bridge.Conn {
	conn, err := bridge.Connect(b.Context(), b.settings, bridge.Session{ClientID: id, Clean: true}, nil)
	rig.Must(b, err)
	b.Cleanup(conn.Close)
	return conn
}

func TestMosquitto(t *testing.T) {
	b := startBroker(t, rig.LogTopics)
	b.connect("early")
	b.settings.Admin.Kick = "takeover"
	b.follow()
	b.settings.Username = config.NewSecret("ann")
	tug := b.connect("tug 7")
	_, err := tug.Subscribe(t.Context(), bridge.Filter{Text: "orders/#"})
	rig.Must(t, err)
	b.settings.Version = "v4"
	b.connect("cart")
	b.await("all but the early one are known", func(list List) bool {
		return describe(list) == "cart|ann|3.1.1|0, tug 7|ann|5|1" && list.Total == 4 && list.Note != ""
	})

	rig.Must(t, b.adapter.Kick(t.Context(), "tug 7", false))
	rig.Until(t, "the client is cut off", func() bool { return tug.Err() != nil })
	b.await("it is off the list", func(list List) bool { return describe(list) == "cart|ann|3.1.1|0" })

	b.broker.Kill()
	b.broker.Start(rig.LogTopics)
	b.await("the list starts afresh", func(list List) bool { return describe(list) == "" })
}

func TestStockMosquittoSaysWhatToSet(t *testing.T) {
	b := startBroker(t)
	b.follow()
	tug := b.connect("tug")
	b.await("the note names the setting", func(list List) bool { return strings.Contains(list.Note, "log_dest topic") })
	if err := b.adapter.Kick(t.Context(), "tug", true); err == nil || !strings.Contains(err.Error(), `admin.kick = "takeover"`) {
		t.Errorf("got %v, want a refusal that names the setting", err)
	}
	rig.Must(t, tug.Publish(t.Context(), bridge.Publication{Topic: "still/here", QoS: 1}))
}

func TestClientsAreRecalledAfterARestartOfSluice(t *testing.T) {
	b := startBroker(t, rig.LogTopics)
	b.settings.Admin.Kick = "takeover"
	stop := b.follow()
	tug, cart := b.connect("tug"), b.connect("cart")
	b.await("both are known, on a broker that has run for a while", func(list List) bool {
		m := b.adapter.(*mosquitto)
		m.mutex.Lock()
		defer m.mutex.Unlock()
		started := m.register.startedBy
		return describe(list) == "cart||5|0, tug||5|0" && !started.IsZero() && m.register.readAt.Sub(started) > 3*time.Second
	})
	stop()
	b.follow()
	unconfirmed := func(want ...string) {
		b.await(fmt.Sprint("the unconfirmed clients are ", want), func(list List) bool {
			var got []string
			for _, client := range list.Clients {
				if client.Unconfirmed {
					got = append(got, client.ID)
				}
			}
			return slices.Equal(slices.Sorted(slices.Values(got)), want)
		})
	}
	unconfirmed("cart", "tug")
	_, err := cart.Subscribe(t.Context(), bridge.Filter{Text: "orders"})
	rig.Must(t, err)
	unconfirmed("tug")
	check(t, "a kick is refused", errors.Is(b.adapter.Kick(t.Context(), "tug", false), ErrUnconfirmed), true)
	rig.Must(t, b.adapter.Kick(t.Context(), "tug", true))
	rig.Until(t, "the client is cut off", func() bool { return tug.Err() != nil })
}

func TestTheSessionOfAClientThatHasLeftIsKept(t *testing.T) {
	b := startBroker(t, rig.LogTopics)
	b.settings.Admin.Kick = "takeover"
	resume := func() *bridge.Conn {
		conn, err := bridge.Connect(t.Context(), b.settings, bridge.Session{ClientID: "tug", Expiry: time.Hour}, nil)
		rig.Must(t, err)
		return conn
	}
	early := resume()
	b.follow()
	early.Close()
	rig.Until(t, "the log tells of it", func() bool { return errors.Is(b.adapter.Kick(t.Context(), "tug", false), ErrGone) })
	check(t, "refused even with force", errors.Is(b.adapter.Kick(t.Context(), "tug", true), ErrGone), true)
	back := resume()
	defer back.Close()
	check(t, "its session", back.SessionPresent, true)
}
