package publish

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/sluice-bridge/sluice/bridge/wire"
	"github.com/sluice-bridge/sluice/delivery"
	"github.com/sluice-bridge/sluice/internal/message"
)

// A stage is how far the broker has a message.
type stage uint8

const (
	fresh    stage = iota // it has never had it
	sent                  // it may have it
	received              // it has it, at QoS 2, and it has to be released
	finished
)

// A packet is a message that needs an answer.
type packet struct {
	link     *link
	request  *request
	shipment *delivery.Shipment
	item     *delivery.Item
	id       uint64 // the message's
	end      uint64 // of its packet, as Outbox.filled counts
	qos      byte
	stage    stage
}

// abandoned reports whether nobody waits for the message any more, so that its shipment may not be touched.
func (p *packet) abandoned() bool {
	return p.link != nil && p.link.dropped || p.request != nil && p.request.ended
}

func (o *Outbox) packetID(number uint64) uint16 {
	return uint16(wire.FirstPacketID + uint64(o.position())*maxWindow + number%maxWindow)
}

// fill appends what is due, as far as the broker's window allows. It needs the mutex.
func (o *Outbox) fill(out []byte, now time.Time) []byte {
	for _, id := range o.releases {
		out = wire.AppendRelease(out, id)
	}
	o.releases = o.releases[:0]
	for len(out) < writeBytes {
		end := o.first + uint64(o.flight.Len())
		if o.unsent == end && !o.takeJob() {
			break
		}
		if o.unsent == end && o.first+uint64(o.flight.Len()) == end {
			continue // the job was a marker, or is done
		}
		p := &o.flight.Items()[o.unsent-o.first]
		if p.stage != finished && !o.hasRoom(p) {
			break
		}
		before := len(out)
		out = o.send(out, p, now)
		o.filled += uint64(len(out) - before)
		p.end = o.filled
		o.unsent++
	}
	return out
}

// takeJob does the next part of the first job, and reports false if there is none or no packet id is free.
func (o *Outbox) takeJob() bool {
	if o.jobs.Len() == 0 || o.flight.Len() == maxWindow {
		return false
	}
	j := &o.jobs.Items()[0]
	p := packet{link: j.link, request: j.request, shipment: j.shipment}
	switch {
	case p.abandoned(), j.shipment != nil && j.next == len(j.shipment.Items):
		o.jobs.Pop()
	case j.shipment == nil:
		j.marker.before = o.first + uint64(o.flight.Len())
		j.link.markers.Push(j.marker)
		o.jobs.Pop()
	default:
		p.item = &j.shipment.Items[j.next]
		var m message.Message
		j.shipment.Record(p.item).Read(&m)
		p.id, p.qos = m.ID, min(m.QoS, o.conn.HighestQoS())
		o.flight.Push(p)
		j.next++
	}
	return true
}

// hasRoom reports whether the broker takes a message now. After a hang-up they go one at a time, to find the one that caused it.
func (o *Outbox) hasRoom(p *packet) bool {
	switch {
	case o.hangUps > 0:
		return o.open == 0
	case p.qos == 2 && !o.Settings.MQTT5():
		return o.exact < usualExactWindow
	}
	return p.qos == 0 || o.open < o.window()
}

// window is how many messages may await an answer.
func (o *Outbox) window() int {
	window := cmp.Or(o.conn.ReceiveMaximum, maxWindow)
	if o.conn.Shared {
		return max(window/2, 1)
	}
	return window
}

// send appends what a connection that has not had a message is to be sent of it.
func (o *Outbox) send(out []byte, p *packet, now time.Time) []byte {
	var m message.Message
	id, due := o.packetID(o.unsent), p.stage != finished && !p.abandoned() && p.shipment.Open(p.item, now, &m)
	switch {
	case p.stage == finished:
		return out
	// The broker may hold a QoS 2 message under this id, and would take the next one for a repeat of it.
	case p.stage == received, !due && p.stage == sent && p.qos == 2:
		p.stage, out = received, wire.AppendRelease(out, id)
	case !due:
		o.finish(p, message.Forwarded, nil)
		return out
	default:
		age := time.Duration(now.UnixNano() - p.shipment.Record(p.item).Arrived())
		longer, fate, why := o.encode(out, wire.Publish{ID: id, QoS: p.qos, Repeated: p.stage == sent}, p.item.Row, &m, age)
		if fate != message.Forwarded || p.qos == 0 {
			o.finish(p, fate, why)
			return longer
		}
		p.stage, out = sent, longer
	}
	o.count(p, +1)
	return out
}

func (o *Outbox) count(p *packet, change int) {
	o.open += change
	if p.qos == 2 {
		o.exact += change
	}
}

var errNoRetain = errors.New("the broker retains nothing, so there is no value to clear")

