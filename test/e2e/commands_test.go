package e2e

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice-bridge/sluice/forward/render"
	"github.com/sluice-bridge/sluice/forward/zenoh"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/test/rig"
)

// out is an outbound row with some further fields.
func out(pattern string, fields ...string) string {
	return fmt.Sprintf(`{%s}`, strings.Join(append([]string{fmt.Sprintf(`"pattern": %q, "direction": "out"`, pattern)}, fields...), ", "))
}

func command(peer *rig.Peer, key string, first, end int) {
	for n := first; n < end; n++ {
		peer.Command(key, strconv.Itoa(n))
	}
}

func attached(pairs ...string) []byte {
	var list [][2]string
	for pair := range slices.Chunk(pairs, 2) {
		list = append(list, [2]string(pair))
	}
	return render.AppendAttachment(nil, list)
}

func refused(t *testing.T, peer *rig.Peer, key, payload string, causes ...string) {
	t.Helper()
	answer, err := peer.Request(key, payload)
	if err == nil {
		t.Fatalf("the query on %s was answered with %q", key, answer)
	}
	contains(t, "the error", err.Error(), causes...)
}

func TestAnOutRowCutsAHoleAndSendsCommandsInOrder(t *testing.T) {
	inBothVersions(t, func(t *testing.T, o options) {
		o.Broker = nil
		s := rig.StartStack(t, o, "robots/#", out("robots/+/cmd", `"priority": "high"`), out("robots/+/map"), `{"pattern": "robots/secret/#", "action": "deny"}`)
		robots, samples, peer := s.Inbox("robots/#"), listen(s), s.Peer()
		peer.Command("robots/secret/cmd", "denied")
		peer.Command("robots/r1/state", "flows in")
		command(peer, "robots/r1/cmd", 0, 500)
		command(peer, "robots/r1/map", 0, 500)
		equal(t, "repeats", numbered(t, robots.Samples, "robots/r1/cmd", 500)+numbered(t, robots.Samples, "robots/r1/map", 500), 0)
		robots.Send("robots/r1/cmd", "from the broker")
		robots.Send("robots/r1/state", "last")
		rig.Until(t, "the telemetry is through", func() bool { return countOn(samples.All(), "robots/r1/state") == 2 })
		equal(t, "messages at the broker", len(robots.Await(1002)), 1002)
		equal(t, "samples on a command's key", countOn(samples.All(), "robots/r1/cmd"), 500)
		equal(t, "forwarded", s.Settled("robots/+/cmd", 500).Forwarded, 500)
	})
}

func TestACommandKeepsItsPropertiesAndFollowsItsRow(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{Zenoh: `scope = "site"`, Sections: "[[rewrites]]\nsource_topic = 'dev/+/set'\ndest_topic = 'lamps/$1'"},
		out("dev/+/set", `"max_age_ms": 60000`), out("q0", `"qos": "0"`), out("q2", `"qos": "0/1/2"`), out("kept", `"retained": "cache"`),
		out("plain", `"retained": "drop"`), out("odd/#"))
	in, peer := s.Inbox("#"), s.Peer()
	next := 0
	send := func(c zenoh.Command) message.Message {
		rig.Must(t, peer.Send(c))
		next++
		return in.Message(next - 1)
	}
	m := send(zenoh.Command{Key: "site/lamps/7", Payload: []byte("{}"), Encoding: []byte("application/json"), Attachment: attached(render.RetainName, "true", "who", "me")})
	equal(t, "the message", fmt.Sprintf("%s %d %v %s %s", m.Topic, m.QoS, m.Retain, m.Properties.Value(message.ContentType), m.Properties.User("who")),
		"dev/7/set 1 true application/json me")
	if m.Expiry < 55 || m.Expiry > 60 {
		t.Errorf("the expiry is %d", m.Expiry)
	}
	equal(t, "QoS", [2]byte{send(zenoh.Command{Key: "site/q0"}).QoS, send(zenoh.Command{Key: "site/q2"}).QoS}, [2]byte{0, 2})
	equal(t, "a cache row retains", send(zenoh.Command{Key: "site/kept", Payload: []byte("x")}).Retain, true)
	equal(t, "a drop row retains", send(zenoh.Command{Key: "site/plain", Attachment: attached(render.RetainName, "true")}).Retain, false)
	m = send(zenoh.Command{Key: "site/kept", Delete: true})
	equal(t, "a delete clears", m.Retain && len(m.Payload) == 0, true)
	equal(t, "an escaped key", string(send(zenoh.Command{Key: "site/odd/%2A"}).Topic), "odd/*")

	for _, bad := range []zenoh.Command{{Key: "site/odd/*"}, {Key: "site/odd/a+b"}, {Key: "site/odd/x", Attachment: []byte{9, 9}}, {Key: "site/odd/x", Payload: make([]byte, 17<<20)}} {
		rig.Must(t, peer.Send(bad))
	}
	equal(t, "the drops", s.Settled("odd/#", 5).Dropped, map[string]uint64{"invalid_topic": 2, "invalid_payload": 1, "too_large": 1})
	equal(t, "a plain get's replies", len(peer.Values("site/odd/x")), 0)
	equal(t, "the next message", string(send(zenoh.Command{Key: "site/odd/last"}).Topic), "odd/last")
}

