package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/forward/ros2"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/test/rig"
)

const (
	twistType, stringType = "geometry_msgs/msg/Twist", "std_msgs/msg/String"
	volatile, latched     = "::,10:,:,:,,", ":1:,1:,:,:,,"

	driveEntry = `"ros2": [{"type": "geometry_msgs/msg/Twist", "topic": "$1/cmd_vel", "fields": {"v": "linear.x", "id": {"template": "$1"}}}]`
	sayEntry   = `"ros2": [{"type": "std_msgs/msg/String", "format": "text"}]`
)

func TestOneRowTakesAFleetsROSCommands(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{Top: quickReplay, Zenoh: `scope = "site"`}, "bots/#", out("bots/+/drive", driveEntry), `{"pattern": "bots/r9/#", "action": "deny"}`)
	node, device, bots := s.ROSNode(), s.Device(), s.Inbox("bots/+/drive")
	for _, name := range []string{"amr-7", "42", "twin-a", "twin.a", "r9"} {
		device.Send("bots/"+name+"/state", "idle")
	}
	node.AwaitOffers(ros2.SubscriberKind, "/amr_7/cmd_vel", "/n42/cmd_vel", "/twin_a/cmd_vel")
	withdraw := node.Advertise(ros2.PublisherKind, node.Message("/r1/cmd_vel", twistType, "{}").Key, volatile)
	node.AwaitOffers(ros2.SubscriberKind, "/amr_7/cmd_vel", "/n42/cmd_vel", "/r1/cmd_vel", "/twin_a/cmd_vel")

	stop := func(robot string) mesh.Command { return node.Message("/"+robot+"/cmd_vel", twistType, "{}") }
	short, bare, otherHash := stop("r3"), stop("r2"), stop("r1")
	short.Payload, bare.Attachment, otherHash.Key = short.Payload[:20], nil, otherHash.Key[:len(otherHash.Key)-4]+"0000"
	for _, bad := range []mesh.Command{short, bare, otherHash, node.Message("/r4/cmd_vel", "geometry_msgs/TwistStamped", "{}")} {
		rig.Must(t, node.Send(bad))
	}
	for _, name := range []string{"amr_8", "twin_a", "r9", "amr_7", "n42", "r1"} {
		node.Publish("/"+name+"/cmd_vel", twistType, `{"linear": {"x": 0.5}}`)
	}
	node.Command("site/bots/r1/drive", "plain")
	equal(t, "the commands", bots.Lines(4), []string{
		`bots/amr-7/drive {"v":0.5,"id":"amr-7"}`, `bots/42/drive {"v":0.5,"id":"42"}`, `bots/r1/drive {"v":0.5,"id":"r1"}`, "bots/r1/drive plain",
	})
	equal(t, "the content type", string(bots.Message(0).Properties.Value(message.ContentType)), "application/json")
	account := s.Settled("bots/+/drive", 10)
	equal(t, "the drops", account.Dropped, map[string]uint64{"invalid_payload": 4, "unknown_name": 2})
	equal(t, "the entry's count", account.Outputs[0].Published, 3)
	contains(t, "the recent drops", fmt.Sprint(s.Status().Drops), "ends too soon", "33 bytes", "another hash", "TwistStamped", "amr_8", `"bots/twin-a/drive" or "bots/twin.a/drive"`)

	withdraw()
	withdraw = node.Advertise(ros2.PublisherKind, otherHash.Key, volatile)
	s.AwaitStatus("bots/+/drive", policy.Active, "/tester publishes /r1/cmd_vel in vain, because its geometry_msgs/msg/Twist has another hash")
	withdraw()
	s.AwaitRow("bots/+/drive", "the warning has gone", func(row rig.Row) bool { return !strings.Contains(row.Detail, "in vain") })

	s.Edit("bots/#", out("bots/+/drive", driveEntry), `{"pattern": "bots/twin-a/#", "action": "deny"}`)
	s.Stop()
	s.Start()
	node.Publish("/amr_7/cmd_vel", twistType, "{}")
	node.Publish("/twin_a/cmd_vel", twistType, "{}")
	equal(t, "the commands after a restart", bots.Lines(6)[4:], []string{`bots/amr-7/drive {"v":0,"id":"amr-7"}`, `bots/twin.a/drive {"v":0,"id":"twin.a"}`})
	s.Edit("bots/#")
	node.AwaitOffers(ros2.SubscriberKind)
}

