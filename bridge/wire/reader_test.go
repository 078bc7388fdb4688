package wire

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/packets"
	"github.com/google/go-cmp/cmp"

	"github.com/sluice-bridge/sluice/internal/message"
)

var roomy = Options{MQTT5: true, MaxPayload: 1 << 20, MaxAlias: 2}

func same[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if difference := cmp.Diff(want, got); difference != "" {
		t.Fatalf("%s (-want +got):\n%.2000s", what, difference)
	}
}

func randomPublish(random *rand.Rand) packets.Publish {
	word := func() string { return strings.Repeat(string(rune('a'+random.IntN(26))), 1+random.IntN(200)) }
	sometimes := func() bool { return random.IntN(3) == 0 }
	p := packets.Publish{
		Topic: word() + "/größe", QoS: byte(random.IntN(3)), Retain: sometimes(), Duplicate: sometimes(), PacketID: uint16(1 + random.IntN(65535)),
		Payload: make([]byte, random.IntN([]int{1, 200, 200, 200, 20_000, 3 * bufferSize}[random.IntN(6)])), Properties: &packets.Properties{},
	}
	_, _ = rand.NewChaCha8([32]byte{byte(p.PacketID)}).Read(p.Payload)
	if sometimes() {
		p.Properties.SubscriptionIdentifier, p.Properties.PayloadFormat = new(1+random.IntN(1<<(1+random.IntN(27)))), new(byte(1))
	}
	if sometimes() {
		p.Properties.MessageExpiry = new(random.Uint32() >> random.IntN(40))
	}
	if sometimes() {
		p.Properties.ContentType, p.Properties.ResponseTopic, p.Properties.CorrelationData = word(), word(), []byte(word())
	}
	for sometimes() {
		p.Properties.User = append(p.Properties.User, packets.User{Key: word(), Value: word()})
	}
	return p
}

func TestAnyChunkingReadsAsPahoDoes(t *testing.T) {
	random, suback := rand.New(rand.NewPCG(7, 8)), []byte{0x90, 4, 0, 1, 0, 1}
	for round := range 60 {
		options := Options{MQTT5: round%2 == 0, MaxPayload: []int{100, 150_000, 1 << 20}[round%3]}
		stream, wantPassed := welcomed(), welcomed()
		var want []seen
		for range 25 {
			p := randomPublish(random)
			packet := map[bool]func(packets.Publish) []byte{true: encode, false: encode3}[options.MQTT5](p)
			s, err := pahos(bytes.NewReader(packet), options.MQTT5)
			same(t, "paho's error", err, nil)
			if int(s.Size) > options.MaxPayload {
				s.Payload, s.TooLarge = "", true
			}
			stream, want = append(stream, packet...), append(want, s)
			if random.IntN(5) == 0 {
				stream, wantPassed = append(append(stream, suback...), pingresp, 0), append(wantPassed, suback...)
			}
		}
		longest := []int{1, 7, 1500, 100_000, 1 << 20}[round%5]
		piece := func() int {
			if random.IntN(500) == 0 { // or the large payloads would take millions of reads
				return 1 + random.IntN(50_000)
			}
			return 1 + random.IntN(longest)
		}
		got, passed, err := play(&socket{stream: stream, piece: piece}, options)
		same(t, "the messages", got, want)
		same(t, "the library's packets", passed, wantPassed)
		same(t, "the end", err.Error(), io.EOF.Error())
	}
}

func TestSizesAroundTheBufferAndTheLimit(t *testing.T) {
	for _, limit := range []int{bufferSize - 10, 2 * bufferSize} {
		for size := limit - 12; size <= limit+12; size++ {
			stream := welcomed(encode(packets.Publish{Topic: "a", Payload: make([]byte, size)}), encode(packets.Publish{Topic: "next"}))
			got, _, _ := play(&socket{stream: stream}, Options{MQTT5: true, MaxPayload: limit})
			want := []seen{{Topic: "a", Size: uint32(size), TooLarge: size > limit}, {Topic: "next"}}
			if size <= limit {
				want[0].Payload = digest(make([]byte, size))
			}
			same(t, "the messages", got, want)
		}
	}
}

func TestAnOversizeMessageIsNotBuffered(t *testing.T) {
	long := packets.User{Key: "k", Value: strings.Repeat("v", 60_000)}
	stream := welcomed(encode(packets.Publish{
		Topic: "a", QoS: 1, PacketID: 9, Payload: make([]byte, 32<<20), Properties: &packets.Properties{User: []packets.User{long, long, long}},
	}), []byte{publish, 0xFF, 0xFF, 0xFF, 0x7F}, make([]byte, 2*bufferSize)) // and one that only claims 256 MiB
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	got, _, _ := play(&socket{stream: stream}, roomy)
	runtime.ReadMemStats(&after)
	if after.TotalAlloc-before.TotalAlloc > 1<<20 {
		t.Errorf("%d bytes were allocated", after.TotalAlloc-before.TotalAlloc)
	}
	if len(got) != 1 || !got[0].TooLarge || got[0].Topic != "a" || got[0].PacketID != 9 {
		t.Errorf("got %+v", got)
	}
}

func TestAliases(t *testing.T) {
	aliased := func(topic string, alias uint16) []byte {
		return encode(packets.Publish{Topic: topic, Properties: &packets.Properties{TopicAlias: &alias}})
	}
	stream := welcomed(aliased("one", 1), aliased("two", 2), aliased("", 1), aliased("new", 1), aliased("", 1), aliased("", 2))
	for _, piece := range []int{1, len(stream)} {
		got, _, _ := play(&socket{stream: stream, piece: func() int { return piece }}, roomy)
		same(t, "the topics", got, []seen{{Topic: "one"}, {Topic: "two"}, {Topic: "one"}, {Topic: "new"}, {Topic: "new"}, {Topic: "two"}})
	}
}

