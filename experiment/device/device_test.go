package device

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice-bridge/sluice/experiment/spec"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/test/rig"
)

// start runs some devices, and returns their warnings. Its pairs are those of rig.Settings.
func start(t *testing.T, address, content string, pairs ...string) (*Fleet, chan string) {
	t.Helper()
	bridges, warnings := config.Bridges{rig.Settings(t, address, pairs...)}, make(chan string, maxWarnings)
	file, err := spec.Read(rig.Write(t, t.TempDir(), "x.toml", content))
	rig.Must(t, err)
	fleet, err := Compile(file, bridges)
	rig.Must(t, err)
	t.Cleanup(fleet.Stop)
	rig.Must(t, fleet.Start(context.Background(), bridges, func(warning string) { warnings <- warning }))
	return fleet, warnings
}

func hears(t *testing.T, inbox *rig.Inbox, want ...string) {
	t.Helper()
	if got := inbox.Lines(len(want)); !slices.Equal(got, want) {
		t.Fatalf("got %q, and not %q", got, want)
	}
}

func warnsOf(t *testing.T, warnings chan string, want string) {
	t.Helper()
	select {
	case warning := <-warnings:
		if !strings.Contains(warning, want) {
			t.Fatalf("the warning is %q, and not %q", warning, want)
		}
	case <-time.After(rig.Patience):
		t.Fatalf("there was no warning of %q", want)
	}
}

func TestADeviceAnswersByRule(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"v5", "v4"} {
		broker := rig.StartMosquitto(t)
		sender, inbox := rig.NewDevice(t, broker.Address), rig.NewInbox(t, broker.Address, "out/#", nil)
		sender.Retain("in/1/stored", `{"do": {"it": true}, "v": 0}`)
		_, warnings := start(t, broker.Address, `[[devices]]
			count = 2
			state = {last = "none"}
			on = "in/${n}/#"
			when = {do.it = true}
			set = {last = "${payload.v}"}
			publish = {topic = "out/${n}/$1", payload = '{"v": ${payload.v}, "text": "${state.last}", "seq": ${seq}, "price": "${$}5 #"}', qos = 2}
			[[devices.rules]]
			on = "in/+/late"
			delay = "50ms"
			when = {"." = "go"}
			publish = {topic = "out/${n}/late", payload = "${state.last}", qos = 2}`, "mqtt_ver", version)
		sender.Send("in/2/a/b", `{"do": {"it": true}, "v": "say \"hi\""}`)
		sender.Send("in/2/a", `{"do": {"it": false}, "v": 1}`)
		sender.Send("in/2/a", `{"do": {"it": true}}`)
		sender.Send("in/3/a", `{"do": {"it": true}, "v": 1}`)
		sender.Send("in/0/late", "go")
		sender.Send("in/2", `{"do": {"it": true}, "v": [7]}`)
		inbox.Await(4)
		lines := slices.DeleteFunc(inbox.Lines(4), func(line string) bool { return strings.HasPrefix(line, "out/2/late") })
		want := []string{`out/1/late none`, `out/2 {"v": [7], "text": "[7]", "seq": 2, "price": "$5 #"}`, `out/2/a/b {"v": "say \"hi\"", "text": "say \"hi\"", "seq": 1, "price": "$5 #"}`}
		if got := slices.Sorted(slices.Values(lines)); !slices.Equal(got, want) {
			t.Errorf("got %q", got)
		}
		warnsOf(t, warnings, "x.toml:1: devices: the device could not do this: the request has no JSON with a value at v")
	}
}

func TestEachOfAFleetPublishesInOrderThroughASmallWindow(t *testing.T) {
	t.Parallel()
	broker := rig.StartMosquitto(t, rig.Roomy, "max_inflight_messages 5")
	inbox := rig.NewInbox(t, broker.Address, "#", nil)
	start(t, broker.Address, "[[devices]]\ncount = 200\nevery = '100ms'\npublish = {topic = '${n}', payload = '${seq}'}")
	next := map[string]int{}
	for _, sample := range inbox.Await(800) {
		next[sample.Key]++
		if sample.Payload != fmt.Sprint(next[sample.Key]) {
			t.Fatalf("%+v came in place of %d", sample, next[sample.Key])
		}
	}
	if len(next) != 200 {
		t.Errorf("%d devices were heard", len(next))
	}
}

func TestADeviceComesBackUnlessItIsDisconnected(t *testing.T) {
	t.Parallel()
	broker := rig.StartMosquitto(t)
	inbox, link := rig.NewInbox(t, broker.Address, "online", nil), rig.StartProxy(t, broker.Address)
	fleet, warnings := start(t, link.Address, `[[devices]]
		name = "lamp"
		will = {topic = "online", payload = "no"}
		publish = {topic = "online", payload = "yes", retain = true}`)
	hears(t, inbox, "online yes")
	link.Cut()
	warnsOf(t, warnings, "will try again")
	hears(t, inbox, "online yes", "online no", "online yes")
	fleet.Disconnect("lamp")
	hears(t, inbox, "online yes", "online no", "online yes", "online no")
}

func TestARefusedMessageIsAWarning(t *testing.T) {
	t.Parallel()
	_, warnings := start(t, rig.StartMosquitto(t, "acl_file "+rig.Write(t, t.TempDir(), "acl", "topic read #\n")).Address, "[[devices]]\npublish = {topic = 'a', payload = ''}")
	warnsOf(t, warnings, "refused a device's message on a")
}

func TestAValueWithARateTakesItsTime(t *testing.T) {
	v, now := variable{rate: 2}, time.Now()
	rig.Must(t, v.set("10", now))
	rig.Must(t, v.set("-1", now.Add(2*time.Second)))
	for after, want := range map[time.Duration]string{2000: "4", 2250: "3.5", 4000: "0", 9000: "-1"} {
		if got := v.at(now.Add(after * time.Millisecond)); got != want {
			t.Errorf("after %d ms it is %s, and not %s", after, got, want)
		}
	}
}

func TestRequestsThatWaitHaveALimit(t *testing.T) {
	t.Parallel()
	broker := rig.StartMosquitto(t)
	_, warnings := start(t, broker.Address, "[[devices]]\ncount = 40\non = 'a'\ndelay = '1h'\nrespond.payload = ''")
	rig.NewDevice(t, broker.Address).Send("a", strings.Repeat("x", 1<<20))
	warnsOf(t, warnings, "over 32 MiB")
}
