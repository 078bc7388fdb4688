package forward

import (
	"encoding/binary"
	"fmt"
	"strings"
	"time"

	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/forward/ros2"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/policy"
)

// Explainer says what would become of a message, by running it through the code that forwards.
type Explainer struct {
	routes  *Routes
	catalog *ros2.Catalog
}

// NewExplainer takes routes that no Forwarder has been given.
func NewExplainer(routes *Routes, catalog *ros2.Catalog) Explainer {
	routes.bind(newAccounts())
	return Explainer{routes, catalog}
}

// Explainer explains by the routes in force, and reports false while there are none.
func (f *Forwarder) Explainer(catalog *ros2.Catalog) (Explainer, bool) {
	routes := f.routes.Load()
	return Explainer{routes, catalog}, routes != nil
}

// Explain answers a question whose bridge is known and whose topic is valid.
func (e Explainer) Explain(q report.Question) report.Explanation {
	m := &message.Message{Topic: []byte(q.Topic)}
	if q.Payload != nil {
		m.Payload = []byte(*q.Payload)
	}
	identity := e.routes.Table.Identity
	m.Properties = stamp(stamp(nil, identity.Username.Property, q.Username), identity.ClientID.Property, q.ClientID)

	bridge := e.routes.Bridges[q.Bridge]
	explanation := e.explainIn(&bridge.Policies, q, m)
	for i := range bridge.Entries {
		if entry := e.explainIn(&bridge.Entries[i], q, m); len(entry.Matches) > 0 {
			explanation.Entries = append(explanation.Entries, entry)
		}
	}
	if len(explanation.Matches) == 0 && len(explanation.Entries) > 0 { // the first entry is then the whole story
		first := explanation.Entries[0]
		first.Entries = explanation.Entries[1:]
		return first
	}
	return explanation
}

// stamp adds a user property, as a broker would.
func stamp(properties message.Properties, name, value string) message.Properties {
	if name == "" || value == "" {
		return properties
	}
	properties = append(properties, message.UserProperty)
	for _, s := range []string{name, value} {
		properties = append(binary.BigEndian.AppendUint16(properties, uint16(len(s))), s...)
	}
	return properties
}

func (e Explainer) explainIn(scope *Scope, q report.Question, m *message.Message) report.Explanation {
	x := report.Explanation{Bridge: q.Bridge, Topic: q.Topic, Matches: []report.Match{}}
	route := scope.winner(m.Topic)
	scope.Index.First(m.Topic, func(position int) bool {
		other := &scope.Routes[position]
		x.Matches = append(x.Matches, report.Match{PolicyID: other.ID, Pattern: other.Pattern, Wins: other == route, Why: ranking(route, other)})
		return false
	})
	fate, why := route.admit(m)
	if fate == message.Forwarded || fate == message.ACL {
		x.ACL = e.verdict(route, m, fate)
	}
	if fate == message.Forwarded {
		fate, why = e.follow(&x, route, m, q.Payload != nil)
	}
	if x.Forwarded = fate == message.Forwarded; !x.Forwarded {
		x.Reason = fate.String()
	}
	switch {
	case fate == message.Forwarded:
		x.Why = "forwarded under " + route.Name()
	case fate == message.NoPolicy:
		x.Why = "not forwarded: no enabled row matches the topic"
	case fate == message.Denied:
		x.Why = "not forwarded: " + route.Name() + " denies it"
	case route.Refused:
		x.Why = "not forwarded: " + route.Name() + " is in error, because the broker refused it"
	case fate == message.PolicyError:
		x.Why = fmt.Sprintf("not forwarded: %s is in error, because %v", route.Name(), route.Problem)
	default:
		x.Why = fmt.Sprintf("not forwarded: %v", why)
	}
	return x
}

// ranking says why a matching route wins or loses.
func ranking(winner, other *Route) string {
	if winner == other {
		return "the most specific match"
	}
	wins, loses := strings.Split(winner.Pattern, "/"), strings.Split(other.Pattern, "/")
	for i := range min(len(wins), len(loses)) {
		if wins[i] != loses[i] {
			return fmt.Sprintf("loses at level %d, where %s beats %s", i+1, wins[i], loses[i])
		}
	}
	return "loses to the pattern that ends with the topic"
}

func (e Explainer) verdict(route *Route, m *message.Message, fate message.Fate) string {
	verdict := "anyone may publish"
	switch username := e.routes.Table.Identity.Username.Read(m.Topic, m.Properties.User); {
	case !route.Guarded():
	case fate == message.Forwarded:
		verdict = fmt.Sprintf("the publisher %q is listed", username)
	case len(username) == 0:
		verdict = "the message names no publisher, and only listed ones may publish"
	default:
		verdict = fmt.Sprintf("the publisher %q is not listed", username)
	}
	switch {
	case route.Audience.Open():
		return verdict + "; anyone may subscribe"
	case len(route.Audience) == 0:
		return verdict + "; nobody may subscribe"
	}
	return verdict + "; only " + strings.Join(route.Audience, ", ") + " may subscribe"
}

// follow renames and renders, on a ROS 2 graph of its own so that no token is declared.
func (e Explainer) follow(x *report.Explanation, route *Route, m *message.Message, hasPayload bool) (message.Fate, error) {
	r := renderer{graph: ros2.NewGraph(e.catalog, "explain")}
	name, rule, err := r.rename(route, m)
	if err == nil && string(name) != x.Topic {
		x.Renamed = string(name)
	}
	if rule != nil {
		x.Rewrite = describeRule(rule, x.Renamed != "" || err != nil)
	}
	var samples mesh.Samples
	samples.Reset(m.Payload)
	now := time.Now()
	fate, why := r.render(&samples, route, m, now.UnixNano(), uint32(len(m.Payload)))
	if err != nil || fate == message.InvalidTopic && route.Raw {
		return fate, why
	}
	if route.Raw {
		x.Key = string(samples.Bytes(samples.List[0].Key))
	}
	for _, output := range route.Outputs {
		result := report.ROS2{Type: output.Type()}
		if result.Topic, result.Key, err = output.Target(m.Topic, name); err == nil && hasPayload {
			var encoded []byte
			if encoded, err = output.Encode(nil, m.Payload, now); err == nil {
				var decoded ros2.Decoded
				decoded, err = e.catalog.Decode(result.Key, encoded)
				result.Message = decoded.Message
			}
		}
		if err != nil {
			result.Error = err.Error()
		}
		x.ROS2 = append(x.ROS2, result)
	}
	if !hasPayload { // the outputs cannot be judged
		return message.Forwarded, nil
	}
	return fate, why
}

func describeRule(rule *policy.Renaming, applied bool) string {
	description := rule.SourceTopic + " => " + rule.DestTopic
	switch {
	case rule.Problem != nil:
		return fmt.Sprintf("%s is in error and renames nothing: %v", description, rule.Problem)
	case !applied && rule.Re != "":
		return description + " is tried, but its re does not match"
	}
	return description
}