func TestMalformedPacketsEndTheConnectionAndKeepWhatCameBefore(t *testing.T) {
	for name, packet := range map[string][]byte{
		"a length of five bytes":    {publish, 0x80, 0x80, 0x80, 0x80, 1},
		"no topic length":           {publish, 1, 0},
		"a topic past the end":      {publish, 3, 0, 9, 'a'},
		"no packet id":              {publish | 2, 4, 0, 1, 'a', 0},
		"packet id 0":               {publish | 2, 6, 0, 1, 'a', 0, 0, 0},
		"QoS 3":                     {publish | 6, 6, 0, 1, 'a', 0, 1, 0},
		"no properties":             {publish, 3, 0, 1, 'a'},
		"properties past the end":   {publish, 5, 0, 1, 'a', 9, 1},
		"an unknown property":       {publish, 6, 0, 1, 'a', 2, 0x7F, 0},
		"half a property":           {publish, 6, 0, 1, 'a', 2, message.ExpiryInterval, 0},
		"an empty topic":            {publish, 3, 0, 0, 0},
		"an alias that is not set":  {publish, 6, 0, 0, 3, message.TopicAlias, 0, 1},
		"alias 0":                   {publish, 7, 0, 1, 'a', 3, message.TopicAlias, 0, 0},
		"an alias past the maximum": {publish, 7, 0, 1, 'a', 3, message.TopicAlias, 0, 3},
		"a second CONNACK":          welcomed(),
		"a huge SUBACK":             append([]byte{0x90, 0xFF, 0xFF, 0x7F}, make([]byte, bufferSize)...),
	} {
		good := encode(packets.Publish{Topic: "good"})
		got, _, err := play(&socket{stream: welcomed(good, packet, good)}, roomy)
		same(t, name, got, []seen{{Topic: "good"}})
		if !errors.Is(err, ErrMalformed) {
			t.Errorf("%s: the connection ended with %v", name, err)
		}
	}
}

func TestATruncatedPacketIsNeverPassedOn(t *testing.T) {
	for _, size := range []int{200, 2 * bufferSize, 2 << 20} {
		packet := encode(packets.Publish{Topic: "a", QoS: 1, PacketID: 1, Payload: make([]byte, size)})
		for _, cut := range []int{1, 2, 3, 5, 8, 100, len(packet) / 2, len(packet) - 1} {
			s := &socket{stream: welcomed(packet[:cut])}
			if got, _, err := play(s, roomy); got != nil || len(s.sent()) > 0 || !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
				t.Errorf("%d of %d bytes gave %d messages, the answer %v and %v", cut, len(packet), len(got), s.sent(), err)
			}
		}
	}
}

func TestHowABrokerSaysNo(t *testing.T) {
	for stream, want := range map[string]error{
		"HTTP/1.1 400":                          ErrNotMQTT,
		"\x20\x02\x00\x05":                      Refused{5},
		"\x20\x03\x00\x00\x00" + "\xE0\x01\x8E": Dismissed{0x8E},
		"\x20\x03\x00\x00\x00" + "\xE0\x00":     Dismissed{0},
	} {
		if _, _, err := play(&socket{stream: []byte(stream)}, roomy); !errors.Is(err, want) {
			t.Errorf("%q: got %v, want %v", stream, err, want)
		}
	}
}

func TestNoAllocationPerMessage(t *testing.T) {
	const count = 50_000
	packet := encode(packets.Publish{Topic: "a/b", QoS: 1, PacketID: 1, Payload: make([]byte, 120), Properties: &packets.Properties{
		SubscriptionIdentifier: new(300), User: []packets.User{{Key: "k", Value: "v"}},
	}})
	stream, received := welcomed(bytes.Repeat(packet, count)), 0
	options := roomy
	options.Receive = func(batch *message.Batch) { received += len(batch.Messages) }
	// What a connection and its growing buffers take is well below one in a hundred.
	if allocations := testing.AllocsPerRun(1, func() { Open(&socket{stream: stream}, options).Wait() }); allocations > count/100 || received != 2*count {
		t.Errorf("%v allocations a run, and %d messages in two", allocations, received)
	}
}

func FuzzReader(f *testing.F) {
	f.Add(encode(packets.Publish{Topic: "a", QoS: 1, PacketID: 1, Payload: []byte("x"), Properties: &packets.Properties{
		SubscriptionIdentifier: new(300), MessageExpiry: new(uint32(5)), TopicAlias: new(uint16(1)), ContentType: "t", User: []packets.User{{Key: "k", Value: "v"}},
	}}), true, uint8(0))
	f.Add(slices.Concat(encode3(packets.Publish{Topic: "a", QoS: 2, PacketID: 1}), []byte{pubrel, 2, 0, 1, unsuback, 2, 0, 1}), false, uint8(3))
	f.Fuzz(func(t *testing.T, stream []byte, mqtt5 bool, piece uint8) {
		options := roomy
		options.MQTT5 = mqtt5
		whole, _, _ := play(&socket{stream: welcomed(stream)}, options)
		pieces, _, _ := play(&socket{stream: welcomed(stream), piece: func() int { return 1 + int(piece) }}, options)
		same(t, "the messages of a stream in pieces", pieces, whole)
		if len(whole) == 0 || stream[0]&0xF0 != publish {
			return
		}
		// Where paho is stricter, as about a repeated property, there is nothing to compare.
		if want, err := pahos(bytes.NewReader(stream), mqtt5); err == nil {
			same(t, "the first message", whole[0], want)
		}
	})
}
