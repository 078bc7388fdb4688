package delivery

import (
	"container/heap"
	"crypto/sha256"
	"errors"
	"maps"
	"math"
	"time"

	"github.com/sluice-bridge/sluice/delivery/tally"
	"github.com/sluice-bridge/sluice/internal/budget"
	"github.com/sluice-bridge/sluice/internal/message"
)

const (
	// Past maxCappedTopics, or held values of heldShare times the budget, further topics pass uncapped, which loses nothing.
	maxCappedTopics = 100_000
	heldShare       = 2
	sweepEvery      = 10 * time.Second

	capsSpent = "max_hz is following as many topics as it can, so further ones pass uncapped"
	// notQueued stands for the number of a batch that has yet to enter the lane.
	notQueued = math.MaxUint64
)

var errReplaced = errors.New("a newer value came within the row's max_hz")

// limiter applies max_hz as messages enter a lane. A value that comes too soon is held, and replaced by any
// newer one, until its topic's turn. It then joins the end of the lane, so it leaves after every older value.
//
// A turn also waits until the topic's last value has been put. So an outage spools one value of a topic, not a stream.
type limiter struct {
	book      *tally.Book
	durable   bool // held values are written to the disk
	heldLimit int

	slots   map[string]*slot
	byTurn  slotHeap // held values, by the time of their turn
	byBatch slotHeap // those whose turn has come, by the batch that has to be put first
	bytes   int

	dirty            []*slot // those whose value on the disk is out of date
	writing, written uint64  // the numbers of the write that takes dirty, and of the last that succeeded
	restored         int     // how many values from an earlier process are still held

	passing *slot // that of the message which hold has just let through
	name    []byte
	sweptAt time.Time
}

// A slotState says what a topic's value is doing.
type slotState uint8

const (
	idle     slotState = iota // there is none
	held                      // it waits for its turn
	released                  // it has had its turn, and stays on the disk until its batch is confirmed or spooled
)

// A slot is one capped topic.
type slot struct {
	name     string
	state    slotState
	restored bool
	value    message.Record
	row      *Row
	turn     time.Time
	interval time.Duration
	batch    uint64 // the one that has the last value which was let through
	write    uint64 // the one that brings the disk up to date with value
}

func newLimiter(book *tally.Book, memory *budget.Budget, durable bool) limiter {
	return limiter{book: book, durable: durable, heldLimit: int(heldShare * memory.Limit()), slots: map[string]*slot{}, writing: 1}
}

func (r *limiter) find(bridge string, topic []byte) *slot {
	r.name = append(append(append(r.name[:0], bridge...), 0), topic...)
	return r.slots[string(r.name)]
}

// findOrAdd returns nil once there are too many topics.
func (r *limiter) findOrAdd(bridge string, topic []byte) *slot {
	s := r.find(bridge, topic)
	if s == nil && len(r.slots) < maxCappedTopics {
		s = r.add()
	}
	return s
}

// add makes a slot for the topic that find has just missed.
func (r *limiter) add() *slot {
	s := &slot{name: string(r.name)}
	r.slots[s.name] = s
	return s
}

func (r *limiter) holds(bridge string, topic []byte) bool {
	s := r.find(bridge, topic)
	return s != nil && s.state != idle
}

// setInterval moves the topic's turn to where another cap puts it.
func (s *slot) setInterval(interval time.Duration) {
	s.turn, s.interval = s.turn.Add(interval-s.interval), interval
}

// hold reports whether the limiter has taken a message. Otherwise the message enters the lane, and passed follows.
func (r *limiter) hold(row *Row, interval time.Duration, m *message.Message, arrived int64, put uint64, now time.Time) bool {
	s := r.findOrAdd(row.origin.Bridge, m.Topic)
	if s == nil || s.state == idle && r.bytes > r.heldLimit {
		r.book.Warn(row.Counters, capsSpent)
		return false
	}
	if s.state != held {
		s.setInterval(interval)
	}
	if s.state == idle && s.write <= r.written && s.batch <= put && !now.Before(s.turn) {
		s.turn, r.passing = now.Add(s.interval), s
		return false
	}
	if s.state == held {
		drop(r.book, s.row, s.value, message.Rate, errReplaced)
	} else {
		r.schedule(s)
	}
	r.bytes += m.RecordSize() - len(s.value)
	s.state, s.row, s.value = held, row, m.AppendRecord(s.value[:0], arrived)
	r.changed(s)
	trace(r.book, row, s.value, tally.Held)
	return true
}

// admit takes a topic's turn for a message that cannot wait for it, if it has come.
func (r *limiter) admit(row *Row, m *message.Message, now time.Time) bool {
	s := r.findOrAdd(row.origin.Bridge, m.Topic)
	if s == nil {
		return true
	}
	if s.state == held || now.Before(s.turn.Add(row.Interval-s.interval)) {
		return false
	}
	s.turn, s.interval = now.Add(row.Interval), row.Interval
	return true
}

// schedule has a held value wait for its turn. A topic that has had none has it at once.
func (r *limiter) schedule(s *slot) {
	r.byTurn.add(max(s.turn.Unix(), 0)*int64(time.Second)+int64(s.turn.Nanosecond()), s)
}

// passed notes the batch that a message went into.
func (r *limiter) passed(b *batch) {
	if r.passing != nil {
		r.passing.batch, r.passing = b.number, nil
	}
}

