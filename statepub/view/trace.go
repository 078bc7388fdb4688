package view

import (
	"context"
	"slices"
	"time"

	"github.com/sluice-bridge/sluice/delivery/tally"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/statepub/trace"
	"github.com/sluice-bridge/sluice/statepub/traffic"
)

// Trace is the next part of a trace.
type Trace struct {
	ID string `json:"id"`
	// Node is the one that this part is from, and so is tracing. It is nil if none had anything to say within a second.
	Node    *int         `json:"node"`
	Events  []TraceEvent `json:"events"`
	LeftOut uint64       `json:"left_out"`
	// Nodes holds those that should be tracing, and Unreachable those whose messages cannot be shown.
	Nodes       []int `json:"nodes"`
	Unreachable []int `json:"unreachable"`
}

// TraceEvent is what has become of one message.
type TraceEvent struct {
	At   time.Time `json:"at"`
	Node int       `json:"node"`
	traffic.TopicName
	Pattern string `json:"pattern,omitempty"`
	report.Outcome
	Message Sample `json:"message"`
}

// Trace starts a trace or keeps it running, and waits up to a second for its next part.
func (v *View) Trace(ctx context.Context, request trace.Request) (Trace, error) {
	beats, roster, err := v.heartbeats(ctx)
	if err != nil {
		return Trace{}, err
	}
	next := Trace{ID: request.ID, Events: []TraceEvent{}, Nodes: []int{}, Unreachable: append(append([]int{}, roster.Absent...), roster.OtherFormat...)}
	for _, beat := range beats {
		next.Nodes = append(next.Nodes, beat.Node.NodeID)
	}
	for _, beat := range beats {
		for _, peer := range beat.Node.Peers {
			if peer.State == report.Running && !slices.Contains(next.Nodes, peer.NodeID) && !slices.Contains(next.Unreachable, peer.NodeID) {
				next.Unreachable = append(next.Unreachable, peer.NodeID)
			}
		}
	}
	part, err := trace.Read(ctx, v.backend, request)
	if part == nil || err != nil {
		return next, err
	}
	next.Node, next.LeftOut = &part.Node, part.LeftOut
	for _, e := range part.Events {
		sample := traffic.SampleRecord{At: e.Arrived.UnixNano(), Value: e.Payload, Size: e.Size, QoS: e.QoS, Retain: e.Retain}
		next.Events = append(next.Events, TraceEvent{
			At: e.At, Node: part.Node, TopicName: traffic.TopicName{Bridge: e.Bridge, Topic: e.Topic}, Pattern: e.Pattern,
			Outcome: *e.Outcome, Message: SampleOf(sample, tally.TracedPayload),
		})
	}
	return next, nil
}
