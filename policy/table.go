package policy

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/text"
	"github.com/sluice-bridge/sluice/internal/topic"
	"github.com/sluice-bridge/sluice/policy/payload"
)

// Capabilities is what a node has and can do. A row that asks for more is in error.
type Capabilities struct {
	Bridges []string
	// OtherBridges are those that only other nodes have.
	OtherBridges []string
	WithoutMQTT5 []string // those of Bridges that have MQTT 3.1.1
	Identity     Identity
	Org          string
	// SubscriberACL says where lists of the mesh's users are enforced. Empty is nowhere.
	SubscriberACL string
	// CheckOutputs says what is wrong with a row's ROS 2 outputs.
	CheckOutputs func(*Row) error
	// AccessInForce stands in for workspace lists that cannot be enforced. Nil means that there was none.
	AccessInForce *Access
	// Past is that of the table in force.
	Past Past
}

// Rule is an enabled row as it is applied.
type Rule struct {
	*Row
	// Problem puts the row in error: its messages are parked, and it still shadows broader rows.
	Problem error
	// Audience is the subscribers list that holds for the row, its own or the workspace's.
	Audience List
	// Commanders is the publishers list that holds for what the row takes from the mesh.
	Commanders List
	// Names holds filters for the names of an outbound row's topics, after rewriting.
	Names []string
	// Call is the row's reply, or nil.
	Call *Call
	// Filter is the row's when, or nil.
	Filter *payload.Filter

	// StandsFor is set on a stand-in: a row as it last worked, which stays subscribed to park the messages of this one.
	StandsFor *Rule
	// Stray says that no known node has the row's bridge. Any may have been meant, so it shadows its pattern on all.
	Stray bool

	elsewhere bool                // its bridge is another node's
	senders   map[string]struct{} // nil admits anyone
}

// Forwards reports whether the rule wants its topics.
func (r *Rule) Forwards() bool { return r.Problem == nil && r.Action == Forward }

// Subscribes reports whether the rule needs a subscription at the broker, to forward its topics or to park them.
func (r *Rule) Subscribes() bool { return r.Inbound() && (r.Forwards() || r.StandsFor != nil) }

// Guarded reports whether the rule has a publishers list to check.
func (r *Rule) Guarded() bool { return r.senders != nil }

// Admits reports whether a user may publish under the rule.
func (r *Rule) Admits(username []byte) bool {
	_, listed := r.senders[string(username)]
	return listed || r.senders == nil
}

// Table is a compiled Snapshot. Nothing changes it once Compile has returned.
type Table struct {
	Rules     []*Rule           // every enabled row, in the store's order
	Scopes    map[string]*Scope // by bridge
	Renamings []*Renaming       // every enabled rewrite rule
	Publish   *Rewriter
	Subscribe *Rewriter
	Identity  Identity
	Stamper   message.Stamper
	// Access is the workspace lists in force, or nil. AccessProblem says why they are not the snapshot's.
	Access        *Access
	AccessProblem error
	// Audiences is who may read what is forwarded, and Commanders who may send what is published.
	Audiences, Commanders Audiences
	// Blocker, if there is one, keeps the table from being put in force.
	Blocker *Blocker
	Past    Past // for the next table
}

// Compile builds a table. It cannot fail: each fault stays with its row, rule or list.
func Compile(snapshot Snapshot, can Capabilities) *Table {
	t := &Table{Scopes: map[string]*Scope{}, Identity: can.Identity, Stamper: message.NewStamper(can.Org), Access: &snapshot.Access, Past: Past{Rows: snapshot.Rows}}
	for _, rewrite := range snapshot.Rewrites {
		if rewrite.Enabled {
			rule, err := rewrite.compile(can.Identity)
			rule.Problem = err
			t.Renamings = append(t.Renamings, rule)
		}
	}
	t.Publish, t.Subscribe = newRewriter(t.Renamings, OnPublish), newRewriter(t.Renamings, OnSubscribe)
	warnOfUntried(t.Publish, t.Subscribe)

	t.AccessProblem = cmp.Or(t.Access.Check(), can.enforceable(t.Access.Publishers, t.Access.Subscribers))
	if t.AccessProblem != nil {
		t.Access = can.AccessInForce
	}
	distinct := t.compileRows(snapshot.Rows, can)
	t.Audiences = planAudiences(subscribersList, distinct, t.Publish, len(can.Bridges))
	t.Commanders = planAudiences(publishersList, distinct, t.Publish, len(can.Bridges))
	t.Blocker = t.findBlocker(&snapshot.Access)
	t.shareRules(distinct, can.Past)
	distinct = t.addStandIns(distinct, can.Past)
	t.Publish.indexReversals()
	for _, bridge := range can.Bridges {
		t.Scopes[bridge] = ScopeOn(bridge, distinct)
	}
	return t
}

