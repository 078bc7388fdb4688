package e2e

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/forward/zenoh"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/test/rig"
)

func TestPublishersByATopicLevelThatTheBrokerPins(t *testing.T) {
	t.Parallel()
	broker := rig.NewMosquitto(t)
	broker.SetPassword("al", "pw")
	broker.Start(broker.SetPassword("bo", "pw"), "acl_file "+rig.Write(t, broker.Folder, "acl", "topic read #\npattern write +/%u/#\n"))
	sluice, peer := newNodeOn(t, broker.Address, `[identity]
		username_level = 2
		[acl]
		publishers = ["al"]
		[[rewrites]]
		source_topic = "cmd/+/#"
		dest_topic = "cmd/al/#"`, "cmd/#", `{"pattern": "log/#", "acl": "override", "publishers": ["bo"]}`)
	sluice.Start()
	samples := peer.Collect("**", zenoh.Live)
	for _, user := range []string{"bo", "al"} {
		device := rig.NewDevice(t, broker.Address, "username", user, "password", "pw")
		device.Send("cmd/"+user+"/go", user)
		device.Send("log/"+user, user)
	}
	equal(t, "the samples", slices.Sorted(slices.Values(samples.Lines(2))), []string{"cmd/al/go al", "log/bo bo"})
	for _, pattern := range []string{"cmd/#", "log/#"} {
		equal(t, "the drops of "+pattern, sluice.Settled(pattern, 2).Dropped, map[string]uint64{"acl": 1})
	}
	posing := sluice.Run("pub", "cmd/al/go", "x", "--username", "bo", "--password", "pw")
	contains(t, "publishing under another's name", posing.Stderr, "does not let this user publish on cmd/al/go")
}

func TestPublishersByTheLastStampedProperty(t *testing.T) {
	t.Parallel()
	s := rig.NewStack(t, options{Sections: "[identity]\nusername_property = 'user'"}, `{"pattern": "#", "retained": "cache", "acl": "override", "publishers": ["al"]}`)
	device := s.Device()
	post := func(topic string, stamps ...string) {
		p := bridge.Publication{Topic: topic, Payload: []byte("x"), QoS: 1, Retain: true}
		for _, stamp := range stamps {
			p.UserProperties = append(p.UserProperties, [2]string{"user", stamp})
		}
		device.Post(p)
	}
	post("stored/listed", "al")
	post("stored/unlisted", "bo")
	s.Start()
	samples, peer := listen(s), s.Peer()
	post("bare")
	post("forged", "al", "bo")
	post("listed", "bo", "al")
	equal(t, "the samples", samples.Lines(1), []string{"listed x"})
	equal(t, "the drops", s.Settled("#", 3).Dropped, map[string]uint64{"acl": 2})
	rig.Until(t, "the live value is cached", func() bool { return len(peer.Values("listed")) == 1 })
	equal(t, "the cache", peer.Values("**"), map[string]string{"stored/listed": "x", "listed": "x"})
}

func TestAListThatCannotBeEnforcedIsNeverGreen(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{}, "#", `{"pattern": "p/#", "acl": "override", "publishers": ["al"]}`, `{"pattern": "s/#", "acl": "override", "subscribers": ["al"]}`)
	s.AwaitStatus("p/#", policy.Error, "set username_level or username_property")
	s.AwaitStatus("s/#", policy.Error, "only a Zenoh router with logins")
	samples, device := listen(s), s.Device()
	for _, topic := range []string{"p/al", "s/al", "open"} {
		device.Send(topic, "x")
	}
	equal(t, "the samples", samples.Lines(1), []string{"open x"})

	s.Stop()
	s.Configure("%s", s.Configuration(options{Top: `state_dir = "fresh"`, Sections: "[acl]\nsubscribers = ['al']"}))
	s.Start()
	s.AwaitStatus("#", policy.Error, "it inherits the workspace lists")
}

const meshUsers = "al:pw\r\nbo:pw\r\ncy:pw\r\nsluice:pw\r\n"

func readableBy(pattern string, users ...string) string {
	return fmt.Sprintf(`{"pattern": %q, "retained": "cache", "acl": "override", "subscribers": %s}`, pattern, strings.ReplaceAll(fmt.Sprintf("%q", users), " ", ","))
}

var (
	nestedLists = []string{readableBy("a/#", "al"), readableBy("a/bo/#", "bo"), readableBy("a/open", "*"), readableBy("none"), readableBy("z", "*")}
	nestedReads = map[string]string{"al": "a/1 a/open z", "bo": "a/bo/1 a/open z", "cy": "a/open z"}
)

