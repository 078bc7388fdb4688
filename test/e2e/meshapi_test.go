package e2e

import (
	"fmt"
	"net/http"
	"regexp"
	"sync"
	"testing"

	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/test/rig"
)

func posts(t *testing.T, s *rig.Sluice, path, body string, status int, wants ...string) {
	t.Helper()
	got, answer := s.Request(http.MethodPost, "/api/v1"+path, body)
	equal(t, "the status for "+body, got, status)
	contains(t, "the answer to "+body, answer, wants...)
}

func TestTheAPISendsOnlyCommandsIntoTheMesh(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{Zenoh: "scope = 'site'", Sections: fleetRule}, "robots/#", out("robots/+/cmd"), `{"pattern": "robots/x/cmd", "action": "deny"}`)
	robot, samples := s.Inbox("robots/+/cmd"), listen(s)
	for body, cause := range map[string]string{
		`{"mesh": true, "topic": "robots/a/state"}`:         "flows from the broker to the mesh",
		`{"mesh": true, "topic": "robots/x/cmd"}`:           "denies",
		`{"mesh": true, "topic": "robot/a/cmd"}`:            "no enabled row matches",
		`{"mesh": true, "topic": "robots/+/cmd"}`:           "wildcards",
		`{"mesh": true, "topic": "robots/a/cmd", "qos": 1}`: "no meaning in the mesh",
		`{"confirm": true, "topic": "robots/a/cmd"}`:        "confirm is for the mesh",
	} {
		posts(t, s.Sluice, "/publish", body, http.StatusBadRequest, cause)
	}
	posts(t, s.Sluice, "/call", `{"topic": "robots/a/cmd"}`, http.StatusBadRequest, "waits for no answer")
	posts(t, s.Sluice, "/publish", `{"mesh": true, "topic": "robots/a/cmd", "payload": "go", "properties": {"content_type": "text/plain"}}`, http.StatusOK, `"key":"site/fleet/a/cmd"`)
	first := robot.Message(0)
	equal(t, "the content type", string(first.Properties.Value(message.ContentType)), "text/plain")
	const confirmed = `{"mesh": true, "confirm": true, "topic": "robots/a/cmd", "payload": "stop"}`
	posts(t, s.Sluice, "/publish", confirmed, http.StatusOK, `"confirmed":[{"bridge":"main","topic":"robots/a/cmd"}]`)
	equal(t, "the commands", robot.Lines(2), []string{"robots/a/cmd go", "robots/a/cmd stop"})
	equal(t, "samples in the mesh", len(samples.All()), 1)

	s.Broker.Kill()
	posts(t, s.Sluice, "/publish", confirmed, http.StatusBadGateway, "broker")
	rig.Until(t, "the failure is recorded", func() bool { return perhapsDone.MatchString(s.Output()) })
}

var perhapsDone = regexp.MustCompile(`perhaps done through the API.*token.*the mesh.*robots/a/cmd`)

// The embedded router has users, and the node no login of its own.
func TestTheAPICallsADevice(t *testing.T) {
	t.Parallel()
	broker := rig.StartMosquitto(t)
	sluice := rig.NewSluice(t, "bridges = [{server = %q}]\nzenoh = {listen = ['tcp/%s'], users_file = 'users'}", broker.Address, rig.FreeAddress(t))
	rig.Write(t, sluice.Folder, "users", meshUsers)
	sluice.SetPolicies(out("door/+", `"reply": {"timeout_ms": 1000}, "acl": "override", "publishers": ["al"]`), out("deaf/+", `"reply": {"timeout_ms": 600000}`))
	sluice.Start()
	echoing(t, &rig.Stack{Broker: broker}, "door/+", toResponseTopic)
	posts(t, sluice, "/call", `{"topic": "door/0", "payload": "AP8=", "encoding": "base64"}`, http.StatusOK, `"value":"AP8=","encoding":"base64"`)
	posts(t, sluice, "/call", `{"topic": "door/9000"}`, http.StatusBadGateway, "no answer within 1s")

	const limit = 16
	deaf := rig.NewInbox(t, broker.Address, "deaf/+", nil)
	var calls sync.WaitGroup
	for n := range limit {
		calls.Go(func() {
			posts(t, sluice, "/call", fmt.Sprintf(`{"topic": "deaf/%d"}`, n), http.StatusBadGateway, " published") // or perhaps, if the router goes before the reply
		})
	}
	deaf.Await(limit)
	posts(t, sluice, "/call", `{"topic": "door/0"}`, http.StatusServiceUnavailable, "on their way already")
	posts(t, sluice, "/publish", `{"topic": "other"}`, http.StatusNoContent)
	sluice.SetPolicies() // new lists restart the router
	calls.Wait()
}