func TestAROSNameLeadsThroughRewriteRulesToTheBrokerThatKnowsIt(t *testing.T) {
	t.Parallel()
	second := rig.StartMosquitto(t)
	s := rig.StartStack(t, options{Top: quickReplay, Sections: fmt.Sprintf("[[bridges]]\nname = 'second'\nserver = %q\n", second.Address) +
		"[[rewrites]]\nsource_topic = 'dev/+/+'\ndest_topic = 'lamps/$2/$1'"},
		"dev/+/state", out("dev/+/say", sayEntry), out("dev/+/ring", `"ros2": [{"type": "std_srvs/srv/Trigger"}]`))
	node, first, other := s.ROSNode(), s.Inbox("dev/+/+"), rig.NewInbox(t, second.Address, "dev/+/+", nil)
	first.Send("dev/a-1/state", "on")
	other.Send("dev/a.1/state", "on")
	other.Send("dev/b-2/state", "on")
	other.Send("dev/c3/state", "on")
	node.AwaitOffers(ros2.ServerKind, "/lamps/ring/a_1", "/lamps/ring/b_2", "/lamps/ring/c3")
	for _, name := range []string{"b_2", "c3"} {
		contains(t, name, node.CallService("/lamps/ring/"+name, "std_srvs/Trigger", "{}"), `"success":true`)
	}
	contains(t, "a device on both", node.CallService("/lamps/ring/a_1", "std_srvs/Trigger", "{}"), `"success":false`, "dev/a-1/ring on main or dev/a.1/ring on second")
	node.Publish("/lamps/say/b_2", stringType, `{"data": "one"}`)
	node.Publish("/lamps/say/a_1", stringType, `{"data": "both"}`)
	equal(t, "the first broker", first.Lines(2)[1:], []string{"dev/a-1/say both"})
	equal(t, "the second", other.Lines(7)[3:], []string{"dev/b-2/ring {}", "dev/c3/ring {}", "dev/b-2/say one", "dev/a.1/say both"})
	equal(t, "the drops", s.Settled("dev/+/say", 3).Dropped, map[string]uint64{})
	s.SetPolicies(`{"pattern": "dev/+/say", "direction": "both", ` + sayEntry + "}")
	s.AwaitStatus("dev/+/say", policy.Error, "ros2 entries convert one way")
}

func TestANewRowKnowsTheDevicesThatCameBeforeIt(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{Top: quickReplay}, "bots/#")
	s.Device().Send("bots/amr-7/state", "idle")
	s.Settled("bots/#", 1)
	s.Edit("bots/#", out("bots/+/drive", driveEntry))
	s.ROSNode().AwaitOffers(ros2.SubscriberKind, "/amr_7/cmd_vel")
}

func TestAStoredValueShowsItsDevice(t *testing.T) {
	t.Parallel()
	s := rig.NewStack(t, options{Top: quickReplay}, `{"pattern": "bots/#", "retained": "cache"}`, out("bots/+/drive", driveEntry))
	device := s.Device()
	device.Retain("bots/amr-7/online", "true")
	device.Retain("bots/amr_7/drive", "a command, which shows no device")
	s.Start()
	node, bot := s.ROSNode(), s.Inbox("bots/amr-7/drive")
	node.AwaitOffers(ros2.SubscriberKind, "/amr_7/cmd_vel")
	node.Publish("/amr_7/cmd_vel", twistType, "{}")
	bot.Await(1)
}

func TestARowInErrorParksItsROSCommands(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{}, out("say", sayEntry))
	node, speaker := s.ROSNode(), s.Inbox("say")
	s.SetPolicies(out("say", strings.Replace(sayEntry, "String", "Strng", 1)))
	s.AwaitStatus("say", policy.Error, `did you mean "std_msgs/msg/String"`)
	node.Publish("/say", stringType, `{"data": "kept"}`)
	s.AwaitRow("say", "the command is parked", func(row rig.Row) bool { return row.Counters.Queued == 1 })
	s.Edit(out("say", sayEntry))
	equal(t, "the commands", speaker.Lines(1), []string{"say kept"})
}

