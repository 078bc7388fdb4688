package outbound

import (
	"slices"
	"time"

	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/forward/ros2"
	"github.com/sluice-bridge/sluice/forward/ros2/inlets"
	"github.com/sluice-bridge/sluice/internal/message"
)

// A request is a query from the client of a ROS service. That client sees no Zenoh error, so a failure is a response too.
type request struct {
	service    *ros2.Service
	attachment ros2.Attachment
	response   []byte
}

func (rd *reader) takeRequest(a *mesh.Arrival, key *rosKey) {
	c := command{Arrival: a, query: &sharedQuery{Query: a.Query}}
	c.query.hold()
	defer c.query.release()
	targets := make([]inlets.Target, len(key.targets))
	for i := range targets {
		targets[i] = key.targets[i].Target
	}
	chosen, ours := rd.listeners[message.Priority(targets[0].Route.High)].survey.Load().Choose(key.Name, targets)
	if !ours || chosen.Route.High != rd.high {
		return
	}
	// A caller that has no attachment, or another definition of the response, could read none. It gets a Zenoh error.
	attachment, err := ros2.ReadAttachment(a.Attachment)
	if err == nil && chosen.Mismatch(key.Key) == nil {
		c.query.request = &request{service: chosen.Service, attachment: attachment}
	}
	c.Fate, c.why = chosen.Fate, chosen.Why
	rd.convert(&c, &key.targets[slices.IndexFunc(targets, func(other inlets.Target) bool { return other.Entry == chosen.Entry && other.Route == chosen.Route })], err)
}

// read makes the response of the device's answer, which is nil on a row without a reply.
func (r *request) read(topic []byte, answer message.Record) (err error) {
	var m message.Message
	if answer != nil {
		answer.Read(&m)
	}
	r.response, err = r.service.Respond(topic, m.Payload)
	return err
}

// respond repeats the request's sequence number and gid, by which the client knows its response.
func (r *request) respond(query mesh.Query, failure error) {
	if failure != nil {
		r.response = r.service.Fail(failure)
	}
	r.attachment.Time = time.Now().UnixNano()
	_ = mesh.Respond(query, r.response, nil, r.attachment.Append(nil))
}
