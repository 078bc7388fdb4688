package ros2

import (
	"encoding/binary"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sluice-bridge/sluice/forward/ros2/owners"
)

func publish(graph *Graph, output *Output, topic string) (*Publisher, error) {
	return graph.Publisher(output, "main", []byte(topic), []byte(topic))
}

func named(t testing.TB, source Source, template string) *Output {
	t.Helper()
	return compileOne(t, newCatalog(""), source, spec("std_msgs/String", `"topic": "`+template+`"`))
}

func changed(graph *Graph) bool {
	select {
	case <-graph.Changed():
		return true
	default:
		return false
	}
}

func TestTarget(t *testing.T) {
	for _, c := range []struct{ pattern, template, topic, rewritten, want string }{
		{"#", "", "old", "new/7up/a.b", "/new/n7up/a_b"},
		{"#", "", "/robot/x", "/robot/x", "/robot/x"},
		{"#", "", "a", "a//Küche/*%@\xff/", "/a/_/Ku00fcche/___ufffd/_"},
		{"z/+", "", "z/Кухня", "z/Кухня", "/z/u041au0443u0445u043du044f"},
		{"z/+", "", "z/🤖", "z/🤖", "/z/u1f916"},
		{"+/+", "/$2/r${1}0/$state", "4/b", "ignored", "/b/r40/_state"},
		{"+/cmd", "$1/cmd", "/cmd", "", "/_/cmd"},
		{"a/#", "fleet/$1/raw", "a/b/2", "", "/fleet/b/n2/raw"},
		{"a/#", "fleet/$1/raw", "a", "", "/fleet/raw"},
		{"a/#", "$1", "a", "", ""},
		{"#", "", "a", strings.Repeat("a", MaxNameBytes-1), "/" + strings.Repeat("a", MaxNameBytes-1)},
		{"#", "", "a", strings.Repeat("1", MaxNameBytes-1), ""},
	} {
		name, key, err := named(t, Source{Pattern: c.pattern}, c.template).Target([]byte(c.topic), []byte(c.rewritten))
		if name != c.want || errors.Is(err, ErrInvalidName) != (c.want == "") || err == nil && key != "0"+c.want+"/"+stringType {
			t.Errorf("%+v: got %q, %q, %v", c, name, key, err)
		}
	}
}

func TestOnlyCleaningCollides(t *testing.T) {
	graph := NewGraph(newCatalog(""), "sluice")
	output := named(t, Source{Pattern: "+/+"}, "fleet/$2")
	other := named(t, Source{Pattern: "#"}, "")
	first := must(publish(graph, output, "east/r-1"))
	if must(publish(graph, output, "west/r-1")) != first || must(publish(graph, other, "fleet/r-1")) != first {
		t.Error("names that are equal before cleaning do not share a publisher")
	}
	for _, clash := range []*Output{output, other} {
		if _, err := publish(graph, clash, "fleet/r_1"); !errors.Is(err, ErrNameCollision) {
			t.Errorf("got %v, want ErrNameCollision", err)
		}
	}
	graph.Keep(nil)
	if _, err := publish(graph, other, "fleet/r.1"); !errors.Is(err, ErrNameCollision) {
		t.Errorf("with the owner's row gone: got %v, want ErrNameCollision", err)
	}
	must(publish(graph, output, "east/r-1"))
	graph.vacated = func(owner owners.Claim, _ string) bool { return owner.Topic == "east/r-1" }
	if _, err := publish(graph, other, "fleet/r_1"); err != nil {
		t.Errorf("after the name was vacated: %v", err)
	}
	if _, err := publish(graph, output, "east/r-1"); !errors.Is(err, ErrNameCollision) {
		t.Errorf("the earlier owner: got %v, want ErrNameCollision", err)
	}
}