func TestOnlyACachingRowTakesAPublishersHistory(t *testing.T) {
	t.Parallel()
	s := rig.NewStack(t, options{}, out("plain", sayEntry), out("mode", sayEntry, `"retained": "last"`), out("old", sayEntry, `"retained": "last", "max_age_ms": 60000`))
	node, device := s.ROSNode(), s.Inbox("#")
	var asked atomic.Int64
	for _, name := range []string{"/plain", "/mode", "/old"} {
		stored := node.Message(name, stringType, `{"data": "stored"}`)
		attachment, _ := ros2.ReadAttachment(stored.Attachment)
		attachment.Time -= time.Hour.Nanoseconds()
		// ROS replies on the data key, which Zenoh allows only if the query has asked for any.
		_, err := node.Serve(stored.Key+"/@adv/pub/1/uhlc/_", func(query mesh.Query) {
			defer query.Close()
			_ = query.Reply(mesh.One(stored.Key, stored.Payload, nil, attachment.Append(nil)), 0)
			asked.Add(1)
		})
		rig.Must(t, err)
	}
	advertise := func(name string) {
		node.Advertise(ros2.PublisherKind, node.Message(name, stringType, "{}").Key, latched)
	}
	advertise("/plain")
	advertise("/mode")
	s.Start()
	advertise("/old")
	equal(t, "the history", device.Lines(1), []string{"mode stored"})
	equal(t, "its retain flag", device.Message(0).Retain, true)
	equal(t, "the drops of the row with an age", s.Settled("old", 1).Dropped, map[string]uint64{"expired": 1})

	// Another publisher's token brings the stored value again, which is older by then.
	node.Publish("/mode", stringType, `{"data": "live"}`)
	device.Await(2)
	advertise("/mode")
	rig.Until(t, "the history is asked for again", func() bool { return asked.Load() == 3 })
	node.Publish("/mode", stringType, `{"data": "last"}`)
	equal(t, "the commands", device.Lines(3), []string{"mode stored", "mode live", "mode last"})
}

func TestNodesShareNamesAndCountersAndIgnoreEachOthersSamples(t *testing.T) {
	t.Parallel()
	const (
		orders = `"ros2": [{"type": "std_msgs/msg/String", "topic": "$1/talk", "fields": {"n": {"counter": true}, "at": {"now": true}, "text": "data"}}]`
		states = `{"pattern": "bots/+/state", "ros2": [{"type": "std_msgs/msg/String", "topic": "$1/talk", "format": "text"}]}`
	)
	c := startCluster(t, 2, options{Top: quickReplay}, states, out("bots/+/order", orders))
	node, bot := c.ROSNode(), c.Inbox("bots/+/order")
	c.Device().Send("bots/amr-7/state", "from the device")
	node.AwaitOffers(ros2.SubscriberKind, "/amr_7/talk", "/amr_7/talk")
	c.Device().Send("bots/amr-7/state", "once both have heard of it")
	sent := 0
	order := func(count int) {
		for range count {
			node.Publish("/amr_7/talk", stringType, fmt.Sprintf(`{"data": "%d"}`, sent))
			sent++
		}
		bot.Await(sent)
	}
	order(3)
	for _, restarted := range slices.Concat(c.nodes, c.nodes) {
		equal(t, "the exit code", restarted.Stop(), 0)
		order(3)
		restarted.Start()
		c.awaitGreen(c.nodes...)
		order(3)
	}
	for _, each := range c.nodes {
		each.Stop()
	}
	c.nodes[1].Start()
	order(3)

	last := 0
	for i, sample := range bot.All() {
		var got struct {
			N    int
			At   time.Time
			Text string
		}
		rig.Must(t, json.Unmarshal([]byte(sample.Payload), &got))
		if sample.Key != "bots/amr-7/order" || got.Text != strconv.Itoa(i) || got.N <= last || i < 3 && got.N != i+1 || got.At.IsZero() {
			t.Fatalf("order %d is %s %s, after number %d", i, sample.Key, sample.Payload, last)
		}
		last = got.N
	}
}
