// Package render turns a message into Zenoh samples: one on its plain key, and one for each ROS 2 output.
package render

import (
	"cmp"
	"errors"
	"time"

	"github.com/sluice-bridge/sluice/forward/key"
	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/forward/ros2"
	"github.com/sluice-bridge/sluice/forward/ros2/counter"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/policy/payload"
	"github.com/sluice-bridge/sluice/policy/route"
)

var (
	errLongKey       = errors.New("its key would be longer than Zenoh allows")
	errClearsNothing = errors.New("it clears a retained value, which ROS 2 has no message for")
)

// Renderer renders one message after another. One goroutine uses it.
type Renderer struct {
	Graph    *ros2.Graph
	KeyScope string
	// Sequence gives a ROS 2 sample its sequence number.
	Sequence func(*ros2.Publisher) uint64
	// Output, if set, is told the outcome of each ROS 2 output. It may send and reset the samples so far.
	Output func(position int, fate message.Fate, why error)

	// Labels describes the samples of the last message, if that had a stamp.
	Labels []Label

	route.Renamer
	keys []byte // of the labels
}

// Label is what a sample has to keep when it is rendered again as history.
type Label struct {
	Key      []byte
	Sequence uint64
}

// Input is a message to render. Its payload ends at PayloadEnd in the samples' Borrowed.
type Input struct {
	*message.Message
	Route      *route.Route
	Arrived    int64 // Unix nanoseconds
	Stamp      int64 // likewise, or zero to leave the timestamp to Zenoh
	PayloadEnd uint32
}

// Render adds a message's samples. The message counts as forwarded if it gives any.
func (r *Renderer) Render(out *mesh.Samples, in Input) (message.Fate, error) {
	r.Labels, r.keys = r.Labels[:0], r.keys[:0]
	name, _, err := r.Rename(in.Route, in.Message)
	if err != nil {
		return message.NoIdentity, err
	}
	retained := in.Route.Retained(in.Message)
	clears := retained && len(in.Payload) == 0
	if in.Route.Raw {
		sample := mesh.Sample{Key: out.Extend(key.Append(out.Data, r.KeyScope, name)), Flags: mesh.Delete}
		if sample.Key.Length > key.MaxBytes {
			return message.InvalidTopic, errLongKey
		}
		// The row takes its own keys from the mesh too. A delete has no attachment, so it is known by its timestamp.
		var stamp []byte
		if in.Route.Outbound() {
			stamp = new(in.Route.Stamper().Stamp(in.Payload))[:]
			if clears && in.Stamp == 0 {
				out.Stamp(&sample, in.Arrived)
			}
		}
		if !clears {
			size := uint32(len(in.Payload))
			sample.Payload, sample.Flags = mesh.Span{Offset: in.PayloadEnd - size, Length: size}, mesh.Borrowed
			if retained || len(in.Properties) > 0 || in.ID != 0 || stamp != nil {
				describe(out, &sample, in.Message, retained, stamp)
			}
		}
		r.add(out, sample, in.Stamp, 0)
	}
	if len(in.Route.Outputs) == 0 {
		return message.Forwarded, nil
	}
	fate, why := message.Filtered, errClearsNothing
	if !clears {
		fate, why = r.renderOutputs(out, in, name)
	}
	if in.Route.Raw {
		return message.Forwarded, nil
	}
	return fate, why
}

func (r *Renderer) add(out *mesh.Samples, sample mesh.Sample, stamp int64, sequence uint64) {
	if stamp != 0 {
		out.Stamp(&sample, stamp)
		start := len(r.keys)
		r.keys = append(r.keys, out.Bytes(sample.Key)...)
		r.Labels = append(r.Labels, Label{r.keys[start:], sequence})
	}
	out.List = append(out.List, sample)
}

// renderOutputs returns Forwarded if any output published, and otherwise the first one's failure.
func (r *Renderer) renderOutputs(out *mesh.Samples, in Input, name []byte) (message.Fate, error) {
	var first error
	published := false
	for position, output := range in.Route.Outputs {
		err := r.renderOutput(out, in, output.(*ros2.Output), name)
		first, published = cmp.Or(first, err), published || err == nil
		if r.Output != nil {
			r.Output(position, OutputFate(err), err)
		}
	}
	if published {
		return message.Forwarded, nil
	}
	return OutputFate(first), first
}

func (r *Renderer) renderOutput(out *mesh.Samples, in Input, output *ros2.Output, name []byte) error {
	arrived := time.Unix(0, in.Arrived)
	encoded, err := output.Encode(out.Data, ros2.Input{Topic: in.Topic, Payload: in.Payload, Arrived: arrived})
	if err != nil {
		return err
	}
	publisher, err := r.Graph.Publisher(output, in.Route.Origin.Bridge, in.Topic, name)
	if err != nil {
		return err
	}
	sample, sequence := mesh.Sample{Payload: out.Extend(encoded)}, r.Sequence(publisher)
	sample.Key = out.Extend(append(out.Data, publisher.Key()...))
	sample.Encoding = out.Extend(ros2.AppendEncoding(out.Data, in.Route.Stamper()))
	sample.Attachment = out.Extend(publisher.AppendAttachment(out.Data, sequence, arrived))
	r.add(out, sample, in.Stamp, sequence)
	return nil
}

// OutputFate returns the fate that an error of a ROS 2 entry stands for.
func OutputFate(err error) message.Fate {
	switch {
	case err == nil:
		return message.Forwarded
	case errors.Is(err, payload.ErrFiltered):
		return message.Filtered
	case errors.Is(err, ros2.ErrNameCollision):
		return message.NameCollision
	case errors.Is(err, ros2.ErrTooManyTopics):
		return message.TooManyTopics
	case errors.Is(err, counter.ErrUnsaved):
		return message.Shed
	case errors.Is(err, ros2.ErrInvalidName):
		return message.InvalidTopic
	}
	return message.InvalidPayload
}