func TestTokensFollowOutputs(t *testing.T) {
	catalog := newCatalog("")
	graph := NewGraph(catalog, "2nd node")
	if graph.Tokens() != nil || !regexp.MustCompile(`^[1-9a-f][0-9a-f]{31}$`).MatchString(graph.zid) {
		t.Fatalf("a new graph has tokens %q and zid %s", graph.Tokens(), graph.zid)
	}
	latched := named(t, Source{Pattern: "a", Reliable: true, Latched: true}, "")
	bestEffort := named(t, Source{Pattern: "b"}, "")
	must(publish(graph, latched, "a"))
	publisher := must(publish(graph, bestEffort, "b"))
	prefix := "@ros2_lv/0/" + graph.zid + "/0/"
	want := []string{
		prefix + "0/NN/%/%/n2nd_node",
		prefix + "1/MP/%/%/n2nd_node/%a/" + stringType + "/:1:,1:,:,:,,",
		prefix + "2/MP/%/%/n2nd_node/%b/" + stringType + "/2::,10:,:,:,,",
	}
	check := func(step string, wantChanged bool, want []string) {
		t.Helper()
		if diff := cmp.Diff(want, graph.Tokens()); diff != "" {
			t.Errorf("%s (-want +got):\n%s", step, diff)
		}
		if got := changed(graph); got != wantChanged {
			t.Errorf("%s: got changed %t, want %t", step, got, wantChanged)
		}
	}
	check("added", true, want)
	var listeners []string
	for _, name := range []string{"a", "b", "c"} {
		listeners = append(listeners, "0/"+name+"/"+stringType+"/@adv/sub/1f/7/_")
	}
	if diff := cmp.Diff([]string{"0/a/" + stringType + "/@adv/pub/" + graph.zid + "/uhlc/_"}, graph.CacheTokens(listeners)); diff != "" {
		t.Errorf("the caches' tokens (-want +got):\n%s", diff)
	}

	edited := compileOne(t, catalog, Source{Pattern: "b"}, spec("std_msgs/String", asText))
	graph.Keep([]*Output{latched, edited})
	if must(publish(graph, edited, "b")) != publisher {
		t.Error("an edit of the format replaced the publisher")
	}
	check("edited", false, want)
	graph.Keep([]*Output{edited})
	check("one removed", true, []string{want[0], want[2]})
	graph.Keep(nil)
	check("all removed", true, nil)
}

func TestTopicLimit(t *testing.T) {
	graph := NewGraph(newCatalog(""), "sluice")
	each, merged := named(t, Source{Pattern: "#"}, ""), named(t, Source{Pattern: "+"}, "t0")
	for i := range MaxTopics {
		must(publish(graph, each, fmt.Sprint("t", i)))
	}
	if _, err := publish(graph, each, "more"); !errors.Is(err, ErrTooManyTopics) {
		t.Errorf("got %v, want ErrTooManyTopics", err)
	}
	for i := range 1000 {
		must(publish(graph, merged, fmt.Sprint("source", i)))
	}
	nodes, ids, publishers := map[string]string{}, map[string]bool{}, map[string]int{}
	for _, token := range graph.Tokens() {
		chunks := strings.Split(token, "/")
		node, id, kind, name := chunks[3], chunks[4], chunks[5], chunks[8]
		if kind == "NN" && publishers[name] == 0 {
			nodes[node] = name
		} else {
			publishers[name]++
		}
		if ids[id] || nodes[node] != name || publishers[name] >= nodeIDs {
			t.Fatalf("%s repeats an id, comes before its node, or is in one that is full", token)
		}
		ids[id] = true
	}
	if got := len(ids) - len(nodes); got != MaxTopics || graph.bindings != MaxTopics+1 {
		t.Errorf("got %d publishers and %d bindings, want %d and one more", got, graph.bindings, MaxTopics)
	}
	graph.Keep([]*Output{merged})
	if _, err := publish(graph, each, "more"); err != nil {
		t.Errorf("after room was made: %v", err)
	}
}

func TestKnownPublisherAllocatesNothing(t *testing.T) {
	graph := NewGraph(newCatalog(""), "sluice")
	topic, attachment := []byte("uagv/v2/examplebots/a-robot-with-quite-a-long-name/state"), make([]byte, 0, 33)
	for _, template := range []string{"", "fleet/$1/$2/battery"} {
		output := named(t, Source{Pattern: "uagv/v2/+/+/state"}, template)
		if got := testing.AllocsPerRun(100, func() { must(graph.Publisher(output, "main", topic, topic)).AppendAttachment(attachment, 1, arrived) }); got != 0 {
			t.Errorf("topic %q: got %v allocations, want 0", template, got)
		}
	}
}

func TestConcurrentUse(t *testing.T) {
	const workers, topics = 4, 200
	graph := NewGraph(newCatalog(""), "sluice")
	output := named(t, Source{Pattern: "#"}, "")
	var sequences [topics][workers]uint64
	var group sync.WaitGroup
	for worker := range workers {
		group.Go(func() {
			for i := range topics {
				word := fmt.Sprint(worker, "-", i)
				if message := must(encode(output, nil, []byte(`{"data": "\t`+word+`"}`), arrived)); string(message[8:]) != "\t"+word+"\x00" {
					t.Errorf("got message %q, want %q in it", message, word)
				}
				publisher := must(publish(graph, output, fmt.Sprint("t", i)))
				sequences[i][worker] = binary.LittleEndian.Uint64(publisher.AppendAttachment(nil, publisher.NextSequence(), arrived))
				graph.Keep([]*Output{output})
				graph.Tokens()
			}
		})
	}
	group.Wait()
	for i, got := range sequences {
		slices.Sort(got[:])
		if got != [workers]uint64{1, 2, 3, 4} {
			t.Errorf("topic %d: got sequence numbers %v, want 1 to 4", i, got)
		}
	}
}
