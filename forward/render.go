package forward

import (
	"cmp"
	"errors"
	"strings"
	"time"

	"github.com/sluice-bridge/sluice/forward/key"
	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/forward/ros2"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/policy"
)

var errLongKey = errors.New("its key would be longer than Zenoh allows")

// renderer turns messages into samples. One goroutine uses it.
type renderer struct {
	graph *ros2.Graph
	// accounts, if set, is where ROS 2 outputs are counted.
	accounts *accounts
	// history is set for replies to queries.
	history bool

	local, renamed []byte
}

// rename returns the name that a message is forwarded under, and the rewrite rule that was tried.
func (r *renderer) rename(route *Route, m *message.Message) (name []byte, rule *policy.Renaming, err error) {
	name = m.Topic
	if route.Entry != nil && route.Entry.Local.Topic != "" {
		r.local = r.local[:0]
		for rest, more := route.Entry.Local.Topic, true; more; {
			var literal string
			literal, rest, more = strings.Cut(rest, config.RemoteTopic)
			if r.local = append(r.local, literal...); more {
				r.local = append(r.local, m.Topic...)
			}
		}
		name = r.local
	}
	table := route.routes.Table
	if rule = table.Publish.Find(name); rule == nil {
		return name, nil, nil
	}
	var sender policy.Sender
	if rule.UsesSender() {
		sender.Username = table.Identity.Username.Read(m.Topic, m.Properties.User)
		sender.ClientID = table.Identity.ClientID.Read(m.Topic, m.Properties.User)
	}
	r.renamed, err = rule.Apply(r.renamed[:0], name, sender)
	return r.renamed, rule, err
}

// retained reports whether the message counts as retained under the route.
func (r *Route) retained(m *message.Message) bool {
	return r.retain == retainAlways || m.Retain && r.retain != retainIgnored
}

// render adds a message's samples. Its payload ends at payloadEnd in out.Borrowed.
// The message counts as forwarded if it gives any sample.
func (r *renderer) render(out *mesh.Samples, route *Route, m *message.Message, arrived int64, payloadEnd uint32) (message.Fate, error) {
	name, _, err := r.rename(route, m)
	if err != nil {
		return message.NoIdentity, err
	}
	retained := route.retained(m)
	clears := retained && len(m.Payload) == 0
	if route.Raw {
		sample := mesh.Sample{Key: out.Extend(key.Append(out.Data, route.routes.KeyScope, name)), Flags: mesh.Delete}
		if sample.Key.Length > key.MaxBytes {
			return message.InvalidTopic, errLongKey
		}
		if !clears {
			size := uint32(len(m.Payload))
			sample.Payload, sample.Flags = mesh.Span{Offset: payloadEnd - size, Length: size}, mesh.Borrowed
			if retained || len(m.Properties) > 0 || m.ID != 0 {
				describe(out, &sample, m, retained)
			}
		}
		out.List = append(out.List, sample)
	}
	if len(route.Outputs) == 0 {
		return message.Forwarded, nil
	}
	fate, why := message.Filtered, errClearsNothing
	if !clears {
		fate, why = r.renderOutputs(out, route, m, name, time.Unix(0, arrived))
	}
	if route.Raw {
		return message.Forwarded, nil
	}
	return fate, why
}

var errClearsNothing = errors.New("it clears a retained value, which ROS 2 has no message for")

// renderOutputs returns Forwarded if any output published, and otherwise the first one's failure.
func (r *renderer) renderOutputs(out *mesh.Samples, route *Route, m *message.Message, name []byte, arrived time.Time) (message.Fate, error) {
	var first error
	published := false
	for i, output := range route.Outputs {
		err := r.renderOutput(out, output, m, name, arrived)
		first, published = cmp.Or(first, err), published || err == nil
		if r.accounts == nil {
			continue
		}
		fate := outputFate(err)
		route.outputs[i].fates[fate].Add(1)
		// A lone output with no plain key fails as the message does, and is noted then.
		if err != nil && fate != message.Filtered && (route.Raw || len(route.Outputs) > 1) {
			r.accounts.note(route.account, m.Topic, fate, err)
		}
	}
	if published {
		return message.Forwarded, nil
	}
	return outputFate(first), first
}

func (r *renderer) renderOutput(out *mesh.Samples, output *ros2.Output, m *message.Message, name []byte, arrived time.Time) error {
	encoded, err := output.Encode(out.Data, m.Payload, arrived)
	if err != nil {
		return err
	}
	publisher, err := r.graph.Publisher(output, m.Topic, name)
	if err != nil {
		return err
	}
	sample := mesh.Sample{Payload: out.Extend(encoded)}
	sample.Key = out.Extend(append(out.Data, publisher.Key()...))
	if r.history {
		sample.Attachment = out.Extend(publisher.AppendHistoryAttachment(out.Data, arrived))
	} else {
		sample.Attachment = out.Extend(publisher.AppendAttachment(out.Data, arrived))
	}
	out.List = append(out.List, sample)
	return nil
}

func outputFate(err error) message.Fate {
	switch {
	case err == nil:
		return message.Forwarded
	case errors.Is(err, ros2.ErrFiltered):
		return message.Filtered
	case errors.Is(err, ros2.ErrNameCollision):
		return message.NameCollision
	case errors.Is(err, ros2.ErrTooManyTopics):
		return message.TooManyTopics
	case errors.Is(err, ros2.ErrInvalidName):
		return message.InvalidTopic
	}
	return message.InvalidPayload
}
