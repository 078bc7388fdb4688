// Package reconcile derives, from the policies and from how the broker and the mesh
// stand, what is routed, what is subscribed, and each row's status. Status is set nowhere else.
package reconcile

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/sluice-bridge/sluice/forward/ros2"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/file"
	"github.com/sluice-bridge/sluice/policy/route"
)

const maxCrossings = 100

// Compiled is a snapshot together with the rows of the configuration.
type Compiled struct {
	*policy.Table
	Config   *config.Config
	Snapshot policy.Snapshot
	// Configured holds the read-only rows: those of policies.forward, and the entries.
	Configured []*policy.Row
	Entries    map[string][]*policy.Rule // by bridge, then by position

	// AccessControl is the block that a router needs for the lists of the mesh's users, or nil if there are none.
	AccessControl json.RawMessage
	// Digest is that block's, if it is for a router whose configuration is the user's.
	Digest string

	lastGood *Compiled // in force in its place, if it has a blocker
	enforcer string
	outputs  map[outputKey]compiledOutputs
}

type outputKey struct {
	id, direction, spec string
	source              ros2.Source
}

type compiledOutputs struct {
	outputs []route.Output
	err     error
}

func keyOf(row *policy.Row) outputKey {
	return outputKey{row.ID, row.Direction, string(row.ROS2), ros2.Source{
		Pattern: row.Pattern, Reliable: row.QoS != policy.QoS0, Latched: row.Caches(), Answered: row.Reply != nil,
	}}
}

// Compiler compiles one snapshot after another. A row that has not changed keeps its ROS 2 outputs.
type Compiler struct {
	Config  *config.Config
	Catalog *ros2.Catalog
	// AccessControl gives those fields of a Compiled. It is nil where nothing is forwarded.
	AccessControl func(*policy.Table) (block json.RawMessage, digest string)
	// Access is the last workspace lists that could be enforced, or nil.
	Access *policy.Access
	// OtherBridges are those that only other nodes have.
	OtherBridges []string
	// LastGood is the last snapshot that Follow put in force, or nil.
	LastGood *policy.Snapshot

	past    policy.Past
	outputs map[outputKey]compiledOutputs
}

// NewCompiler returns a compiler with the ROS 2 types that the configuration names.
func NewCompiler(cfg *config.Config) (*Compiler, error) {
	catalog, err := ros2.NewCatalog(ros2.Options{DomainID: cfg.ROS2.DomainID, Distro: cfg.ROS2.Distro, MsgPaths: cfg.ROS2.MsgPaths})
	if err != nil {
		return nil, cfg.Blame("ros2", err)
	}
	return &Compiler{Config: cfg, Catalog: catalog}, nil
}

// Compile cannot fail: each fault stays with its row.
func (c *Compiler) Compile(snapshot policy.Snapshot) *Compiled {
	compiled := &Compiled{Config: c.Config, Snapshot: snapshot, Entries: map[string][]*policy.Rule{}, outputs: map[outputKey]compiledOutputs{}}
	can := c.capabilities()
	can.CheckOutputs = func(row *policy.Row) error { return c.compileOutputs(row, compiled.outputs) }
	compiled.Configured = forwardRows(c.Config, snapshot.Rows)
	snapshot.Rows = slices.Concat(snapshot.Rows, compiled.Configured)
	compiled.Table, compiled.enforcer = policy.Compile(snapshot, can), can.SubscriberACL
	for _, scope := range compiled.Scopes {
		for _, rule := range scope.Rules {
			if rule.StandsFor != nil && rule.Outbound() && rule.ROS2 != nil { // it needs its entries to park ROS messages
				_ = c.compileOutputs(rule.Row, compiled.outputs)
			}
		}
	}
	if c.AccessControl != nil && len(compiled.Audiences.Restricted)+len(compiled.Commanders.Restricted) > 0 {
		compiled.AccessControl, compiled.Digest = c.AccessControl(compiled.Table)
	}
	if compiled.Blocker == nil {
		c.Access, c.past, c.outputs = compiled.Access, compiled.Past, compiled.outputs
	}

	for _, bridge := range c.Config.Bridges {
		seen := map[string]int{}
		for _, entry := range bridge.Entries {
			// An entry is known by its topics, so that its counters and spooled messages stay with it when others come and go.
			name := fmt.Sprintf("%s entry %q %q", bridge.Name, entry.Remote.Topic, entry.Local.Topic)
			seen[name]++
			rule := compiled.NewRule(entryRow(configured(c.Config, fmt.Sprint(name, seen[name])), bridge.Name, entry), can)
			if rule.Problem == nil && !rule.Audience.Open() {
				rule.Problem = errors.New("the workspace's subscribers list cannot be enforced on an entry: make the entry a policy")
			}
			compiled.Configured = append(compiled.Configured, rule.Row)
			compiled.Entries[bridge.Name] = append(compiled.Entries[bridge.Name], rule)
		}
	}
	return compiled
}

