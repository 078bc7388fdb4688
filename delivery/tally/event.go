package tally

import (
	"errors"
	"math/rand/v2"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/policy/route"
)

// Key stands for a topic on one broker, whichever way it flows. With 64 seeded bits,
// two of a hundred thousand topics collide about once in a billion runs.
type Key uint64

var seed = rand.Uint64()

// BridgeKey is what the keys of a bridge's topics are derived from.
func BridgeKey(bridge string) Key { return Key(xxh3.HashStringSeed(bridge, seed)) }

// Topic returns the key of a topic under a BridgeKey.
func (k Key) Topic(topic []byte) Key { return Key(xxh3.HashSeed(topic, uint64(k))) }

// Event is what has become of one message. The book keeps none of its slices.
type Event struct {
	Origin message.Origin
	// Route is the one that judged the message. It is nil for one from the disk that is dropped unjudged.
	Route   *route.Route
	Message message.Message
	Arrived int64 // Unix nanoseconds
	Verdict
}

// Verdict is an Event without its message.
type Verdict struct {
	Stage   Stage
	Fate    message.Fate
	Why     error
	Outputs []OutputResult // of the outputs that the message reached
}

// Stage is how far a message has come.
type Stage uint8

// The stages. Only a trace shows those from Spooled on, since the message's fate is still open.
const (
	Finished Stage = iota
	Parked
	Spooled
	Held
)

// OutputResult is what one output of a row made of a message.
type OutputResult struct {
	Why    error
	Item   uint32 // the message's place in its shipment
	Output uint8
	Fate   message.Fate
}

func (r OutputResult) failed() bool { return r.Fate.Failed() }

// Failed reports whether anything of the message was lost or held back that no policy asked for.
func (v *Verdict) Failed() bool {
	return v.Fate.Failed() || slices.ContainsFunc(v.Outputs, OutputResult.failed)
}

// plain reports whether the message went everywhere that its route leads.
func (v *Verdict) plain() bool {
	return v.Fate == message.Forwarded && !slices.ContainsFunc(v.Outputs, func(r OutputResult) bool { return r.Fate != message.Forwarded })
}

// A FieldError is the Why of a payload that did not fit one field of an output.
type FieldError interface {
	error
	Field() string
}

func resultOf(fate message.Fate, why error) report.Result {
	result := report.Result{Fate: fate.String()}
	if why != nil {
		result.Detail = why.Error()
	}
	if cause, found := errors.AsType[FieldError](why); found {
		result.Field = cause.Field()
	}
	return result
}

// outcome describes a verdict that a route gave.
func (v *Verdict) outcome(r *route.Route, direction message.Direction) *report.Outcome {
	outcome := &report.Outcome{Result: resultOf(v.Fate, v.Why), Direction: direction.String(), Parked: v.Stage == Parked}
	switch {
	case v.Stage == Spooled:
		outcome.Fate = report.Queued
	case v.Stage == Held:
		outcome.Fate = report.Held
	case r == nil:
	case r.Fate == message.PolicyError && v.Why == nil:
		outcome.Result = resultOf(v.Fate, r.Problem)
	case r.Fate == message.Forwarded && direction == message.In: // a command has its key and ROS names as sources, and came from only one
		v.addTargets(outcome, r)
	}
	return outcome
}

// addTargets gives the plain key and each output its result. One that the message never reached has that of the message.
func (v *Verdict) addTargets(outcome *report.Outcome, r *route.Route) {
	if r.Raw {
		outcome.Key = new(outcome.Result)
	}
	for _, output := range r.Outputs {
		outcome.Outputs = append(outcome.Outputs, report.OutputResult{Type: output.Type(), Result: outcome.Result})
	}
	for _, result := range v.Outputs {
		outcome.Outputs[result.Output].Result = resultOf(result.Fate, result.Why)
	}
	if at := slices.IndexFunc(v.Outputs, OutputResult.failed); at >= 0 {
		outcome.Result = resultOf(v.Outputs[at].Fate, v.Outputs[at].Why)
		if v.Fate == message.Forwarded {
			outcome.Fate = report.PartlyForwarded
		}
	}
}
