// Package explain says what would become of a message, by running it through the code that forwards.
package explain

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/forward/render"
	"github.com/sluice-bridge/sluice/forward/ros2"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/internal/topic"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/payload"
	"github.com/sluice-bridge/sluice/policy/route"
)

// Explainer explains by one route table.
type Explainer struct {
	Routes   *route.Table
	Catalog  *ros2.Catalog
	KeyScope string
}

// Explain answers a question whose bridge is known and whose topic is valid.
func (e Explainer) Explain(q report.Question) report.Explanation {
	m := &message.Message{Topic: []byte(q.Topic)}
	if q.Payload != nil {
		m.Payload, m.Size = []byte(*q.Payload), uint32(len(*q.Payload))
	}
	identity := e.Routes.Policies.Identity
	m.Properties = withIdentity(withIdentity(nil, identity.Username.Property, q.Username), identity.ClientID.Property, q.ClientID)

	origin := message.Origin{Bridge: q.Bridge, Pool: route.RowsPool}
	if !e.Routes.Scope(origin).DecideUnread(m).Route.Inbound() {
		origin.Direction = message.Out
	}
	explanation := e.explainIn(e.Routes.Scope(origin), q, m)
	for _, r := range e.Routes.Routes() {
		if r.Entry == nil || r.Origin.Bridge != q.Bridge {
			continue
		}
		if entry := e.explainIn(e.Routes.Scope(r.Origin), q, m); len(entry.Matches) > 0 {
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

// withIdentity adds a user property, as a broker would.
func withIdentity(properties message.Properties, name, value string) message.Properties {
	if name == "" || value == "" {
		return properties
	}
	return properties.WithUser([]byte(name), []byte(value))
}

func (e Explainer) explainIn(scope *route.Scope, q report.Question, m *message.Message) report.Explanation {
	x := report.Explanation{Bridge: q.Bridge, Topic: q.Topic, Matches: []report.Match{}}
	decision := scope.DecideUnread(m)
	// For a row that takes ROS messages the payload is one, and the row's when tests what becomes of that.
	fromROS := decision.Route.Origin.Direction == message.Out && len(decision.Route.Outputs) > 0
	if q.Payload != nil && !fromROS {
		decision = scope.Decide(m)
	}
	winner, fate, why := decision.Route, decision.Fate, decision.Why
	for _, other := range scope.Matches(m.Topic) {
		x.Matches = append(x.Matches, report.Match{PolicyID: other.ID, Pattern: other.Pattern, Wins: other.Rule == winner.Rule, Why: ranking(winner, other)})
	}
	if fate == message.Forwarded || fate == message.ACL {
		x.ACL = verdict(winner, m, fate)
	}
	if winner.Outbound() && winner.Action == policy.Forward {
		x.Direction = winner.Direction
	}
	if x.Direction != "" && fate == message.Forwarded {
		describeCommand(&x, winner)
	}
	switch {
	case fate != message.Forwarded:
	case fromROS:
		fate, why = e.followCommand(&x, scope, winner, m, q.Payload != nil)
	default:
		fate, why = e.follow(&x, winner, m, q.Payload != nil)
	}
	x.Forwarded, x.Conditional = fate == message.Forwarded, winner.Filter != nil || len(winner.Outputs) > 0
	if !x.Forwarded {
		x.Reason = fate.String()
	}
	forwarded := map[string]string{"": "forwarded", policy.Out: "sent from the mesh to the broker", policy.Both: "forwarded both ways"}[x.Direction]
	switch {
	case fate == message.Forwarded && q.Payload == nil && winner.Filter != nil:
		x.Why = fmt.Sprintf("%s under %s, when %s", forwarded, winner.Name(), winner.When)
	case fate == message.Forwarded:
		x.Why = forwarded + " under " + winner.Name()
	case fate == message.NoPolicy:
		x.Why = "not forwarded: no enabled row matches the topic"
	case fate == message.Denied:
		x.Why = "not forwarded: " + winner.Name() + " denies it"
	case winner.Unguarded:
		x.Why = "held back: " + winner.Name() + " is pending, because the router has not got the current lists"
	case winner.Refused:
		x.Why = "parked, unless it is best effort: " + winner.Name() + " is in error, because the broker refused it"
	case fate == message.PolicyError:
		x.Why = fmt.Sprintf("parked, unless it is best effort: %s is in error, because %v", winner.Name(), winner.Problem)
	default:
		x.Why = fmt.Sprintf("not forwarded: %v", why)
	}
	return x
}

// ranking says why a matching route wins or loses.
func ranking(winner, other *route.Route) string {
	if winner.Rule == other.Rule {
		return "the most specific match"
	}
	if other.Entry != nil || topic.Compare(other.Pattern, winner.Pattern) < 0 {
		return "loses to a deny that it does not lie wholly inside"
	}
	wins, loses := strings.Split(winner.Pattern, "/"), strings.Split(other.Pattern, "/")
	for i := range min(len(wins), len(loses)) {
		if wins[i] != loses[i] {
			return fmt.Sprintf("loses at level %d, where %s beats %s", i+1, wins[i], loses[i])
		}
	}
	return "loses to the pattern that ends with the topic"
}

func verdict(winner *route.Route, m *message.Message, fate message.Fate) string {
	if !winner.Inbound() {
		return users(winner.Commanders) + " in the mesh may send it"
	}
	verdict := "anyone may publish"
	switch username := winner.Username(m); {
	case !winner.Guarded():
	case fate == message.Forwarded:
		verdict = fmt.Sprintf("the publisher %q is listed", username)
	case len(username) == 0:
		verdict = "the message names no publisher, and only listed ones may publish"
	default:
		verdict = fmt.Sprintf("the publisher %q is not listed", username)
	}
	return verdict + "; " + users(winner.Audience) + " may subscribe"
}

func users(list policy.List) string {
	switch {
	case list.Open():
		return "anyone"
	case len(list) == 0:
		return "nobody"
	}
	return "only " + strings.Join(list, ", ")
}

func describeCommand(x *report.Explanation, winner *route.Route) {
	x.Command = fmt.Sprintf("published at QoS %d", winner.PublishQoS())
	if winner.Retains(false) {
		x.Command += ", retained"
	}
	if life, limited := winner.Life(new(message.Message), 0); limited {
		x.Command += fmt.Sprintf(", unless it is older than %v", life)
	} else {
		x.Command += ", however old it is"
	}
	switch call := winner.Call; {
	case call == nil:
	case call.Topic == nil:
		x.Answer = fmt.Sprintf("the MQTT 5 response, within %v", call.Timeout)
	case call.Match() == "":
		x.Answer = fmt.Sprintf("the next message on %s, within %v", call.AnswerTopic(winner.Pattern, []byte(x.Topic)), call.Timeout)
	default:
		x.Answer = fmt.Sprintf("the message on %s with the request's %s, within %v", call.AnswerTopic(winner.Pattern, []byte(x.Topic)), call.Match(), call.Timeout)
	}
}

// follow renames and renders, on a ROS 2 graph of its own so that no token is declared.
func (e Explainer) follow(x *report.Explanation, winner *route.Route, m *message.Message, hasPayload bool) (message.Fate, error) {
	r := render.Renderer{Graph: ros2.NewGraph(e.Catalog, "explain"), KeyScope: e.KeyScope, Sequence: (*ros2.Publisher).Sequence}
	name, rule, err := r.Rename(winner, m)
	if err == nil && string(name) != x.Topic {
		x.Renamed = string(name)
	}
	if rule != nil {
		x.Rewrite = describeRule(rule, x.Renamed != "" || err != nil)
	}
	var samples mesh.Samples
	samples.Reset(m.Payload)
	now := time.Now()
	fate, why := r.Render(&samples, render.Input{Message: m, Route: winner, Arrived: now.UnixNano(), PayloadEnd: uint32(len(m.Payload))})
	if err != nil || fate == message.InvalidTopic && winner.Raw {
		return fate, why
	}
	if winner.Raw {
		x.Key = string(samples.Bytes(samples.List[0].Key))
	}
	for _, output := range winner.Outputs {
		x.ROS2 = append(x.ROS2, e.explainOutput(output.(*ros2.Output), m, name, hasPayload))
	}
	if !hasPayload { // the outputs cannot be judged
		return message.Forwarded, nil
	}
	return fate, why
}

func (e Explainer) explainOutput(output *ros2.Output, m *message.Message, name []byte, hasPayload bool) report.ROS2 {
	result := report.ROS2{Type: output.Type()}
	var err error
	result.Topic, result.Key, err = output.Target(m.Topic, name)
	if err == nil && hasPayload {
		result.Message, err = e.roundTrip(output, result.Key, m)
	}
	if err != nil {
		result.Error, result.Filtered = err.Error(), errors.Is(err, payload.ErrFiltered)
	}
	return result
}

// roundTrip returns the ROS message for a payload as a subscriber would read it.
func (e Explainer) roundTrip(output *ros2.Output, key string, m *message.Message) (json.RawMessage, error) {
	encoded, err := output.Encode(nil, ros2.Input{Topic: m.Topic, Payload: m.Payload, Arrived: time.Now()})
	if err != nil {
		return nil, err
	}
	decoded, err := e.Catalog.Decode(key, encoded)
	return decoded.Message, err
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
