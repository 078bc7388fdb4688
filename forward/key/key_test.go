package key_test

import (
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/sluice-bridge/sluice/forward/key"
)

func TestAppend(t *testing.T) {
	for topic, want := range map[string]string{
		"robots/r1/state":    "robots/r1/state",
		"Dock lamp/größe/a+": "Dock lamp/größe/a+",
		"$SYS/broker/uptime": "%24SYS/broker/uptime",
		"a/*/**/$*":          "a/%2A/%2A%2A/%24%2A",
		"/a//b/":             "%/a/%/b/%",
		"@x/x@y/@@":          "%40x/x@y/%40@",
		"50%/%2A/why?/#":     "50%25/%252A/why%3F/%23",
		"a\x00/\xffé":        "a%00/%FF%C3%A9",
	} {
		if got := string(key.Append([]byte("kept:"), "", []byte(topic))); got != "kept:"+want {
			t.Errorf("%q: got %q, want %q", topic, got, want)
		}
		if got := string(key.Append(nil, "site/a", []byte(topic))); got != "site/a/"+want {
			t.Errorf("%q in a scope: got %q", topic, got)
		}
	}
}

func checkRoundTrip(t *testing.T, topic string) {
	t.Helper()
	for _, scope := range []string{"", "site/a"} {
		made := string(key.Append(nil, scope, []byte(topic)))
		levels := "/" + made + "/"
		if strings.ContainsAny(made, "*$?#\x00") || strings.Contains(levels, "//") || strings.Contains(levels, "/@") || !utf8.ValidString(made) {
			t.Fatalf("%q gives %q, which is not a plain key", topic, made)
		}
		if back, ok := key.Topic(scope, made); !ok || back != topic {
			t.Fatalf("%q gives %q, which reads back as %q, %v", topic, made, back, ok)
		}
	}
}

func TestEveryTopicGivesAPlainKeyThatReadsBack(t *testing.T) {
	pieces := []string{"/", "/", "a", "%", "%2A", "25", "*", "$", "?", "#", "+", "@", " ", "é", "\xc3", "\x00"}
	random := rand.New(rand.NewPCG(3, 4))
	for range 50_000 {
		var topic strings.Builder
		for range random.IntN(8) {
			topic.WriteString(pieces[random.IntN(len(pieces))])
		}
		checkRoundTrip(t, topic.String())
	}
}

func TestForeignKeysAreNotTopics(t *testing.T) {
	for _, foreign := range []string{"other/a", "site", "site/%2a", "site/%41", "site/5%", "site/*", "site/@adv"} {
		if topic, ok := key.Topic("site", foreign); ok {
			t.Errorf("%q reads as the topic %q", foreign, topic)
		}
	}
}

func TestExpression(t *testing.T) {
	for filter, want := range map[string]string{"#": "s/**", "a/+/b/#": "s/a/*/b/**", "$SYS/*//+": "s/%24SYS/%2A/%/*"} {
		if got := key.Expression("s", filter); got != want {
			t.Errorf("%q: got %q, want %q", filter, got, want)
		}
	}
}

func TestAppendDoesNotAllocate(t *testing.T) {
	buffer, plain, escaped := make([]byte, 0, 100), []byte("robots/r1"), []byte("$SYS//größe")
	if allocations := testing.AllocsPerRun(100, func() { key.Append(key.Append(buffer, "s", plain), "s", escaped) }); allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func FuzzRoundTrip(f *testing.F) {
	f.Add("robots/r1/state")
	f.Add("/@a//%2A/$*/\xff")
	f.Fuzz(checkRoundTrip)
}
