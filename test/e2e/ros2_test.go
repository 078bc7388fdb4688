package e2e

import (
	"encoding/binary"
	"encoding/hex"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/sluice-bridge/sluice/forward/zenoh"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/test/rig"
)

// Types as rmw_zenoh writes them in a key.
const (
	rosString  = "std_msgs::msg::dds_::String_/RIHS01_df668c740482bbd48fb39d76a70dfd4bd59db1288021743503259e948f6b1a18"
	rosFloat64 = "std_msgs::msg::dds_::Float64_/RIHS01_705ba9c3d1a09df43737eb67095534de36fd426c0587779bda2bc51fe790182a"
	rosTwist   = "geometry_msgs::msg::dds_::Twist_/RIHS01_9c45bf16fe0983d80e3cfe750d6835843d265a9a6c46bd2e609fcddde6fb8d2a"
)

// awaitTokens waits until a number of ROS tokens is held, and returns them with the node's first.
func awaitTokens(t *testing.T, tokens *rig.Samples, count int) (held []string) {
	t.Helper()
	rig.Until(t, "the ROS graph is as expected", func() bool {
		alive := map[string]bool{}
		for _, token := range tokens.All() {
			alive[token.Key] = true
			if token.Deleted {
				delete(alive, token.Key)
			}
		}
		held = slices.Sorted(maps.Keys(alive))
		return len(held) == count
	})
	return held
}

func TestAWildcardRowBecomesTypedROSTopics(t *testing.T) {
	t.Parallel()
	const row = `{"pattern": "bots/+/status", "ros2": [{"type": "std_msgs/msg/String", "format": "text", "topic": "$1/status"}]}`
	s := rig.StartStack(t, options{Top: quickReplay, Zenoh: `scope = "site"`, Sections: "[ros2]\ndomain_id = 3"}, row)
	peer, device := s.Peer(), s.Device()
	tokens, raw := peer.Collect("@ros2_lv/3/**", zenoh.Tokens), peer.Collect("site/**", zenoh.Live)
	samples := peer.Collect("3/robot_1/status/"+rosString, zenoh.Live)
	before := time.Now()
	device.Send("bots/robot-1/status", "hello")
	device.Send("bots/robot.1/status", "a twin after cleaning")
	device.Retain("bots/robot-1/status", "")
	device.Send("bots/robot-1/status", "again")

	got := samples.Await(2)
	equal(t, "the CDR", hex.EncodeToString([]byte(got[0].Payload)), "000100000600000068656c6c6f00")
	held := awaitTokens(t, tokens, 2)
	for i, shape := range []string{
		`^@ros2_lv/3/[1-9a-f][0-9a-f]*/0/0/NN/%/%/sluice_1$`,
		`^@ros2_lv/3/[1-9a-f][0-9a-f]*/0/\d+/MP/%/%/sluice_1/%robot_1%status/` + rosString + `/::,10:,:,:,,$`,
	} {
		if !regexp.MustCompile(shape).MatchString(held[i]) {
			t.Errorf("the token %s is not like %s", held[i], shape)
		}
	}
	gid := xxh3.HashString128(held[1])
	for i, sample := range got {
		attachment, number := []byte(sample.Attachment), binary.LittleEndian.Uint64
		equal(t, "the attachment's size, number and gid", [4]uint64{uint64(len(attachment)), number(attachment), number(attachment[17:]), number(attachment[25:])},
			[4]uint64{33, uint64(i + 1), gid.Lo, gid.Hi})
		if source := time.Unix(0, int64(number(attachment[8:]))); source.Before(before) || source.After(time.Now()) {
			t.Errorf("the source time is %v", source)
		}
	}
	equal(t, "the plain samples", len(raw.Await(4)), 4)
	equal(t, "the output's counters", s.Settled("bots/+/status", 4).Outputs,
		[]report.Output{{Type: "std_msgs/msg/String", Published: 2, Dropped: map[string]uint64{"name_collision": 1}}})

	s.Router.Kill()
	spooledAt := time.Now()
	device.Send("bots/robot-1/status", "spooled")
	awaitSpool(t, s.Sluice, 1)
	s.MeshLink.Silence()
	s.Router.Start()
	peer = s.Peer()
	tokens, samples = peer.Collect("@ros2_lv/3/**", zenoh.Tokens), peer.Collect("3/**", zenoh.Live)
	restoredAt := time.Now()
	s.MeshLink.Restore()
	equal(t, "the tokens after a reconnect", awaitTokens(t, tokens, 2), held)
	if source := time.Unix(0, int64(binary.LittleEndian.Uint64([]byte(samples.Await(1)[0].Attachment[8:])))); source.Before(spooledAt) || source.After(restoredAt) {
		t.Errorf("the source time of a spooled message is %v, and not its arrival", source)
	}
	s.Edit("bots/+/status")
	awaitTokens(t, tokens, 0)
}

