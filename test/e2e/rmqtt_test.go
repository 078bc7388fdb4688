package e2e

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/sluice-bridge/sluice/forward/zenoh"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/test/rig"
)

// rmqttFile has every key of rmqtt's ingress plugin, and none of Sluice's own.
const rmqttFile = `
[[bridges]]
enable = false
name = "spare"

[[bridges]]
enable = true
name = "b"
client_id_prefix = "p"
server = %q
%s
username = "al"
password = "${ENV:BROKER_PASSWORD}"
concurrent_client_limit = 2
connect_timeout = "20s"
keepalive = "60s"
reconnect_interval = "5s"
expiry_interval = "5m"
mqtt_ver = %q
v4.clean_session = true
v4.last_will = {qos = 1, retain = true, topic = "wills/v4", message = "gone", encoding = "plain"}
v5.clean_start = true
v5.session_expiry_interval = "0s"
v5.receive_maximum = 16
v5.maximum_packet_size = "1K"
v5.topic_alias_maximum = 4
v5.last_will = {qos = 1, retain = true, topic = "wills/v5", message = "Z29uZQ==", encoding = "base64"}

[[bridges.entries]]
remote.qos = 1
remote.topic = "$share/g/plant/#"
local.qos = 1
local.topic = "site1/${remote.topic}"
local.retain = true

[[bridges.entries]]
remote.qos = 2
remote.topic = "plant/+/alarm"
local.topic = "alarms"
local.retain = false

[[bridges.entries]]
remote.topic = "door"
`

func TestAnRmqttFileRunsAsItIs(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"v4", "v5"} {
		for _, transport := range []string{"tcp", "tls", "mutual"} {
			t.Run(version+" "+transport, func(t *testing.T) {
				t.Parallel()
				runRmqttFile(t, version, transport)
			})
		}
	}
}

func runRmqttFile(t *testing.T, version, transport string) {
	ca, tls, mutual, broker, router := newTestCA(t), rig.FreeAddress(t), rig.FreeAddress(t), rig.NewMosquitto(t), rig.StartRouter(t)
	broker.Start(broker.SetPassword("al", "pw"), ca.listener(tls, nil), ca.listener(mutual, ca))
	server, certificates := "tcp://"+broker.Address, ""
	if transport != "tcp" {
		server, certificates = "tls://"+tls, fmt.Sprintf("root_cert = %q\n", ca.file("ca.pem"))
	}
	if transport == "mutual" {
		server, certificates = "tls://"+mutual, certificates+"client_cert = 'client.pem'\nclient_key = 'client.key'"
	}
	sluice := rig.NewSluice(t, "")
	ca.issue(sluice.Folder, "client")
	sluice.Env = []string{"BROKER_PASSWORD=pw"}
	file := rig.Write(t, sluice.Folder, "rmqtt-bridge-ingress-mqtt.toml", fmt.Sprintf(rmqttFile, server, certificates, version))
	sluice.Start("run", "--config", file, "--zenoh-connect", "tcp/"+router.Address)
	sluice.AwaitStatus("plant/#", policy.Active, "the session is clean")

	peer, device := rig.Join(t, router.Address), rig.NewDevice(t, broker.Address)
	samples := peer.Collect("**", zenoh.Live)
	device.Retain("plant/line2/alarm", "hot")
	device.Send("plant/line2/temp", "21")
	device.Send("door", "shut")
	equal(t, "the samples", slices.Sorted(slices.Values(samples.Lines(4))), []string{"alarms hot", "door shut", "site1/plant/line2/alarm hot", "site1/plant/line2/temp 21"})
	want := map[string]string{"site1/plant/line2/alarm": "hot", "site1/plant/line2/temp": "21"}
	rig.Until(t, "the first entry's messages, and no others, are cached", func() bool { return maps.Equal(peer.Values("**"), want) })

	clients := map[string]string{} // the terms of each id's last connection, since the claim makes earlier ones
	for _, found := range regexp.MustCompile(`as (p:b:ingress:1:\d:\d) \((.*)\)`).FindAllStringSubmatch(broker.Output(), -1) {
		clients[found[1]] = found[2]
	}
	terms := map[string]string{"v4": "p2", "v5": "p5"}[version] + ", c1, k60, u'al'"
	equal(t, "the clients", clients, map[string]string{"p:b:ingress:1:0:1": terms, "p:b:ingress:1:0:2": terms, "p:b:ingress:1:1:1": terms, "p:b:ingress:1:2:1": terms})

	device.Send("door", strings.Repeat("x", 2000))
	equal(t, "drops by v5.maximum_packet_size", sluice.Settled("door", 2).Dropped["too_large"], map[string]uint64{"v5": 1}[version])

	sluice.Kill()
	will := sluice.Run("sub", "wills/#", "--broker", broker.Address, "--count", "1", "--timeout", "60s")
	equal(t, "the last will", will.Stdout, "wills/"+version+" gone\n")
}

// Mosquitto 2.0 gives its subscribers no aliases, so a front does.
func TestTopicAliasesFromTheBroker(t *testing.T) {
	t.Parallel()
	broker := rig.StartMosquitto(t)
	var announced, shortened atomic.Int32
	front := startFront(t, broker.Address, func() tamperer {
		aliases := map[string]uint16{}
		return func(p *mqttPacket) bool {
			packet, _ := packets.ReadPacket(strings.NewReader(string(append([]byte{p.kind, byte(len(p.body))}, p.body...))))
			if p.kind == packets.CONNECT<<4 {
				announced.Store(int32(*packet.Content.(*packets.Connect).Properties.TopicAliasMaximum))
			}
			if p.kind&0xF0 != kindPublish {
				return true
			}
			publish := packet.Content.(*packets.Publish)
			alias, known := aliases[publish.Topic]
			if known {
				publish.Topic = ""
				shortened.Add(1)
			} else {
				alias = uint16(len(aliases) + 1)
				aliases[publish.Topic] = alias
			}
			publish.Properties.TopicAlias = &alias
			buffers, err := publish.Buffers()
			p.body = slices.Concat(buffers...)
			return err == nil
		}
	})
	sluice, peer := newNodeOn(t, front, "v5.topic_alias_maximum = 3\nentries = [{remote = {topic = 'a/#', qos = 1}, local.topic = 'x/${remote.topic}'}]")
	sluice.Start()
	samples, device := peer.Collect("**", zenoh.Live), rig.NewDevice(t, broker.Address)
	for _, topic := range []string{"a/1", "a/2", "a/1", "a/2"} {
		device.Send(topic, "v")
	}
	equal(t, "the samples", samples.Lines(4), []string{"x/a/1 v", "x/a/2 v", "x/a/1 v", "x/a/2 v"})
	equal(t, "the maximum announced, and that aliases were used", [2]int32{announced.Load(), min(shortened.Load(), 2)}, [2]int32{3, 2})
}
