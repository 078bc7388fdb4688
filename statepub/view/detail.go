package view

import (
	"bytes"
	"context"
	"slices"
	"time"

	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/statepub"
	"github.com/sluice-bridge/sluice/statepub/traffic"
	"github.com/sluice-bridge/sluice/statepub/transport"
)

// Detail is a topic with its latest messages, oldest first.
type Detail struct {
	Topic
	History []Sample `json:"history"`
	Failure *Failure `json:"failure,omitempty"` // the last one, however old
}

// Failure is a message of which something was lost or held back that no policy asked for.
type Failure struct {
	report.Outcome
	Message Sample `json:"message"`
}

// Detail returns a topic, or nil if no node knows it. Either way it has the nodes keep its history for a while.
func (v *View) Detail(ctx context.Context, name traffic.TopicName, judge Judge) (detail *Detail, err error) {
	err = v.withTopics(ctx, func([]statepub.Heartbeat) {
		if t := v.topics.byName[name]; t != nil {
			detail = &Detail{Topic: t.public(judge, traffic.PreviewValue), History: []Sample{}}
			if t.Failure != nil {
				detail.Failure = &Failure{*t.Failure.Outcome, SampleOf(t.Failure.Sample, traffic.PreviewValue)}
			}
		}
	})
	if err == nil {
		err = v.backend.Lease(ctx, name.Lease(), watchLeaseLife)
	}
	if detail == nil || err != nil {
		return nil, err
	}
	history, err := v.history(ctx, name, detail.Outcome != nil && commanded(&detail.Outcome.Outcome))
	for _, record := range history {
		sample := SampleOf(record, traffic.MaxWatchedValue)
		detail.History = append(detail.History, sample)
		if detail.Last == nil || !sample.At.Before(detail.Last.At) {
			detail.Last = &sample
		}
	}
	return detail, err
}

// history merges what the bridges have seen of a topic, and adds what only a scan has seen since.
func (v *View) history(ctx context.Context, name traffic.TopicName, commands bool) ([]traffic.SampleRecord, error) {
	var bridged, scanned traffic.HistoryRecord
	err := v.eachNode(ctx, func(ctx context.Context, node statepub.Report, copied *nodeCopy) error {
		records, err := copied.history.Read(ctx, v.backend, transport.Feed{Node: node.NodeID, Name: transport.HistoryFeed})
		for isScan, into := range map[bool]*traffic.HistoryRecord{false: &bridged, true: &scanned} {
			for _, record := range slices.Backward(records) {
				if record.Bridge == name.Bridge && record.Topic == name.Topic && record.Scanned == isScan {
					into.Samples = append(into.Samples, record.Samples...)
					break
				}
			}
		}
		return err
	})
	bridged.Trim()
	scanned.Trim()
	var last traffic.SampleRecord
	if len(bridged.Samples) > 0 {
		last = bridged.Samples[len(bridged.Samples)-1]
	}
	sent := bridged.Samples
	for _, sample := range scanned.Samples {
		isCopy := commands && slices.ContainsFunc(sent, func(command traffic.SampleRecord) bool { return samePayload(command, sample) })
		if seenOnlyByScan(&sample, &last) && !isCopy {
			bridged.Samples = append(bridged.Samples, sample)
		}
	}
	bridged.Trim()
	return bridged.Samples, err
}

// scanLead is how much later a scan must have seen a topic than the bridge did, for the bridge to count as not seeing it.
const scanLead = 2 * time.Second

func seenOnlyByScan(scanned, bridged *traffic.SampleRecord) bool {
	return time.Duration(scanned.At-bridged.At) > scanLead && scanned.Outdates(bridged)
}

// commanded reports whether an outcome is a command's. A scan sees that once the broker has it, which may be
// long after it was sent, so only its payload tells the copy from another message.
func commanded(outcome *report.Outcome) bool {
	return outcome != nil && outcome.Direction == message.Out.String()
}

// samePayload compares as much as is kept of both.
func samePayload(a, b traffic.SampleRecord) bool {
	return a.Size == b.Size && (bytes.HasPrefix(a.Value, b.Value) || bytes.HasPrefix(b.Value, a.Value))
}
