package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/forward/zenoh"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/test/rig"
)

const fleetRule = "[[rewrites]]\nsource_topic = 'robots/+/#'\ndest_topic = 'fleet/$1/#'\n"

func TestPubInTheMesh(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{Zenoh: "scope = 'site'", Sections: fleetRule},
		"robots/#", out("robots/+/cmd", `"max_age_ms": 9000`), `{"pattern": "robots/x/cmd", "action": "deny"}`)
	robot := s.Inbox("robots/+/cmd")
	exitsWith(t, s.Sluice, 0, argv("pub --mesh robots/$1/cmd go --json --retain --content-type text/plain -p mqtt.k=v"), `"key":"site/fleet/%241/cmd"`)
	m := robot.Message(0)
	equal(t, "the command", []string{string(m.Topic), string(m.Payload), string(m.Properties.Value(message.ContentType)), string(m.Properties.User("mqtt.k"))},
		[]string{"robots/$1/cmd", "go", "text/plain", "v"})
	equal(t, "its flag", m.Retain, true)
	exitsWith(t, s.Sluice, 0, append(argv("pub --mesh --confirm --json robots/a/cmd"), ""), `"confirmed":[{"bridge":"main","topic":"robots/a/cmd"}]`)
	equal(t, "the empty command", robot.Lines(2)[1], "robots/a/cmd ")

	exitsWith(t, s.Sluice, 0, argv("pub --mesh robots/a/state x"), "reaches no broker", `whose direction is "in"`)
	exitsWith(t, s.Sluice, 3, argv("pub --mesh --confirm robots/a/state x"), "nobody listens on site/fleet/a/state")
	exitsWith(t, s.Sluice, 1, argv("pub --mesh --confirm robots/x/cmd x"), "policies do not allow")
	exitsWith(t, s.Sluice, 2, argv("pub --confirm robots/a/cmd x"), "--confirm is for --mesh")
	exitsWith(t, s.Sluice, 2, argv("pub --mesh robots/a/cmd x --qos 2"), "--qos has no meaning")
	equal(t, "commands", len(robot.All()), 2)
}

func TestCallAndHowItsRowsAreShown(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{}, out("door/+", `"reply": {"timeout_ms": 1500}, "max_age_ms": 2000`), `{"pattern": "bell", "direction": "out"}`)
	echoing(t, s, "door/+", toResponseTopic)
	equal(t, "the answer", exitsWith(t, s.Sluice, 0, argv("call door/0 open")).Stdout, "open\n")
	exitsWith(t, s.Sluice, 0, argv("call door/0 --json"), `{"outcome":"answered","answer":{"topic":"door/0","key":"door/0","payload":""`)
	exitsWith(t, s.Sluice, 1, argv("call door/9000 open --json"), `"outcome":"failed"`, "no answer within 1.5s")
	exitsWith(t, s.Sluice, 1, argv("call door/9000 open --timeout 50ms"), "no reply came in time")
	exitsWith(t, s.Sluice, 1, argv("call bell ring"), `give the row a "reply"`)
	exitsWith(t, s.Sluice, 3, argv("call dor/0 open --json"), `"outcome":"unheard"`)
	exitsWith(t, s.Sluice, 2, argv("call door/+ open"), "wildcards")

	exitsWith(t, s.Sluice, 0, argv("policy list"), "DIRECTION", "door/+   forward  out+reply")
	findings := exitsWith(t, s.Sluice, 0, argv("check --offline"), "a call waits 1.5s", "warning  policy bell: after an outage").Stdout
	equal(t, "warnings of max_age_ms", strings.Count(findings, "set max_age_ms"), 1)
}

// Nodes that share a row stamp one key by their own clocks.
func TestSubShowsASampleThatIsOlderThanTheLast(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{}, `{"pattern": "a/stored", "retained": "cache"}`)
	live := listen(s)
	s.Device().Retain("a/stored", "0")
	live.Await(1)
	watching, peer, now := startWatching(t, s.Sluice, argv("sub --mesh a/# -n 4")...), s.Peer(), time.Now()
	for i, payload := range []string{"1", "2", "3"} {
		samples := mesh.One("a/live", []byte(payload), nil, nil)
		samples.Stamp(&samples.List[0], now.UnixNano()-int64(i)*1e6)
		rig.Must(t, peer.Put(samples, zenoh.Manner{Express: true, Slow: time.Minute}, new(uint32)))
	}
	printed := watching().Stdout
	equal(t, "the live samples", strings.Replace(printed, "a/stored 0\n", "", 1), "a/live 1\na/live 2\na/live 3\n")
}
