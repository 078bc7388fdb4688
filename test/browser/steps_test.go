package browser

import (
	"fmt"
	"net/url"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/experiment/spec"
	"github.com/sluice-bridge/sluice/test/rig"
)

// steps returns the text of the dialog's two steps, and closes it.
func (d *desk) steps() string {
	d.t.Helper()
	d.Await(".step", "expect")
	text := d.Evaluate(`[...document.querySelectorAll(".step")].map(e => e.textContent).join("")`)
	d.Click("dialog "+labelled("Close"), "")
	return text
}

func TestCopiedStepsKeepEveryByteAndPass(t *testing.T) {
	t.Parallel()
	d := startWith(t, rig.StackOptions{Sections: "[[rewrites]]\nsource_topic = 'in/+'\ndest_topic = 'renamed/$1'"},
		"in/#", `{"pattern": "cmd", "direction": "out"}`, `{"pattern": "heat", "raw": false, "ros2": [{"type": "std_msgs/msg/Float64", "format": "text"}]}`)
	sent := []bridge.Publication{
		{Topic: `in/"it's" \ größe`, Payload: []byte(`{"path": "C:\\tmp", "price": "$1 ${HOME}"}`), ContentType: "application/json",
			UserProperties: [][2]string{{"a.b c", `'''`}}},
		{Topic: "in/lines", Payload: []byte("''' \"\"\"\r\n\ttwo # ]]\r\n\x7f\u0085\u2028\ufeff🤖\U000e0001 ")},
		{Topic: "in/mixed", Payload: []byte("a\rb\n"), Retain: true},
		{Topic: "in/binary", Payload: []byte{0, 0xff, '"'}},
		{Topic: "in/empty", Payload: []byte{}},
		{Topic: "heat", Payload: []byte("21.50")},
	}
	for _, m := range sent {
		m.QoS = 1
		d.device.Post(m)
	}
	d.signIn("/topics")
	var text strings.Builder
	for _, m := range sent {
		d.Open(d.url + "/topics?topic=" + url.QueryEscape(m.Topic))
		d.Click("button", "Copy as a step")
		text.WriteString(d.steps())
	}

	d.Open(d.url + "/topics?publish=1")
	d.Fill("[name=topic]", "cmd")
	d.Fill("[name=payload]", "go")
	d.Fill("[name=keep]", "Go")
	d.Click("button", "Keep")
	d.Click(labelled("Copy Go as a step"), "")
	d.Await("dialog .notice.warn", "sends the topic the other way")
	d.pick("step-way", "confirmed")
	d.AwaitGone("dialog .notice", "")
	text.WriteString(d.steps())

	path := rig.Write(t, d.stack.Folder, "copied.toml", text.String())
	file, err := spec.Read(path)
	rig.Must(t, err)
	for i, m := range sent {
		step := file.Steps[2*i].Publish
		got := []string{step.Broker, string(step.Body()), step.ContentType, fmt.Sprint(step.Retained(), len(step.Properties))}
		if diff := cmp.Diff([]string{m.Topic, string(m.Payload), m.ContentType, fmt.Sprint(m.Retain, len(m.UserProperties))}, got); diff != "" {
			t.Errorf("the step (-sent +copied):\n%s", diff)
		}
	}
	d.stack.Env = append(d.stack.Env, "PATH="+filepath.Dir(rig.Tool(t, "mosquitto")))
	if result := d.stack.Run("test", path); result.Code != 0 {
		t.Errorf("sluice test gave %+v for\n%s", result, text.String())
	}
}