// checkReaders publishes under each of nestedLists, and checks which keys each user gets: live, by a get, and as history.
func checkReaders(t *testing.T, sluice *rig.Sluice, router string, device *rig.Device, payload string, reads map[string]string) {
	t.Helper()
	peers, live := map[string]*rig.Peer{}, map[string]*rig.Samples{}
	for user := range reads {
		peers[user] = rig.Join(t, router, user, "pw")
		live[user] = peers[user].Collect("site/**", zenoh.Live)
	}
	rows := sluice.Rows()
	for i, topic := range []string{"a/1", "a/bo/1", "a/open", "none", "z"} {
		device.Retain(topic, payload)
		sluice.Settled(rows[i].Pattern, rows[i].Counters.Received+1) // there is no order between rows
	}
	for user, topics := range reads {
		values, lines := map[string]string{}, []string(nil)
		for topic := range strings.FieldsSeq(topics) {
			values["site/"+topic], lines = payload, append(lines, "site/"+topic+" "+payload)
		}
		// The open topic z is last, so whatever leaked would have come by then.
		equal(t, user+"'s live samples", live[user].Lines(len(lines)), lines)
		rig.Until(t, "the last value is cached", func() bool { return peers[user].Values("site/z")["site/z"] == payload })
		equal(t, user+"'s get", peers[user].Values("site/**"), values)
		equal(t, user+"'s get on one closed key", len(peers[user].Values("site/none")), 0)
		history := peers[user].Collect("site/**", zenoh.WithHistory)
		late := map[string]string{}
		for _, sample := range history.Await(len(lines)) {
			late[sample.Key] = sample.Payload
		}
		equal(t, user+"'s history", late, values)
	}
}

func TestSubscriberListsOnAnExternalRouter(t *testing.T) {
	t.Parallel()
	broker, router := rig.StartMosquitto(t), rig.NewRouter(t)
	sluice := rig.NewSluice(t, "bridges = [{server = %q}]\nzenoh = {connect = ['tcp/%s'], scope = 'site', config = 'login.json5'}", broker.Address, router.Address)
	rig.Write(t, sluice.Folder, "login.json5", `{transport: {auth: {usrpwd: {user: "sluice", password: "pw"}}}}`)
	sluice.SetPolicies(nestedLists...)
	export := sluice.Run("acl", "export")
	equal(t, "the export's complaints", export.Stderr, "")
	logins := fmt.Sprintf("{transport: {auth: {usrpwd: {dictionary_file: %q}}},", rig.Write(t, sluice.Folder, "users", meshUsers))
	router.Config = rig.Write(t, sluice.Folder, "router.json5", logins+export.Stdout[1:])
	router.Start()
	sluice.Env = []string{"SLUICE_ZENOH_SUBSCRIBER_ACL=external"}
	sluice.Start()
	sluice.AwaitStatus("a/#", policy.Active, "enforced by your own router")
	checkReaders(t, sluice, router.Address, rig.NewDevice(t, broker.Address), "x", nestedReads)
}

func TestSubscriberListsOnTheEmbeddedRouter(t *testing.T) {
	t.Parallel()
	broker, router := rig.StartMosquitto(t), rig.FreeAddress(t)
	sluice := rig.NewSluice(t, "%s\nbridges = [{server = %q}]\nzenoh = {listen = ['tcp/%s'], scope = 'site', users_file = 'users'}", quickReplay, broker.Address, router)
	rig.Write(t, sluice.Folder, "users", meshUsers)
	sluice.SetPolicies(nestedLists...)
	sluice.Start()
	sluice.AwaitStatus("a/#", policy.Active, "enforced by the embedded router")
	device := rig.NewDevice(t, broker.Address)
	checkReaders(t, sluice, router, device, "first", nestedReads)

	history := []string{"sub", "--mesh", "a/1", "--count", "1", "--timeout", "60s"}
	equal(t, "al's command", sluice.Run(append(history, "--username", "al", "--password", "pw")...).Stdout, "site/a/1 first\n")
	for _, login := range [][]string{nil, {"--username", "al", "--password", "wrong"}} {
		contains(t, "a stranger's command", sluice.Run(append(history, login...)...).Stderr, "refuses our login")
	}

	sluice.Edit(append([]string{readableBy("a/#", "cy")}, nestedLists[1:]...)...)
	sluice.AwaitHealth(report.Mesh, "")
	changed := maps.Clone(nestedReads)
	changed["al"], changed["cy"] = nestedReads["cy"], nestedReads["al"]
	checkReaders(t, sluice, router, device, "second", changed)
}