// encode appends a message as the broker takes it, or says why it does not.
func (o *Outbox) encode(out []byte, head wire.Publish, row *delivery.Row, m *message.Message, age time.Duration) ([]byte, message.Fate, error) {
	if head.QoS < m.QoS {
		o.Book.Warn(row.Counters, fmt.Sprintf("the connection to the broker takes only QoS %d", head.QoS))
	}
	head.Retain = m.Retain && !o.conn.NoRetain
	if head.Retain != m.Retain && len(m.Payload) == 0 {
		return out, message.Refused, errNoRetain
	}
	if head.Retain != m.Retain {
		o.Book.Warn(row.Counters, "the broker retains nothing, so messages are published without the retain flag")
	}
	var space [48]byte
	own := message.Properties(space[:0])
	if o.Settings.MQTT5() {
		stamp := o.Stamper.Stamp(m.Payload)
		own = own.WithUser([]byte(message.StampProperty), stamp[:])
		// A broker counts whole seconds, and takes zero for no expiry.
		if left, limited := row.Life(m, age); limited {
			own = binary.BigEndian.AppendUint32(append(own, message.ExpiryInterval), uint32(max(left/time.Second, 1)))
		}
	}
	longer := wire.AppendPublish(out, head, o.Settings.MQTT5(), m.Topic, m.Payload, m.Properties, own)
	if size := len(longer) - len(out); size > cmp.Or(o.conn.MaxPacket, 256<<20) {
		return out, message.TooLarge, fmt.Errorf("its packet has %d bytes, and the broker takes %d: raise its limit on packets", size, o.conn.MaxPacket)
	}
	return longer, message.Forwarded, nil
}

// finish ends a message. Unless it has been given a fate here, it keeps its own.
func (o *Outbox) finish(p *packet, fate message.Fate, why error) {
	p.stage = finished
	if p.abandoned() {
		return
	}
	if fate != message.Forwarded {
		p.item.Fate, p.item.Why = fate, why
		o.Book.WarnBecause(p.item.Row.Counters, "a message was not published lately", why)
	}
	switch {
	case p.request == nil:
		o.Finished(p.id)
	case p.item.Fate == message.Forwarded:
		p.request.end(nil)
	default:
		p.request.end(&delivery.Refusal{Fate: p.item.Fate, Cause: cmp.Or(p.item.Why, errors.New("it waited for longer than max_age_ms"))})
	}
}

func refusal(answer wire.Answer) error {
	why, known := map[byte]string{
		0x87: "it is not authorised, so allow the topic in the broker's ACL",
		0x90: "it does not take the topic",
		0x95: "it is too large",
		0x97: "a quota is used up",
		0x99: "it does not take the payload",
	}[answer.Code]
	if !known {
		why = fmt.Sprintf("it answered with code 0x%02X, so see its log", answer.Code)
	}
	if answer.Reason != "" {
		why += fmt.Sprintf(" (%.200q)", answer.Reason)
	}
	return errors.New("the broker refused it: " + why)
}

// answered is called by the connection's reader.
func (o *Outbox) answered(answers []wire.Answer) wire.Pause {
	o.mutex.Lock()
	for _, answer := range answers {
		at := uint64(answer.ID-o.packetID(o.first)) % maxWindow
		if answer.ID-o.packetID(0) >= maxWindow || at >= o.unsent-o.first || o.flight.Items()[at].stage == finished {
			continue
		}
		p := &o.flight.Items()[at]
		o.read = max(o.read, p.end)
		switch {
		case answer.Refused():
			o.count(p, -1)
			o.finish(p, message.Refused, refusal(answer))
		case answer.Received:
			p.stage, o.releases = received, append(o.releases, answer.ID)
		default:
			o.count(p, -1)
			o.finish(p, message.Forwarded, nil)
		}
	}
	prompt, more := o.advance(), len(o.releases)+o.jobs.Len() > 0 || o.unsent < o.first+uint64(o.flight.Len())
	var pause wire.Pause
	if count := o.patience(); count > 1 && !prompt {
		pause = wire.Pause{Answers: count, Longest: o.BatchDelay}
	}
	o.mutex.Unlock()
	if more {
		o.push()
	}
	if prompt {
		o.Wake()
	}
	return pause
}

// advance forgets the oldest messages while they are finished, and reports whether that confirms a prompt marker.
func (o *Outbox) advance() (prompt bool) {
	for o.flight.Len() > 0 && o.flight.Items()[0].stage == finished {
		o.flight.Pop()
		o.first, o.hangUps = o.first+1, 0
	}
	o.unsent = max(o.unsent, o.first)
	for id := range o.links {
		if l := o.links[id].Load(); l != nil {
			prompt = l.confirm(o.first) || prompt
		}
	}
	return prompt
}