// changed has a slot's value written to the disk.
func (r *limiter) changed(s *slot) {
	if s.restored {
		s.restored = false
		r.restored--
	}
	if r.durable && s.write != r.writing {
		s.write, r.dirty = r.writing, append(r.dirty, s)
	}
}

func (r *limiter) unsaved() bool { return len(r.dirty) > 0 }

// collect adds the changed values to a write.
func (r *limiter) collect(w *write) {
	if w.Held == nil && r.unsaved() {
		w.Held = make(map[string][]byte, len(r.dirty))
	}
	heads := map[*Row][]byte{}
	for _, s := range r.dirty {
		var data []byte
		if s.state != idle {
			if heads[s.row] == nil {
				heads[s.row] = appendSources(nil, s.row)
			}
			head := heads[s.row]
			data = appendSourced(append(make([]byte, 0, len(head)+1+len(s.value)+spare), head...), 0, s.value)
		}
		key := sha256.Sum256([]byte(s.name)) // a topic can be longer than a key
		w.Held[string(key[:])] = data
	}
	clear(r.dirty)
	r.dirty, r.writing = r.dirty[:0], w.number+1
}

// restore takes back a value that an earlier process held. It leaves after that process's spool.
func (r *limiter) restore(row *Row, record message.Record, spoolTail uint64) {
	s := r.find(row.origin.Bridge, record.Topic())
	if s == nil { // even past the limit, which was higher in the first release
		s = r.add()
	}
	row.Counters.Receive(1, 0, 0)
	s.state, s.restored, s.row, s.value, s.batch = held, true, row, append(s.value, record...), spoolTail
	r.bytes += len(record)
	r.restored++
	r.schedule(s)
}

// supersede drops each restored value for which a batch from the spool has a newer message.
// A state folder can hold both, from a Sluice that capped messages only as they left the spool.
func (r *limiter) supersede(b *batch) {
	for i := 0; i < len(b.entries) && r.restored > 0; i++ {
		record := b.record(b.entries[i])
		if s := r.find(b.entries[i].row.origin.Bridge, record.Topic()); s != nil && s.restored && s.state == held && s.value.Arrived() < record.Arrived() {
			drop(r.book, s.row, s.value, message.Rate, errReplaced)
			r.forget(s)
		}
	}
}

func (r *limiter) forget(s *slot) {
	r.bytes -= len(s.value)
	s.state, s.value, s.row = idle, nil, nil
	r.changed(s)
}

// due returns a held value whose turn has come and whose predecessor has been put, or nil.
func (r *limiter) due(put uint64, now time.Time) *slot {
	for {
		var s *slot
		switch {
		case len(r.byBatch) > 0 && uint64(r.byBatch[0].key) <= put:
			s = r.byBatch.take()
		case len(r.byTurn) > 0 && r.byTurn[0].key <= now.UnixNano():
			s = r.byTurn.take()
		default:
			return nil
		}
		switch {
		case s.state != held:
		case s.batch == notQueued:
			r.byTurn.add(now.Add(time.Millisecond).UnixNano(), s)
		case s.batch > put:
			r.byBatch.add(int64(s.batch), s)
		default:
			return s
		}
	}
}

// release copies a slot's value into a batch.
func (r *limiter) release(s *slot, b *batch, now time.Time) {
	b.begin(s.row)
	b.data, b.slots = append(b.data, s.value...), append(b.slots, s)
	s.state, s.batch, s.turn = released, notQueued, now.Add(s.interval)
	if !r.durable {
		r.forget(s)
	}
}

// safe forgets the released values of a batch that is confirmed or spooled.
func (r *limiter) safe(b *batch) {
	for _, s := range b.slots {
		if s.state == released && s.batch == b.number {
			r.forget(s)
		}
	}
	b.slots = nil
}

// nextTurn returns the earlier of a time and the next turn.
func (r *limiter) nextTurn(put uint64, now, latest time.Time) time.Time {
	if len(r.byBatch) > 0 && uint64(r.byBatch[0].key) <= put {
		return now
	}
	if len(r.byTurn) > 0 && r.byTurn[0].key < latest.UnixNano() {
		return time.Unix(0, r.byTurn[0].key)
	}
	return latest
}

// sweep forgets the topics that have been quiet for longer than their cap.
func (r *limiter) sweep(put uint64, now time.Time) {
	if now.Sub(r.sweptAt) < sweepEvery {
		return
	}
	r.sweptAt = now
	maps.DeleteFunc(r.slots, func(_ string, s *slot) bool {
		return s.state == idle && s.write <= r.written && s.batch <= put && now.After(s.turn)
	})
}

// slotHeap gives out slots by their key, the lowest first.
type slotHeap []keyedSlot

type keyedSlot struct {
	key  int64
	slot *slot
}

func (h *slotHeap) add(key int64, s *slot) {
	*h = append(*h, keyedSlot{key, s})
	heap.Fix(h, len(*h)-1)
}

func (h *slotHeap) take() *slot {
	s := (*h)[0].slot
	heap.Pop(h)
	return s
}

func (h slotHeap) Len() int           { return len(h) }
func (h slotHeap) Less(i, j int) bool { return h[i].key < h[j].key }
func (h slotHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *slotHeap) Push(item any)     { *h = append(*h, item.(keyedSlot)) }
func (h *slotHeap) Pop() any {
	last := len(*h) - 1
	(*h)[last], *h = keyedSlot{}, (*h)[:last]
	return nil
}
