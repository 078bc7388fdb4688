package delivery

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice-bridge/sluice/delivery/spool"
	"github.com/sluice-bridge/sluice/delivery/tally"
	"github.com/sluice-bridge/sluice/internal/budget"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/route"
)

const (
	modelBudget    = 256 << 10
	largestPayload = 40 << 10
	largestRead    = 4 // messages
)

var origin = message.Origin{Bridge: "main", Pool: route.RowsPool}

// A stream is numbered messages on one topic, which has a row of its own.
type stream struct {
	topic  string
	maxHz  float64
	broken bool // its row is in error

	wasCapped bool
	lifted    bool // its cap was taken away, which releases a held value before an older one is off the disk
	sent      []*published
	highest   int // the newest number that has arrived, or -1
	last      int // the number that arrived last
}

type published struct {
	stream *stream
	number int
	qos    byte
	size   int

	acked     bool
	arrivals  int
	resent    bool // it may be sent again after a crash, although a cap had replaced it
	mayRepeat bool // a fault came after it was sent
}

// world is a queue between a fake source, sinks, disk and clock. Each method is one step, and notes the first broken promise.
type world struct {
	now     time.Time
	streams []*stream
	unacked []*published // what the source sends again after a crash
	pending []*published // what it has yet to send

	disk       *fakeDisk
	sinks      [lanes]*fakeSink
	connection *fakeConnection
	book       *tally.Book
	memory     *budget.Budget
	routes     *Routes
	queue      *Queue
	change     *spool.Change // taken, and not yet committed
	result     *spool.Result // committed, and not yet reported

	// diskFailed allows for what a crash brings back from a disk that could not remove it.
	diskFailed bool

	// These plant a fault, to show that the checks find it.
	ackEarly, forgetSpoolOrder bool

	violation error
}

func newWorld(streams ...*stream) *world {
	w := &world{now: time.Unix(1_800_000_000, 0), streams: streams, disk: newFakeDisk()}
	for _, s := range streams {
		s.highest, s.last = -1, -1
	}
	w.start()
	return w
}

func (w *world) fail(format string, args ...any) {
	if w.violation == nil {
		w.violation = fmt.Errorf(format, args...)
	}
}

// start is a new process, with only the disk and the source left of the last.
func (w *world) start() {
	w.sinks, w.connection = [lanes]*fakeSink{{&fakeLink{}}, {&fakeLink{}}}, &fakeConnection{}
	w.book, w.memory, w.change, w.result = tally.NewBook(), budget.New(modelBudget), nil, nil
	w.queue = NewQueue(Options{Sinks: [lanes]Sink{w.sinks[0], w.sinks[1]}, Disk: w.disk, Book: w.book, Budget: w.memory})
	if w.forgetSpoolOrder {
		for _, s := range w.queue.lanes[Confirmed].limiter.slots {
			s.batch = 0
		}
		w.queue.lanes[Confirmed].limiter.restored = 0
	}
	w.applyRoutes()
	if w.forgetSpoolOrder { // a held value leaves before the spool
		backlog := &w.queue.backlog
		backlog.cursor = backlog.tail
		w.queue.Step(w.now)
		backlog.cursor = 0
	}
}

func (w *world) applyRoutes() {
	var rules []*policy.Rule
	var specs []route.Spec
	for _, s := range w.streams {
		rule := &policy.Rule{Row: new(policy.NewRow(s.topic))}
		rule.ID, rule.MaxHz, s.wasCapped = s.topic, s.maxHz, s.wasCapped || s.maxHz > 0
		s.lifted = s.lifted || s.wasCapped && s.maxHz == 0
		if s.broken {
			rule.Problem = errors.New("a typo")
		}
		rules, specs = append(rules, rule), append(specs, route.Spec{Rule: rule})
	}
	w.routes = Bind(route.NewTable(&policy.Table{}, map[string]route.Bridge{"main": {Rows: policy.NewScope(rules), Specs: specs}}), w.book)
	w.queue.SetRoutes(w.routes, w.now)
}

func (w *world) each(visit func(*published)) {
	for _, s := range w.streams {
		for _, p := range s.sent {
			visit(p)
		}
	}
}

func (w *world) publish(s *stream, qos byte, size int) {
	p := &published{stream: s, number: len(s.sent), qos: qos, size: size}
	s.sent, w.pending = append(s.sent, p), append(w.pending, p)
}