// compileRows fills t.Rules, and returns those that take part in matching.
func (t *Table) compileRows(rows []*Row, can Capabilities) (distinct []*Rule) {
	positions := make(map[identity]int, len(rows))
	for _, row := range rows {
		if !row.Enabled {
			continue
		}
		rule := t.NewRule(row, can)
		t.Rules = append(t.Rules, rule)
		if topic.CheckFilter(row.Pattern) != nil {
			continue
		}
		position, hasTwin := positions[row.identity()]
		if !hasTwin {
			positions[row.identity()] = len(distinct)
			distinct = append(distinct, rule)
			continue
		}
		rule.Problem = fmt.Errorf("another row has the pattern %s: merge the two, or delete one", row.Name())
		if row.Action != Forward || row.ACL != ACLInherit { // a restriction must not lose to its twin
			distinct[position].Problem = rule.Problem
		}
		if row.Action == Deny { // nor to the rows that it crosses
			distinct[position] = rule
		}
	}
	return distinct
}

// NewRule checks one row against the node and the table's workspace lists.
func (t *Table) NewRule(row *Row, can Capabilities) *Rule {
	rule := &Rule{Row: row}
	rule.Problem = row.Check()
	if row.Bridge != "" && !slices.Contains(can.Bridges, row.Bridge) {
		rule.elsewhere = slices.Contains(can.OtherBridges, row.Bridge)
		rule.Stray = !rule.elsewhere
		rule.Problem = cmp.Or(rule.Problem, fmt.Errorf("there is no bridge named %q: %s", row.Bridge, text.Suggest(row.Bridge, can.Bridges)))
	}
	if !rule.Forwards() {
		return rule
	}
	rule.Filter, _ = row.filter() // Check has passed it
	rule.Problem = t.applyLists(rule, can)
	if rule.Problem == nil && row.Outbound() {
		rule.Problem = t.planOutbound(rule, can)
	}
	if rule.Problem == nil && row.ROS2 != nil {
		rule.Problem = can.CheckOutputs(row)
	}
	return rule
}

func (t *Table) applyLists(rule *Rule, can Capabilities) error {
	publishers, subscribers := rule.Publishers, rule.Subscribers
	if t.Access == nil && (publishers == nil || subscribers == nil) {
		return fmt.Errorf("it inherits the workspace lists, and %w", t.AccessProblem)
	}
	if publishers == nil {
		publishers = t.Access.Publishers
	}
	if subscribers == nil {
		subscribers = t.Access.Subscribers
	}
	if rule.Outbound() {
		if err := can.guardOutbound(rule, publishers, subscribers); err != nil || !rule.Inbound() {
			return err
		}
	}
	if err := can.enforceable(publishers, subscribers); err != nil {
		return err
	}
	if !subscribers.Open() && rule.ROS2 != nil {
		return errors.New(`a subscribers list cannot be enforced on ros2 outputs: set acl to "override" and subscribers to ["*"], or remove the outputs`)
	}
	rule.Audience = subscribers
	if publishers.Open() {
		return nil
	}
	if level := can.Identity.Username.Level; level > strings.Count(rule.Pattern, "/")+1 && !strings.HasSuffix(rule.Pattern, "#") {
		return fmt.Errorf("the publishers list cannot be enforced, because the user name is in level %d and the pattern is shorter: "+
			`lengthen it, or set acl to "override" and publishers to ["*"]`, level)
	}
	rule.senders = make(map[string]struct{}, len(publishers))
	for _, name := range publishers {
		rule.senders[name] = struct{}{}
	}
	return nil
}
