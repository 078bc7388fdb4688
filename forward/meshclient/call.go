package meshclient

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/forward/render"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/policy"
)

// longestWait outlasts every row's timeout. A node always replies, so a caller need not know that of its row.
const longestWait = policy.MaxTimeoutMS*time.Millisecond + 5*time.Second

// Errors of Confirm and Call. Any other is the reason that a node gave, or the session's.
var (
	ErrUnheard = errors.New("nobody listens")
	ErrNoReply = errors.New(`the message was published, but its row waits for no answer: give the row a "reply"`)
	ErrGaveUp  = errors.New("no reply came in time, so the message may or may not have been published")
)

// Confirm returns once each bridge that has the topic has published the message, and names them.
// A row with a reply names none: there the device's answer is the proof.
func Confirm(ctx context.Context, session mesh.Session, m Message) (confirmed []report.Topic, err error) {
	var refusal error
	err = ask(ctx, session, m, func(reply mesh.Received) bool {
		if reply.Failed {
			refusal = errors.Join(refusal, errors.New(string(reply.Payload)))
		} else if receipt, isOne := receiptIn(reply); isOne {
			confirmed = append(confirmed, receipt)
		}
		return false
	})
	return confirmed, errors.Join(refusal, err)
}

// Call returns the device's answer, which is the caller's to keep. With several bridges, the first answer counts.
func Call(ctx context.Context, session mesh.Session, m Message) (mesh.Received, error) {
	var answer *mesh.Received
	var refusal error
	err := ask(ctx, session, m, func(reply mesh.Received) bool {
		switch _, isReceipt := receiptIn(reply); {
		case reply.Failed:
			refusal = errors.Join(refusal, errors.New(string(reply.Payload)))
		case isReceipt:
			refusal = errors.Join(refusal, ErrNoReply)
		case answer == nil:
			answer = &mesh.Received{Key: []byte(m.Key), Payload: bytes.Clone(reply.Payload), Encoding: bytes.Clone(reply.Encoding), Attachment: bytes.Clone(reply.Attachment)}
		}
		return answer != nil
	})
	if answer != nil {
		return *answer, nil
	}
	return mesh.Received{}, errors.Join(refusal, err)
}

// ask passes on the replies to a message until the last, or until take has enough.
func ask(ctx context.Context, session mesh.Session, m Message, take func(mesh.Received) (enough bool)) error {
	ctx, stop := context.WithTimeout(ctx, longestWait)
	defer stop()
	query := m.command()
	if len(m.Payload) == 0 {
		query.Attachment = render.AppendAttachment(nil, append(render.ReadAttachment(query.Attachment), [2]string{render.EmptyName, "true"}))
	}
	heard := false
	err := session.Call(ctx, query, func(reply mesh.Received) {
		if reply.Time != 0 { // a stored value, from a storage or a cache that took this for a get
			return
		}
		heard = true
		if take(reply) {
			stop()
		}
	})
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return ErrGaveUp
	case errors.Is(err, context.Canceled):
		return errors.New("interrupted, so the message may or may not have been published")
	case err == nil && !heard:
		return fmt.Errorf(`%w on %s: see that a node is running with an active row for the topic whose direction is "out", and that this user may send it`, ErrUnheard, m.Key)
	}
	return err
}

// receiptIn recognises the reply to a confirmed publish.
func receiptIn(reply mesh.Received) (receipt report.Topic, isOne bool) {
	_ = json.Unmarshal(reply.Payload, &receipt)
	exact, _ := json.Marshal(receipt)
	return receipt, bytes.Equal(exact, reply.Payload)
}