// read passes on the source's next messages, unless the queue is full.
func (w *world) read(count int, window message.Window) {
	count = min(count, len(w.pending))
	if count == 0 || w.queue.Full(BestEffort) || w.queue.Full(Confirmed) {
		return
	}
	taken := slices.Clone(w.pending[:count])
	w.pending, w.now = w.pending[count:], w.now.Add(time.Microsecond)
	batch, rows := &message.Batch{Origin: origin, Arrived: w.now, Window: window}, []*Row{}
	for _, p := range taken {
		m := message.Message{Topic: []byte(p.stream.topic), QoS: p.qos, Payload: make([]byte, 8+p.size)}
		binary.BigEndian.PutUint64(m.Payload, uint64(p.number))
		row := w.routes.Row(w.routes.Scope(origin).Decide(&m).Route)
		row.Counters.Receive(1, 0, 0)
		batch.Messages, rows = append(batch.Messages, m), append(rows, row)
		if p.qos > 0 {
			w.unacked = append(w.unacked, p)
		}
	}
	receipt := w.connection.open(taken)
	if !w.ackEarly {
		batch.Receipt = receipt
	}
	w.queue.Add(batch, rows, w.now)
	receipt.Settle()
}

// receive is the far end. A topic never goes from newer to older, except where a fault sends messages again.
func (w *world) receive(m *message.Message) {
	s := w.streams[slices.IndexFunc(w.streams, func(s *stream) bool { return s.topic == string(m.Topic) })]
	p := s.sent[binary.BigEndian.Uint64(m.Payload)]
	switch {
	case p.arrivals > 0 && !p.mayRepeat:
		w.fail("%s %d came twice with no fault", s.topic, p.number)
	case p.arrivals == 0 && p.number < s.highest && (!p.resent || !s.wasCapped):
		w.fail("%s went from %d back to %d", s.topic, s.highest, p.number)
	}
	p.arrivals++
	s.highest, s.last = max(s.highest, p.number), p.number
}

func (w *world) carry(id LaneID, count int) {
	if link := w.sinks[id].link; link != nil {
		link.carry(count, w.now, w.receive)
	}
}

func (w *world) echo(id LaneID) {
	if link := w.sinks[id].link; link != nil {
		link.confirmed = link.read
	}
}

func (w *world) cut(id LaneID) {
	w.sinks[id].link = nil
	w.each(func(p *published) { p.mayRepeat = p.mayRepeat || id == Confirmed })
}

func (w *world) connect(id LaneID) {
	if w.sinks[id].link == nil {
		w.sinks[id].link = &fakeLink{}
	}
}

// advanceDisk takes the write under way one stage on: taken, committed, reported.
func (w *world) advanceDisk() {
	switch {
	case w.result != nil:
		w.queue.Written(*w.result, w.now)
		w.result = nil
	case w.change != nil:
		w.result, w.change = new(w.disk.Commit(w.change)), nil
		w.diskFailed = w.diskFailed || w.disk.broken
	default:
		w.change = w.queue.TakeWrite()
	}
}

func (w *world) crash() {
	w.each(func(p *published) { p.mayRepeat, p.resent = true, p.resent || w.diskFailed || p.stream.lifted })
	w.restart()
}

// restart has the source send again what it has no ack for.
func (w *world) restart() {
	again := slices.DeleteFunc(w.unacked, func(p *published) bool { return p.acked })
	for _, p := range again {
		p.resent, p.mayRepeat = true, true
	}
	w.pending, w.unacked = append(again, w.pending...), nil
	w.start()
}

// stop is an orderly stop and a start. With the links up and the disk well, it repeats nothing that was acknowledged.
func (w *world) stop() {
	healthy := w.sinks[Confirmed].link != nil && !w.disk.broken
	w.queue.Stop(w.now.Add(lastCall))
	for rounds := 0; !w.queue.Done(w.now); rounds++ {
		if rounds == 1000 {
			w.fail("the queue does not stop")
			break
		}
		w.round()
	}
	w.connection.acknowledge()
	if problem, _ := w.queue.Problem(); healthy && problem == nil {
		w.restart()
	} else {
		w.crash()
	}
}

func (w *world) step() {
	w.queue.Step(w.now)
	w.checkCounters()
	w.checkMemory()
}

