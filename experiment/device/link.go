package device

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/bridge/wire"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/nudge"
	"github.com/sluice-bridge/sluice/internal/topic"
	"github.com/sluice-bridge/sluice/policy/payload"
)

// maxWaiting limits the bytes of each of a link's queues: requests, delayed answers, and messages for the broker.
const maxWaiting = 32 << 20

var errOverwhelmed = fmt.Errorf("the devices leave out messages, because over %d MiB of them are waiting: send fewer, or shorten the delay", maxWaiting>>20)

// A link is a connection with the devices on it. One goroutine does all that they do, so that a fleet costs few wake-ups.
type link struct {
	devices  []*device
	settings config.Bridge
	warn     func(string)
	stop     func()

	conn      *bridge.Conn
	filters   []string
	index     *topic.Index
	listeners map[string][]job // by filter
	agenda    agenda
	outbox    *outbox
	reader    payload.Reader

	wake     nudge.Chan
	mutex    sync.Mutex // over what the connection's reader leaves below
	requests message.Record
	answers  []wire.Answer
}

func (l *link) connect(ctx context.Context) (err error) {
	l.wake, l.requests, l.answers = nudge.New(), nil, nil
	l.conn, err = bridge.Connect(ctx, l.settings, l.session(), l.receive)
	if err != nil {
		return err
	}
	for _, filter := range l.listen() {
		if _, err := l.conn.Subscribe(ctx, bridge.Filter{Text: filter, QoS: 1}); err != nil {
			l.conn.Close()
			l.conn = nil
			return err
		}
	}
	l.outbox = newOutbox(l.conn, l.settings.MQTT5())
	l.conn.Wire().OnAnswers(0, func(answers []wire.Answer) wire.Pause {
		l.mutex.Lock()
		defer l.mutex.Unlock()
		l.answers = append(l.answers, answers...)
		l.wake.Send()
		return wire.Pause{}
	})
	return nil
}

func (l *link) session() bridge.Session {
	session, d := bridge.Session{ClientID: bridge.VisitorID(l.settings, "devices"), Clean: true}, l.devices[0]
	if d.name != nil {
		session.ClientID = d.name.of(d.number)
	}
	if d.will != nil {
		m, _ := d.will.render(&occasion{device: d})
		session.Will = &config.Will{
			Topic: string(m.Topic), Payload: m.Payload, QoS: int(m.QoS), Retain: m.Retain, ContentType: string(m.Properties.Value(message.ContentType)),
		}
	}
	return session
}

// listen indexes the rules that answer, and returns the filters to subscribe to: at most one for each rule of a fleet.
func (l *link) listen() []string {
	l.listeners = map[string][]job{}
	wanted := map[*rule]string{}
	for _, d := range l.devices {
		for _, r := range d.rules {
			if r.on == nil {
				continue
			}
			filter := r.on.of(d.number)
			l.listeners[filter] = append(l.listeners[filter], job{device: d, rule: r, filter: filter})
			if wider, found := wanted[r]; found {
				filter = topic.Union(wider, filter)
			}
			wanted[r] = filter
		}
	}
	l.filters = slices.Sorted(maps.Keys(l.listeners))
	l.index = topic.NewIndex(l.filters)
	return topic.Disjoint(slices.Collect(maps.Values(wanted)))
}

func (l *link) receive(batch *message.Batch) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	for i := range batch.Messages {
		switch m := &batch.Messages[i]; {
		case m.Retain: // a stored value, which MQTT 3.1.1 sends unasked
		case len(l.requests)+m.RecordSize() > maxWaiting:
			l.warn(errOverwhelmed.Error())
		default:
			l.requests = m.AppendRecord(l.requests, 0)
		}
	}
	l.wake.Send()
}

// run is the devices' life on one connection. It ends as a power cut would, so that the broker publishes the will.
func (l *link) run(ctx context.Context) error {
	socket := l.conn.Wire()
	defer socket.Wait()
	defer socket.Abort()
	defer context.AfterFunc(ctx, socket.Abort)()
	l.agenda = newAgenda(l.devices, time.Now())
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-l.wake:
		case <-timer.C:
		case <-l.conn.Done():
			return fmt.Errorf("a device has lost its connection, and will try again: %w", l.conn.Err())
		}
		l.mutex.Lock()
		requests, answers := l.requests, l.answers
		l.requests, l.answers = nil, nil
		l.mutex.Unlock()

		now := time.Now()
		for ; len(requests) > 0; requests = requests[requests.Size():] {
			l.offer(requests[:requests.Size()], now)
		}
		for j := range l.agenda.due(now) {
			if err := l.perform(j, now); err != nil && !errors.Is(err, payload.ErrFiltered) {
				l.warn(j.rule.place.Errorf("the device could not do this: %w", err).Error())
			}
		}
		if err := l.outbox.flush(answers); err != nil {
			l.warn(err.Error())
		}
		timer.Reset(l.agenda.untilNext())
	}
}

// offer gives a request to each rule that listens to its topic, in the order of the file.
func (l *link) offer(request message.Record, now time.Time) {
	var jobs []job
	l.index.First(request.Topic(), func(position int) bool {
		jobs = append(jobs, l.listeners[l.filters[position]]...)
		return false
	})
	slices.SortStableFunc(jobs, func(a, b job) int { return a.rule.position - b.rule.position })
	for _, j := range jobs {
		j.request, j.at = slices.Clone(request), now.Add(j.rule.delay)
		if !l.agenda.add(j) {
			l.warn(errOverwhelmed.Error())
		}
	}
}

// perform carries out a rule. Its state changes and its messages leave together, or not at all.
func (l *link) perform(j job, now time.Time) error {
	r, d := j.rule, j.device
	o := &occasion{device: d, now: now, sequence: d.fired[r.position] + 1}
	var request message.Message
	if j.request != nil {
		j.request.Read(&request)
		defer l.reader.Reset()
		o.payload, o.captures = request.Payload, topic.Captures(nil, j.filter, request.Topic)
		o.values, _ = l.reader.Any(&r.paths, request.Payload) // broken JSON has no values
		if err := r.when.Check(o.values); err != nil {
			return err
		}
	}
	before := d.state
	messages, err := r.apply(o, &request)
	if err != nil {
		d.state = before
		return err
	}
	d.fired[r.position]++
	return l.outbox.add(messages)
}

// apply gives the device a new state, and returns its messages.
func (r *rule) apply(o *occasion, request *message.Message) (messages []message.Message, err error) {
	if len(r.set) > 0 {
		next := slices.Clone(o.state)
		for _, a := range r.set {
			value, err := a.value.expand(o)
			if err == nil {
				err = next[a.variable].set(string(value), o.now)
			}
			if err != nil {
				return nil, err
			}
		}
		o.state = next
	}
	for _, out := range r.outputs {
		m, err := out.render(o)
		switch {
		case err != nil:
			return nil, err
		case out.topic == nil:
			m.Topic = request.Properties.Value(message.ResponseTopic)
			if m.Topic == nil { // a plain command, whose sender wants no answer
				continue
			}
			if id := request.Properties.Value(message.CorrelationData); id != nil {
				m.Properties = slices.Clip(m.Properties).With(message.CorrelationData, id)
			}
		}
		if !topic.ValidName(m.Topic) {
			return nil, fmt.Errorf("%.100q is not a valid topic", m.Topic)
		}
		messages = append(messages, m)
	}
	return messages, nil
}
