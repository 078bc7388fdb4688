package node

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"go.uber.org/zap"

	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/node/reconcile"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/route"
	"github.com/sluice-bridge/sluice/statepub/transport"
	"github.com/sluice-bridge/sluice/statepub/view"
	"github.com/sluice-bridge/sluice/test/rig"
)

const guardedConfig = `
identity.username_level = 2
zenoh.subscriber_acl = "external"
[[bridges]]
name = "main"
server = "localhost:1883"
entries = [{remote = {topic = "cam/#"}}]`

const guardedRows = `[
	{"pattern": "cam/#", "qos": "1"},
	{"pattern": "cam/+/audio", "action": "deny", "bridge": "main"},
	{"pattern": "+/+/get", "action": "deny"},
	{"pattern": "lab/#", "max_hz": 5, "ordered": false},
	{"pattern": "lab/+/cmd", "acl": "override", "publishers": ["al"]},
	{"pattern": "lab/+/secret/#", "acl": "override", "subscribers": ["al"], "enabled": true}
]`

// closedTopics are denied, or come from a publisher who is not listed, or are not for everyone to read.
var closedTopics = []string{"cam/1/audio", "cam/1/get", "lab/bo/get", "lab/bo/cmd", "lab/al/secret/x"}

var quoted = regexp.MustCompile(`"[^"]+"`)

// mutate makes up to three slips in the text of guardedRows.
func mutate(random *rand.Rand) string {
	text := guardedRows
	for range 1 + random.IntN(3) {
		spans := quoted.FindAllStringIndex(text, -1)
		span := spans[random.IntN(len(spans))]
		at := span[0] + 1 + random.IntN(span[1]-span[0]-2)
		switch random.IntN(12) {
		case 0:
			return text[:at]
		case 1, 2, 3:
			text = text[:at] + text[at+1:]
		case 4, 5, 6:
			text = text[:at] + text[at:at+1] + text[at:]
		case 7, 8:
			text = text[:at] + string("#+"[random.IntN(2)]) + text[at:]
		case 9:
			text = text[:span[0]] + "[" + text[span[0]:span[1]] + "]" + text[span[1]:]
		default:
			text = text[:at] + string(rune('a'+random.IntN(26))) + text[at+1:]
		}
	}
	return text
}

// opened returns the closed topics that some routes let anyone read, under the rows or the entry.
func opened(routes *route.Table) (topics []string) {
	for _, name := range closedTopics {
		for _, pool := range []int{route.RowsPool, 0} {
			decision := routes.Scope(message.Origin{Bridge: "main", Pool: pool}).Decide(&message.Message{Topic: []byte(name)})
			if decision.Fate == message.Forwarded && decision.Route.Audience.Open() {
				topics = append(topics, name)
			}
		}
	}
	return topics
}

// meansOtherwise reports whether a slip left a restriction readable, with another pattern or list. No node can know that for a slip.
func meansOtherwise(rows, meant []*policy.Row) bool {
	for i, row := range rows {
		same := row.Pattern == meant[i].Pattern && slices.Equal(row.Publishers, meant[i].Publishers) && slices.Equal(row.Subscribers, meant[i].Subscribers)
		if row.Check() == nil && !same && (row.Action == policy.Deny || row.ACL == policy.ACLOverride) {
			return true
		}
	}
	return false
}

// leaks passes seeded slips through a follower, with and without a last good set, and plans as it is told.
func leaks(t *testing.T, rounds int, plan func(reconcile.Inputs) reconcile.Result) (found []string, forwarding int) {
	folder := t.TempDir()
	rig.Write(t, folder, "policies.json", guardedRows)
	cfg, err := config.Load(rig.Write(t, folder, "sluice.toml", guardedConfig), nil)
	rig.Must(t, err)
	compiler, err := reconcile.NewCompiler(cfg)
	rig.Must(t, err)
	store, err := OpenStore(cfg, zap.NewNop())
	rig.Must(t, err)
	meant, err := store.Load(t.Context())
	rig.Must(t, err)
	random := rand.New(rand.NewPCG(1, 2))
	for range rounds {
		text := mutate(random)
		rig.Must(t, os.WriteFile(filepath.Join(folder, "policies.json"), []byte(text), 0o600))
		for _, hasLastGood := range []bool{false, true} {
			f := &follower{store: store, compiler: new(*compiler), nodes: view.New(transport.NewMemory()), apply: func(*reconcile.Compiled) {}, log: zap.NewNop()}
			if hasLastGood {
				f.update(t.Context(), meant)
			}
			f.load(t.Context())
			compiled := f.compiled.Load()
			if compiled == nil || meansOtherwise(compiled.Snapshot.Rows, meant.Rows) {
				continue
			}
			routes := plan(reconcile.Inputs{Compiled: compiled}).Routes
			if routes == nil {
				if hasLastGood {
					t.Fatalf("the last good set did not stay in force under %s", text)
				}
				continue
			}
			if !hasLastGood && routes.Scope(message.Origin{Bridge: "main"}).Decide(&message.Message{Topic: []byte("cam/1/video")}).Fate == message.Forwarded {
				forwarding++
			}
			if topics := opened(routes); topics != nil {
				found = append(found, fmt.Sprintf("%q (last good set: %v) under %s", topics, hasLastGood, text))
			}
		}
	}
	return found, forwarding
}

func TestARowThatCannotBeReadOpensNothing(t *testing.T) {
	const rounds = 3000
	found, forwarding := leaks(t, rounds, reconcile.PlanInForce)
	if len(found) > 0 {
		t.Errorf("%d slips opened a topic, the first %s", len(found), found[0])
	}
	if forwarding < rounds/20 {
		t.Errorf("only %d slips left the other rows forwarding", forwarding)
	}
}

// The same check must catch a node that puts each snapshot in force, whatever cannot be read in it.
func TestANodeThatFailsOpenIsCaught(t *testing.T) {
	if found, _ := leaks(t, 200, reconcile.Plan); len(found) == 0 {
		t.Error("no leak was found")
	}
}