// round lets everything that works make progress.
func (w *world) round() {
	w.now = w.now.Add(tick)
	for id := range lanes {
		w.carry(id, 1<<20)
		w.echo(id)
	}
	for range 3 {
		w.step()
		w.advanceDisk()
	}
	w.connection.acknowledge()
}

// inQueue counts the messages that the queue really has, by row.
func (w *world) inQueue() map[string]uint64 {
	q, counts := w.queue, map[string]uint64{}
	// The spool as the queue sees it: with its removals done, and only those appends that it has been told of.
	records := map[uint64][]byte{}
	for key, data := range w.disk.records {
		if key <= q.backlog.tail {
			records[key] = data
		}
	}
	var batches []*batch
	for _, write := range []*write{q.backlog.current, q.backlog.next} {
		if write != nil {
			batches = append(batches, write.released...)
			for _, record := range write.Replace {
				records[record.Key] = record.Data
			}
		}
	}
	for id := range lanes {
		l := &q.lanes[id]
		for _, b := range slices.Concat(l.flight.Items(), l.waiting.Items()) {
			batches = append(batches, b)
			if id == Confirmed {
				delete(records, b.number)
			}
		}
		for _, s := range l.limiter.slots {
			if s.state == held {
				counts[s.row.Counters.ID]++
			}
		}
	}
	for _, data := range records {
		if data != nil {
			b, _ := w.queue.decodeBatch(data, w.now)
			defer b.free(w.memory)
			batches = append(batches, b)
		}
	}
	for _, b := range batches {
		for _, e := range b.entries {
			counts[e.row.Counters.ID]++
		}
	}
	return counts
}

func (w *world) checkCounters() {
	counts := w.inQueue()
	for _, a := range w.book.Accounts() {
		left := a.Forwarded
		for _, dropped := range a.Dropped {
			left += dropped
		}
		if a.Received != left+counts[a.PolicyID] {
			w.fail("%s has received %d, of which %d have left and %d are queued", a.PolicyID, a.Received, left, counts[a.PolicyID])
		}
	}
}

// checkMemory holds the budget's account against the batches, and both against the limit.
func (w *world) checkMemory() {
	holding := 0
	for id := range lanes {
		l := &w.queue.lanes[id]
		for _, b := range slices.Concat(l.flight.Items(), l.waiting.Items()) {
			holding += cap(b.data)
		}
	}
	// Beyond the budget, a lane may have one read waiting and one batch in flight, and a write a copy of one.
	const allowed = modelBudget + int(lanes)*(2*largestRead*largestPayload+2*batchFull) + 2*batchFull
	if used := int(w.memory.Used()); used < holding || used > allowed {
		w.fail("the batches hold %d bytes, the budget counts %d, and %d are allowed", holding, used, allowed)
	}
}

// heal ends every fault, runs until all is delivered, and checks that nothing is missing or left over.
func (w *world) heal() {
	w.disk.broken, w.disk.room = false, 1<<20
	for _, s := range w.streams {
		s.broken = false
	}
	w.applyRoutes()
	for id := range lanes {
		w.connect(id)
	}
	for rounds := 0; len(w.pending) > 0 || !w.queue.Empty() || w.queue.backlog.pending() || w.queue.lanes[Confirmed].limiter.unsaved(); rounds++ {
		if rounds == 5000 {
			w.fail("the queue never empties")
			return
		}
		w.read(largestRead, message.WindowOpen)
		w.round()
	}
	w.connection.acknowledge()
	w.each(w.checkDelivered)
	if len(w.disk.records)+len(w.disk.held)+len(w.disk.counts) > 0 || w.memory.Used() != 0 {
		w.fail("%d records, %d held values, the counts %v and %d bytes of memory are left", len(w.disk.records), len(w.disk.held), w.disk.counts, w.memory.Used())
	}
}

func (w *world) checkDelivered(p *published) {
	switch s := p.stream; {
	case p.qos == 0:
	case !p.acked:
		w.fail("%s %d was never acknowledged", s.topic, p.number)
	case p.arrivals == 0 && !s.wasCapped:
		w.fail("%s %d was acknowledged and lost", s.topic, p.number)
	case s.highest < p.number, s.last < p.number && !w.diskFailed:
		w.fail("%s ends on %d, which is older than the acknowledged %d", s.topic, s.last, p.number)
	}
}