func TestAQueryIsAConfirmedPublish(t *testing.T) {
	t.Parallel()
	acl := rig.Write(t, t.TempDir(), "acl", "topic robots/#\ntopic sluice/#\ntopic read locked/#\n")
	s := rig.StartStack(t, options{Broker: []string{"acl_file " + acl}}, out("robots/+/cmd"), out("locked/#"))
	robot, peer := s.Inbox("robots/#"), s.Peer()
	receipt, err := peer.Request("robots/r1/cmd", "go")
	rig.Must(t, err)
	contains(t, "the receipt", receipt, `"topic":"robots/r1/cmd"`)
	equal(t, "the messages", robot.Lines(1), []string{"robots/r1/cmd go"})
	refused(t, peer, "robots/*/cmd", "go", "wildcard")
	refused(t, peer, "locked/door", "open", "not authorised")
	s.AwaitStatus("locked/#", policy.Active, "not authorised")
	s.BrokerLink.Break()
	s.AwaitStatus("robots/+/cmd", policy.Pending, "waiting for the broker")
	refused(t, peer, "robots/r1/cmd", "never", "the broker is away")
	s.BrokerLink.Restore()
	s.AwaitStatus("robots/+/cmd", policy.Active, "")
	peer.Command("robots/r1/cmd", "last")
	equal(t, "the messages", robot.Lines(2), []string{"robots/r1/cmd go", "robots/r1/cmd last"})
}

func TestAConfirmedPublishGoesBehindThePutsBeforeIt(t *testing.T) {
	t.Parallel()
	const rounds, puts = 100, 200
	s := rig.StartStack(t, options{}, out("robots/+/cmd"))
	robot, peer := s.Inbox("robots/#"), s.Peer()
	for round := range rounds {
		// The query shares a read with the put, and the commands after it keep that read busy.
		var others sync.WaitGroup
		others.Go(func() { command(peer, "robots/r2/cmd", round*puts, (round+1)*puts) })
		peer.Command("robots/r1/cmd", strconv.Itoa(2*round))
		_, err := peer.Request("robots/r1/cmd", strconv.Itoa(2*round+1))
		rig.Must(t, err)
		others.Wait()
	}
	equal(t, "repeats", numbered(t, robot.Samples, "robots/r1/cmd", 2*rounds), 0)
}

func TestCommandsWaitInTheSpoolAndExpireThere(t *testing.T) {
	inBothVersions(t, func(t *testing.T, o options) {
		o.Broker = nil
		s := rig.StartStack(t, o, out("orders"), out("moves", `"max_age_ms": 300`))
		robot, peer := s.Inbox("#"), s.Peer()
		s.BrokerLink.Break()
		command(peer, "orders", 0, 200)
		command(peer, "moves", 0, 10)
		rig.Until(t, "the commands are spooled", func() bool { return s.Status().Spool.Messages >= 200 })
		s.Kill()
		time.Sleep(300 * time.Millisecond)
		s.BrokerLink.Restore()
		s.Start()
		command(peer, "orders", 200, 300)
		equal(t, "repeats", numbered(t, robot.Samples, "orders", 300), 0)
		equal(t, "stale moves", countOn(robot.All(), "moves"), 0)
	})
}

func TestQoS2CommandsSurviveReconnectsWithoutARepeat(t *testing.T) {
	inBothVersions(t, func(t *testing.T, o options) {
		o.Broker = []string{"max_queued_messages 0"}
		s := rig.StartStack(t, o, out("orders", `"qos": "0/1/2"`))
		robot, peer := s.Inbox("#"), s.Peer()
		s.BrokerLink.Delay(5 * time.Millisecond)
		for round := range 5 {
			command(peer, "orders", 200*round, 200*round+200)
			robot.Await(200*round + 30)
			s.BrokerLink.Cut()
		}
		equal(t, "repeats", numbered(t, robot.Samples, "orders", 1000), 0)
	})
}

func TestCommandsKeepToTheBrokersLimits(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{Broker: []string{"max_qos 1", "max_packet_size 2000", "retain_available false", "max_inflight_messages 2"}},
		out("a", `"qos": "0/1/2"`, `"retained": "cache"`))
	robot, peer := s.Inbox("#"), s.Peer()
	for extra := range 20 {
		peer.Command("a", strings.Repeat("x", 3000+extra))
	}
	command(peer, "a", 0, 100)
	equal(t, "repeats", numbered(t, robot.Samples, "a", 100), 0)
	equal(t, "the drops", s.Settled("a", 120).Dropped, map[string]uint64{"too_large": 20})
	s.AwaitStatus("a", policy.Active, "takes only QoS 1")
	status := s.AwaitStatus("a", policy.Active, "retains nothing").Detail
	equal(t, "the warnings of a packet's size", strings.Count(status, "its packet has"), 1)
}

