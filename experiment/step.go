package experiment

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/experiment/spec"
	"github.com/sluice-bridge/sluice/experiment/watch"
	"github.com/sluice-bridge/sluice/forward/key"
	"github.com/sluice-bridge/sluice/forward/meshclient"
	"github.com/sluice-bridge/sluice/forward/ros2/msg"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/text"
	"github.com/sluice-bridge/sluice/internal/topic"
)

// The kinds of step, by their keys.
const (
	publish    = "publish"
	expect     = "expect"
	expectNone = "expect_none"
	call       = "call"
	disconnect = "disconnect"
	pause      = "pause"
)

// How long a step waits unless it says otherwise.
const (
	expectTime = 5 * time.Second
	quietTime  = 500 * time.Millisecond
	callTime   = 10 * time.Second // longer than a row's usual timeout, so that the node's reason is heard
)

// A side is a broker, by its bridge, or else the mesh as some user sees it.
type side struct{ bridge, user string }

func (s side) inMesh() bool { return s.bridge == "" }

func (s side) String() string {
	if s.inMesh() {
		return "mesh"
	}
	return "broker"
}

// A step is a spec.Step, compiled.
type step struct {
	kind, name, place string
	side              side
	older             bool   // its broker is used over MQTT 3.1.1
	topic             string // or a filter, or a device's name
	within            time.Duration

	message bridge.Publication // what it sends, with JSON in place of a ROS message
	inMesh  meshclient.Message
	confirm bool

	want      watch.Want
	wantError string
	stored    bool
}

// title is the step's name, or else what it does.
func (s *step) title() string {
	switch s.kind {
	case pause:
		return cmp.Or(s.name, fmt.Sprint("pause ", s.within))
	case disconnect:
		return cmp.Or(s.name, "disconnect "+s.topic)
	}
	return cmp.Or(s.name, fmt.Sprint(s.kind, " ", s.side, " ", s.topic))
}

// acts reports whether the step makes something happen.
func (s *step) acts() bool { return s.kind == publish || s.kind == call || s.kind == disconnect }

// judges reports whether the step has an expectation.
func (s *step) judges() bool { return s.kind == expect || s.kind == expectNone || s.kind == call }

func (e *Experiment) compileStep(written spec.Step, at spec.Place) (*step, error) {
	var kinds []string
	for kind, given := range map[string]bool{
		publish: written.Publish != nil, expect: written.Expect != nil, expectNone: written.ExpectNone != nil,
		call: written.Call != nil, disconnect: written.Disconnect != nil, pause: written.Pause != nil,
	} {
		if given {
			kinds = append(kinds, kind)
		}
	}
	slices.Sort(kinds)
	switch {
	case len(kinds) == 0:
		return nil, at.Errorf("the step does nothing: give it publish, expect, expect_none, call, disconnect or pause")
	case len(kinds) > 1:
		return nil, at.Errorf("the step has %s: give each a [[steps]] of its own", strings.Join(kinds, " and "))
	}
	at = at.At(kinds[0])
	s := &step{kind: kinds[0], name: written.Name, place: at.String()}
	switch s.kind {
	case publish:
		return s, e.compilePublish(s, written.Publish, at)
	case call:
		return s, e.compileCall(s, written.Call, at)
	case expect, expectNone:
		return s, e.compileExpect(s, cmp.Or(written.Expect, written.ExpectNone), at)
	case pause:
		s.within = written.Pause.Std()
		return s, nil
	}
	s.topic = *written.Disconnect
	if names := e.fleet.Names(); !slices.Contains(names, s.topic) {
		if nearest := text.Nearest(s.topic, names); nearest != "" {
			return nil, at.Errorf("no device is named %q: did you mean %q?", s.topic, nearest)
		}
		return nil, at.Errorf("no device is named %q: give one of this file's that name", s.topic)
	}
	return s, nil
}

func (e *Experiment) compileAddress(s *step, written spec.Address, check func(string) error, at spec.Place) error {
	s.topic, s.side.user = written.Broker+written.Mesh, written.User
	switch {
	case (written.Broker == "") == (written.Mesh == ""):
		return at.Errorf(`it needs one side: broker = "TOPIC", or mesh = "TOPIC"`)
	case written.Mesh != "" && written.Bridge != "":
		return at.At("bridge").Errorf("it picks a broker: leave it out in the mesh")
	case written.Broker != "" && written.User != "":
		return at.At("user").Errorf("it names a user of the mesh: on a broker, give the name where [identity] looks for it, in the topic or in properties")
	case strings.ContainsAny(written.User, ":\r\n"):
		return at.At("user").Errorf("the router's users cannot have a colon or a line break in their names")
	case written.Broker != "":
		settings, err := e.workspace.Config.Bridges.Find(written.Bridge)
		if err != nil {
			return at.At("bridge").Errorf("%w", err)
		}
		s.side.bridge, s.older = settings.Name, !settings.MQTT5()
	}
	if err := check(s.topic); err != nil {
		return at.At(s.side).Errorf("it %w", err)
	}
	return nil
}

func (s *step) compileWithin(written *config.Duration, usual time.Duration, at spec.Place) error {
	s.within = cmp.Or(written, new(config.Duration(usual))).Std()
	if s.within == 0 {
		return at.At("within").Errorf("it must be above zero")
	}
	return nil
}

