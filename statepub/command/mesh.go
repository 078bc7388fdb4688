package command

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/forward/meshclient"
	"github.com/sluice-bridge/sluice/forward/render"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/route"
	"github.com/sluice-bridge/sluice/statepub/traffic"
)

const (
	// answerWithin is how long a node waits in the mesh for a console, whatever the row's timeout.
	answerWithin = 45 * time.Second
	// maxInMesh bounds a bridge's messages that are on their way. Each has a session of its own.
	maxInMesh = 16
)

var errBusy = fmt.Errorf("%d messages from consoles are on their way already, so nothing was sent: try again when one has ended", maxInMesh)

// Failure is the cause that came back for a message which was sent into the mesh.
type Failure string

func (f Failure) Error() string { return string(f) }

// Manner is how a message is sent into the mesh.
type Manner uint8

// The manners.
const (
	Put       Manner = iota // and nothing comes back
	Confirmed               // by the broker
	Call                    // and the device answers
)

// MeshMessage is a command or a request for one topic. The node works out its key.
type MeshMessage struct {
	meshclient.Message
	Topic  string
	Manner Manner
}

// Sent is what came of a MeshMessage.
type Sent struct {
	Key       string
	Took      time.Duration
	Confirmed []report.Topic
	Answer    *traffic.SampleRecord
}

// Mesh is how a node acts as an application of its own mesh.
type Mesh struct {
	Join     func() (mesh.Session, error)
	KeyScope string
}

func (e *Executor) sendInMesh(ctx context.Context, m MeshMessage) (sent Sent, err error) {
	m.Key, err = e.keyOf(m)
	if err != nil {
		return sent, err
	}
	session, err := e.Mesh.Join()
	if err != nil {
		return sent, err
	}
	defer session.Close()
	began := time.Now()
	switch m.Manner {
	case Put:
		err = meshclient.Put(session, m.Message)
	case Confirmed:
		sent.Confirmed, err = meshclient.Confirm(ctx, session, m.Message)
	case Call:
		var answer mesh.Received
		answer, err = meshclient.Call(ctx, session, m.Message)
		sent.Answer = sampleOf(answer)
	}
	sent.Key, sent.Took = m.Key, time.Since(began)
	switch {
	case errors.Is(err, meshclient.ErrGaveUp):
		return sent, Failure(fmt.Sprintf(`%v: the console waits %v at most, and "sluice call" as long as the row says`, err, answerWithin))
	case errors.Is(err, meshclient.ErrUnheard): // the row is in force, so the fault is on the way
		return sent, Failure("no node replied, so the message may or may not have been published: see the mesh's health, and the row's status")
	case errors.Is(err, context.Canceled):
		return sent, Failure("the node is stopping, so the message may or may not have been published")
	case err != nil:
		return sent, Failure(err.Error())
	}
	return sent, nil
}

// keyOf refuses all but a command under a row in force. The node's login may put on every key, which
// would otherwise let a console get past a deny, or pose as a device.
func (e *Executor) keyOf(m MeshMessage) (string, error) {
	routes := e.Routes()
	if routes == nil {
		return "", errors.New("no policies are in force yet: see the store's health")
	}
	refuse := func(format string, args ...any) (string, error) {
		return "", &policy.Refusal{Reason: fmt.Sprintf(format, args...)}
	}
	origin := message.Origin{Bridge: e.Bridge.Name, Pool: route.RowsPool, Direction: message.Out}
	switch r := routes.Scope(origin).DecideUnread(&message.Message{Topic: []byte(m.Topic)}).Route; {
	case r.Fate == message.NoPolicy:
		return refuse(`no enabled row matches %s: check the topic, or add a row whose direction is "out"`, m.Topic)
	case r.Fate == message.Denied:
		return refuse("the row %s denies %s, in both directions", r.Name(), m.Topic)
	case !r.Outbound():
		return refuse(`%s flows from the broker to the mesh, under the row %s: publish it on the broker, or add a row whose direction is "out"`, m.Topic, r.Name())
	case r.Fate != message.Forwarded:
		return refuse("the row %s is not active: see its status", r.Name())
	case !r.Raw:
		return refuse("the row %s takes only ROS 2 messages: set raw to true, or send one from ROS 2", r.Name())
	case m.Manner == Call && r.Call == nil:
		return refuse(`the row %s waits for no answer, so nothing was sent: give it a "reply", or publish with confirmation`, r.Name())
	}
	key, err := meshclient.Key(routes.Policies.Publish, e.Mesh.KeyScope, m.Topic)
	if err != nil {
		return refuse("%v", err)
	}
	return key, nil
}

func sampleOf(answer mesh.Received) *traffic.SampleRecord {
	if string(answer.Encoding) == render.DefaultEncoding {
		answer.Encoding = nil
	}
	properties, _, err := render.Read(nil, answer.Encoding, answer.Attachment)
	return &traffic.SampleRecord{
		At: time.Now().UnixNano(), Size: uint32(len(answer.Payload)), Value: answer.Payload[:min(len(answer.Payload), traffic.MaxWatchedValue)],
		Properties: properties, PropertiesCut: err != nil,
	}
}