func TestABothRowNeverEchoesAndKeepsEqualPayloads(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 2, options{}, `{"pattern": "shared/#", "direction": "both"}`)
	device, peer := c.Inbox("#"), c.Peer()
	for range 20 {
		peer.Command("shared/x", "same")
		device.Send("shared/x", "same")
	}
	peer.Command("shared/x", "out")
	device.Send("shared/x", "in")
	c.samples.Await(42)
	device.Await(42)
	time.Sleep(500 * time.Millisecond)
	equal(t, "messages on each side", [2]int{len(c.samples.All()), len(device.All())}, [2]int{42, 42})
}

func TestBothNeedsMQTT5(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{Bridge: `mqtt_ver = "v4"`}, `{"pattern": "shared/#", "direction": "both"}`)
	s.AwaitStatus("shared/#", policy.Error, "needs MQTT 5")
}

func TestOnlyListedUsersCommandAndOnlyOnceTheRouterHasTheList(t *testing.T) {
	t.Parallel()
	broker, router := rig.StartMosquitto(t), rig.NewRouter(t)
	sluice := rig.NewSluice(t, "%s\nbridges = [{server = %q}]\nzenoh = {connect = ['tcp/%s'], config = 'login.json5', subscriber_acl = 'external'}", quickReplay, broker.Address, router.Address)
	rig.Write(t, sluice.Folder, "login.json5", `{transport: {auth: {usrpwd: {user: "sluice", password: "pw"}}}}`)
	logins := fmt.Sprintf("{transport: {auth: {usrpwd: {dictionary_file: %q}}},", rig.Write(t, sluice.Folder, "users", meshUsers))
	rows := func(user string) []string {
		return []string{out("cmd/#", fmt.Sprintf(`"acl": "override", "publishers": [%q]`, user)), readableBy("state/#", user)}
	}
	restartRouter := func() {
		if router.Process != nil {
			router.Kill()
		}
		router.Config = rig.Write(t, sluice.Folder, "router.json5", logins+sluice.Run("acl", "export").Stdout[1:])
		router.Start()
		for _, pattern := range []string{"cmd/#", "state/#"} {
			if sluice.Process != nil {
				sluice.AwaitStatus(pattern, policy.Active, "enforced by your own router")
			}
		}
	}
	sluice.SetPolicies(rows("al")...)
	restartRouter()
	sluice.Start()
	robot := rig.NewInbox(t, broker.Address, "cmd/#", nil)
	al, cy := rig.Join(t, router.Address, "al", "pw"), rig.Join(t, router.Address, "cy", "pw")
	cy.Command("cmd/x", "cy")
	refused(t, cy, "cmd/x", "cy", rig.ErrNoReply.Error())
	al.Command("cmd/x", "al")
	robot.Await(1)

	seenByAl := al.Collect("state/**", zenoh.Live)
	sluice.SetPolicies(rows("cy")...)
	for _, pattern := range []string{"cmd/#", "state/#"} {
		sluice.AwaitStatus(pattern, policy.Pending, "sluice acl export")
	}
	refused(t, al, "cmd/x", "al, who is no longer listed", "does not check")
	robot.Send("state/x", "for cy")
	sluice.AwaitRow("state/#", "has parked it", func(row rig.Row) bool { return row.Counters.Queued == 1 })
	restartRouter()
	equal(t, "forwarded", sluice.Settled("state/#", 1).Forwarded, 1)
	rig.Join(t, router.Address, "cy", "pw").Command("cmd/x", "cy at last")
	equal(t, "the commands", robot.Lines(2), []string{"cmd/x al", "cmd/x cy at last"})
	equal(t, "what al saw", len(seenByAl.All()), 0)
}

func TestCommandsThroughTheEmbeddedRouter(t *testing.T) {
	t.Parallel()
	broker, router := rig.StartMosquitto(t), rig.FreeAddress(t)
	sluice := rig.NewSluice(t, "bridges = [{server = %q}]\nzenoh = {listen = ['tcp/%s'], users_file = 'users'}", broker.Address, router)
	rig.Write(t, sluice.Folder, "users", meshUsers)
	sluice.SetPolicies(out("cmd/#", `"acl": "override", "publishers": ["al"]`), `{"pattern": "both", "direction": "both"}`)
	sluice.Start()
	robot, al := rig.NewInbox(t, broker.Address, "#", nil), rig.Join(t, router, "al", "pw")
	samples := al.Collect("both", zenoh.Live)
	refused(t, rig.Join(t, router, "cy", "pw"), "cmd/x", "cy", rig.ErrNoReply.Error())
	robot.Send("both", "in")
	samples.Await(1)
	_, err := al.Request("cmd/x", "al")
	rig.Must(t, err)
	equal(t, "the messages", robot.Lines(2), []string{"both in", "cmd/x al"})
}