func (c *Compiler) compileOutputs(row *policy.Row, into map[outputKey]compiledOutputs) error {
	key := keyOf(row)
	result, known := into[key]
	if !known {
		result, known = c.outputs[key]
	}
	switch {
	case known && result.err == nil:
	case row.Direction == policy.Both:
		result.err = errors.New(`ros2 entries convert one way, so they cannot stand on a row whose direction is "both": give each direction a topic and a row of its own`)
	case row.Outbound():
		result = outputsOf(c.Catalog.CompileInlets(row.ROS2, key.source))
	default:
		result = outputsOf(c.Catalog.Compile(row.ROS2, key.source))
	}
	into[key] = result
	return result.err
}

func outputsOf[Entry route.Output](entries []Entry, err error) compiledOutputs {
	result := compiledOutputs{err: err}
	for _, entry := range entries {
		result.outputs = append(result.outputs, entry)
	}
	return result
}

func (c *Compiler) capabilities() policy.Capabilities {
	id := c.Config.Identity
	can := policy.Capabilities{Org: c.Config.OrgID, Bridges: c.Config.Bridges.Names(), OtherBridges: c.OtherBridges, AccessInForce: c.Access, Past: c.past, Identity: policy.Identity{
		Username: policy.Source{Level: id.UsernameLevel, Property: id.UsernameProperty},
		ClientID: policy.Source{Level: id.ClientIDLevel, Property: id.ClientIDProperty},
	}}
	for _, settings := range c.Config.Bridges {
		if !settings.MQTT5() {
			can.WithoutMQTT5 = append(can.WithoutMQTT5, settings.Name)
		}
	}
	switch {
	case c.Config.Zenoh.UsersFile != "":
		can.SubscriberACL = "the embedded router"
	case c.Config.Zenoh.SubscriberACL == config.ExternalACL:
		can.SubscriberACL = "your own router"
	}
	return can
}

func configured(cfg *config.Config, name string) policy.Stored {
	return policy.Stored{ID: file.DerivedID("configuration: " + name), OrgID: cfg.OrgID, Rev: 1, Status: policy.Pending}
}

// forwardRows returns a row for each pattern of policies.forward that the store has none for.
func forwardRows(cfg *config.Config, stored []*policy.Row) (rows []*policy.Row) {
	for _, pattern := range cfg.Policies.Forward {
		named := func(row *policy.Row) bool { return row.Name() == pattern }
		if !slices.ContainsFunc(stored, named) && !slices.ContainsFunc(rows, named) {
			row := policy.NewRow(pattern)
			row.Stored = configured(cfg, pattern)
			rows = append(rows, &row)
		}
	}
	return rows
}

func entryRow(stored policy.Stored, bridge string, entry config.Entry) *policy.Row {
	_, filter := entry.Filter()
	row := policy.NewRow(filter)
	row.Stored, row.Bridge = stored, bridge
	row.QoS = [...]string{policy.QoS0, policy.QoSUpTo1, policy.QoSUpTo2}[entry.Remote.QoS]
	row.Ordered = filter == entry.Remote.Topic
	if retain := entry.Local.Retain; retain != nil && *retain {
		row.Retained = policy.RetainCache
	} else if retain != nil {
		row.Retained = policy.RetainDrop
	}
	return &row
}

// FileOptions describes the file store of a configuration, with its rewrite rules and workspace lists.
func FileOptions(cfg *config.Config) file.Options {
	options := file.Options{
		Path: cfg.Policies.File, OrgID: cfg.OrgID, Optional: cfg.Policies.Optional,
		Access: policy.Access{Stored: configured(cfg, "acl"), Publishers: cfg.ACL.Publishers, Subscribers: cfg.ACL.Subscribers},
	}
	for i, rule := range cfg.Rewrites {
		position := i + 1
		if rule.Position != nil {
			position = *rule.Position
		}
		options.Rewrites = append(options.Rewrites, policy.Rewrite{
			Stored: configured(cfg, fmt.Sprint("rewrite ", i)), Position: int64(position), Action: string(rule.Action),
			SourceTopic: rule.SourceTopic, DestTopic: rule.DestTopic, Re: string(rule.Re), Enabled: rule.Enabled,
		})
	}
	return options
}

// Around returns the policies with only the rules that match a topic. They give it the same fate, and their plan is small.
func (c *Compiled) Around(name string) *Compiled {
	narrow, table := *c, *c.Table
	narrow.Table, table.Rules, table.Scopes = &table, nil, map[string]*policy.Scope{}
	for bridge, scope := range c.Scopes {
		var rules []*policy.Rule
		scope.Index.First([]byte(name), func(position int) bool {
			rules = append(rules, scope.Rules[position])
			return false
		})
		table.Scopes[bridge] = policy.NewScope(rules)
	}
	return &narrow
}