func (e *Experiment) compilePublish(s *step, written *spec.Publish, at spec.Place) error {
	if err := e.compileAddress(s, written.Address, topic.CheckName, at); err != nil {
		return err
	}
	s.confirm, s.within = written.Confirm, callTime
	switch {
	case written.Body() == nil && written.JSON == nil && written.Type == "":
		return at.Errorf(`it has no payload: give payload or json, or payload = "" for an empty one`)
	case s.confirm && (!s.side.inMesh() || written.Type != ""):
		return at.At("confirm").Errorf("it is for a plain message in the mesh: leave it out")
	}
	return e.compileMessage(s, written.Message, at)
}

func (e *Experiment) compileMessage(s *step, written spec.Message, at spec.Place) error {
	properties, err := written.Check(!s.older, at)
	switch {
	case err != nil:
		return err
	case written.Body() != nil && written.JSON != nil:
		return at.Errorf("it has a payload and json: keep one")
	case written.QoS != nil && s.side.inMesh():
		return at.At("qos").Errorf("from the mesh, the topic's row decides the QoS: leave it out")
	case written.Type != "" && !s.side.inMesh():
		return at.At("type").Errorf("a ROS 2 message is sent in the mesh: use mesh, or leave it out")
	}
	m := bridge.Publication{
		Topic: s.topic, Payload: append(written.Body(), written.JSON...), QoS: written.Level(), Retain: written.Retained(),
		ContentType: written.ContentType, UserProperties: properties,
	}
	s.message = m
	if written.Type == "" {
		s.inMesh = meshclient.Message{
			Key:     string(key.Append(nil, e.workspace.Config.Zenoh.Scope, []byte(s.topic))),
			Payload: m.Payload, Retain: m.Retain, ContentType: m.ContentType, UserProperties: properties,
		}
		return nil
	}
	if m.Retain || m.ContentType != "" || properties != nil {
		return at.Errorf("a ROS 2 message has no retain, content_type or properties: leave them out")
	}
	sample, err := e.workspace.Catalog.Sample(s.topic, written.Type, m.Payload)
	if err != nil {
		return at.Errorf("%w", err)
	}
	s.inMesh = meshclient.OfROS(sample)
	return nil
}

func (e *Experiment) compileCall(s *step, written *spec.Call, at spec.Place) error {
	if err := e.compileAddress(s, written.Address, topic.CheckName, at); err != nil {
		return err
	}
	s.wantError = written.Error
	switch {
	case s.older:
		return at.Errorf("on a broker it needs MQTT 5, and the bridge has 3.1.1: use publish and expect")
	case written.Error != "" && (written.Answer != nil || !s.side.inMesh()):
		return at.At("error").Errorf("it is for a call in the mesh that gets no answer: leave out one of them")
	}
	return cmp.Or(
		e.compileMessage(s, written.Message, at),
		s.compileWithin(written.Within, callTime, at),
		e.compileWant(s, *cmp.Or(written.Answer, new(spec.Pattern)), at.At("answer")),
	)
}

func (e *Experiment) compileExpect(s *step, written *spec.Expect, at spec.Place) error {
	if err := e.compileAddress(s, written.Address, topic.CheckFilter, at); err != nil {
		return err
	}
	usual := expectTime
	if s.kind == expectNone {
		usual = quietTime
	}
	s.stored = written.Stored
	if written.Retain != nil && s.older && !s.stored {
		return at.At("retain").Errorf("MQTT 3.1.1 does not show the flag of a live message: use stored = true")
	}
	return cmp.Or(s.compileWithin(written.Within, usual, at), e.compileWant(s, written.Pattern, at))
}

// compileWant refuses what no message could be, since an expect_none with that would always pass.
func (e *Experiment) compileWant(s *step, written spec.Pattern, at spec.Place) error {
	properties, err := written.Check(!s.older, at)
	switch {
	case err != nil:
		return err
	case written.QoS != nil && s.side.inMesh():
		return at.At("qos").Errorf("a sample in the mesh has none: leave it out")
	case written.Type != "" && (!s.side.inMesh() || !strings.ContainsAny(s.topic[:1], "/#")):
		return at.At("type").Errorf(`it is for a ROS 2 name, which is in the mesh and starts with a slash: write mesh = "/NAME"`)
	case !(written.Tolerance >= 0) || written.Tolerance > 0 && written.JSON == nil:
		return at.At("tolerance").Errorf("it is how far the numbers of json may be off: give json, and a tolerance above 0")
	}
	s.want = watch.Want{
		JSON: json.RawMessage(written.JSON), Tolerance: written.Tolerance, ContentType: written.ContentType,
		Properties: properties, Retain: written.Retain, QoS: written.QoS,
	}
	if written.Type != "" {
		s.want.Type, _ = msg.FullName(written.Type)
		if known := e.workspace.Catalog.Types(); !slices.Contains(known, s.want.Type) {
			return at.At("type").Errorf("%q is not a known message type: %s", written.Type, text.Suggest(s.want.Type, known))
		}
	}
	if body := written.Body(); body != nil {
		s.want.Payload = new(string(body))
	}
	if written.Match != nil {
		s.want.Match, err = regexp.Compile(string(*written.Match))
		if err != nil {
			return at.At("match").Errorf(`%w: put \ before a sign that is meant as it is, or use payload`, err)
		}
	}
	return nil
}
