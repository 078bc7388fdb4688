package policy

import (
	"errors"
	"fmt"
)

// Values of a row's Direction. In, the default, is kept as "".
const (
	In   = "in"
	Out  = "out"
	Both = "both"
)

// Inbound reports whether the row's topics flow from the broker to the mesh.
func (r Row) Inbound() bool { return r.Direction != Out }

// Outbound reports whether they flow from the mesh to the broker.
func (r Row) Outbound() bool { return r.Direction == Out || r.Direction == Both }

// PublishQoS is the level at which the row publishes at the broker.
func (r Row) PublishQoS() byte { return r.SubscribeQoS() }

func (r Row) checkDirection() error {
	switch {
	case r.Direction != "" && !r.Outbound():
		return oneOf("direction", r.Direction, In, Out, Both)
	case r.Reply != nil && (!r.Outbound() || r.Action == Deny):
		return errors.New(`reply is for a row that sends commands: set direction to "out", or remove it`)
	}
	_, err := compileReply(r.Reply, r.Pattern)
	return err
}

// Listens reports whether the rule needs its keys from the mesh, to publish them or to park them.
func (r *Rule) Listens() bool { return r.Outbound() && (r.Forwards() || r.StandsFor != nil) }

// planOutbound checks an outbound rule against the node, and works out where its samples come from.
func (t *Table) planOutbound(rule *Rule, can Capabilities) (err error) {
	rule.Call, _ = compileReply(rule.Reply, rule.Pattern) // Check has passed it
	for _, bridge := range can.WithoutMQTT5 {
		switch {
		case rule.Bridge != "" && rule.Bridge != bridge:
		case rule.Direction == Both:
			return fmt.Errorf(`direction "both" needs MQTT 5 to tell an echo, and the bridge %s has 3.1.1: give each direction topics of its own, or name another bridge`, bridge)
		case rule.Call != nil && rule.Call.Topic == nil:
			return fmt.Errorf(`reply without a topic needs MQTT 5, and the bridge %s has 3.1.1: name the topic of the answers, or another bridge`, bridge)
		}
	}
	rule.Names, err = t.Publish.namesOf(rule.Pattern)
	return err
}

// guardOutbound takes the lists that hold for an outbound rule. There the publishers are users of the mesh.
func (c Capabilities) guardOutbound(rule *Rule, publishers, subscribers List) error {
	const override = `set acl to "override" and `
	switch {
	case !subscribers.Open():
		return errors.New("a subscribers list cannot be enforced on what goes to the broker, since only the broker knows who reads it: " +
			override + `subscribers to ["*"], and use the broker's ACL`)
	case publishers.Open():
		return nil
	case c.SubscriberACL == "":
		return errors.New("the publishers list names users of the mesh here, and cannot be enforced, because " + needsRouter + ". To let anyone command, " + override + `publishers to ["*"]`)
	case rule.ROS2 != nil:
		return errors.New("a publishers list cannot be enforced on ros2 entries: " + override + `publishers to ["*"], or remove the entries`)
	}
	rule.Commanders = publishers
	return nil
}

// MayHaveCommanders reports whether a rule that is in error had a publishers list, or may be meant to have one.
func (t *Table) MayHaveCommanders(rule *Rule) bool {
	return t.Access == nil || !t.Access.Publishers.Open() || rule.mayRestrict() || rule.StandsFor != nil && rule.StandsFor.mayRestrict()
}