func TestACacheRowIsTransientLocal(t *testing.T) {
	t.Parallel()
	s := rig.NewStack(t, options{}, `{"pattern": "mode/+", "retained": "cache", "raw": false, "ros2": [{"type": "std_msgs/msg/String", "format": "text"}]}`)
	const key = "0/mode/r1/" + rosString
	device := s.Device()
	device.Retain("mode/r1", "hello")
	early, tokens := s.Peer().Collect(key, zenoh.WithHistory), s.Peer().Collect("@ros2_lv/0/**", zenoh.Tokens)
	s.Start()
	for name, samples := range map[string]*rig.Samples{"early": early, "late": s.Peer().Collect(key, zenoh.WithHistory)} {
		sample := samples.Await(1)[0]
		equal(t, "the "+name+" subscriber's sample", [2]any{hex.EncodeToString([]byte(sample.Payload)), len(sample.Attachment)}, [2]any{"000100000600000068656c6c6f00", 33})
	}
	contains(t, "the publisher's token", awaitTokens(t, tokens, 2)[1], "/:1:,1:")
	contains(t, "sluice sub --mesh", s.Run("sub", "--mesh", "mode/+", "--count", "1", "--timeout", "30s").Stdout, `/mode/r1 std_msgs/msg/String {"data":"hello"}`)
}

func TestPayloadsThatDoNotFitAreAcknowledgedAndCounted(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{Bridge: "v5.receive_maximum = 20"},
		`{"pattern": "level", "raw": false, "ros2": [{"type": "std_msgs/msg/Float64", "format": "text"}]}`,
		`{"pattern": "as_json", "raw": false, "ros2": [{"type": "geometry_msgs/msg/Twist", "format": "json"}]}`,
		`{"pattern": "as_cdr", "raw": false, "ros2": [{"type": "geometry_msgs/msg/Twist", "format": "cdr"}]}`,
		`{"pattern": "typo", "ros2": [{"type": "geometry_msgs/msg/Twsit"}]}`)
	s.AwaitStatus("typo", policy.Error, "geometry_msgs/msg/Twist")
	samples, device := listen(s), s.Device()
	for range 500 {
		device.Send("level", "idle")
	}
	device.Send("level", "7.5")
	equal(t, "the sample", samples.Lines(1), []string{"0/level/" + rosFloat64 + " \x00\x01\x00\x00\x00\x00\x00\x00\x00\x00\x1e\x40"})
	equal(t, "the drops", s.Settled("level", 501).Dropped, map[string]uint64{"invalid_payload": 500})
	s.AwaitStatus("level", policy.Active, "do not fit")

	const zeros = `{"linear": {"x": 0, "y": 0, "z": 0}, "angular": {"x": 0, "y": 0, "z": 0}}`
	device.Send("as_cdr", zeros)
	equal(t, "the drops of JSON as CDR", s.Settled("as_cdr", 1).Dropped, map[string]uint64{"invalid_payload": 1})
	device.Send("as_json", zeros)
	equal(t, "the zero Twist", samples.Lines(2)[1:], []string{"0/as_json/" + rosTwist + " \x00\x01\x00\x00" + strings.Repeat("\x00", 48)})

	contains(t, "explain", s.Run("explain", "level", "7.5").Stdout, "/level std_msgs/msg/Float64", `{"data":7.5}`)
	contains(t, "explain", s.Run("explain", "as_json", `{"linear": {"x": "fast"}}`).Stdout, "not forwarded", "linear.x")
}
