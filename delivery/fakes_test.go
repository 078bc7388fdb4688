package delivery

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/sluice-bridge/sluice/delivery/spool"
	"github.com/sluice-bridge/sluice/internal/message"
)

// fakeSink has a link on which nothing moves until the test says so.
type fakeSink struct{ link *fakeLink }

func (s *fakeSink) Link() Link {
	if s.link == nil {
		return nil
	}
	return s.link
}

func (*fakeSink) Flush() {}

type fakeLink struct {
	jobs []fakeJob
	next int // the item of the first job to send next
	// The last marker that was put, that the far end has read, and that the queue has been told of.
	marked, read, confirmed uint64
}

type fakeJob struct {
	shipment *Shipment
	marker   uint64
}

func (l *fakeLink) Put(s *Shipment) { l.jobs = append(l.jobs, fakeJob{shipment: s}) }

func (l *fakeLink) Mark(bool) uint64 {
	l.marked++
	l.jobs = append(l.jobs, fakeJob{marker: l.marked})
	return l.marked
}

func (l *fakeLink) Confirmed() uint64 { return l.confirmed }

func (*fakeLink) Stalled() bool { return false }

// carry lets the far end read up to some messages and markers.
func (l *fakeLink) carry(count int, now time.Time, receive func(*message.Message)) {
	for ; count > 0 && len(l.jobs) > 0; count-- {
		job := l.jobs[0]
		if s := job.shipment; s != nil && l.next < len(s.Items) {
			var m message.Message
			if s.Open(&s.Items[l.next], now, &m) {
				receive(&m)
			}
			l.next++
			continue
		}
		l.read, l.jobs, l.next = max(l.read, job.marker), l.jobs[1:], 0
	}
}

// fakeDisk outlasts a crash. It takes room records, and none while it is broken.
type fakeDisk struct {
	records map[uint64][]byte
	held    map[string][]byte
	counts  map[string]int64
	limit   int64
	room    int
	broken  bool
}

func newFakeDisk() *fakeDisk {
	return &fakeDisk{records: map[uint64][]byte{}, held: map[string][]byte{}, counts: map[string]int64{}, limit: 1 << 40, room: 1 << 20}
}

func (d *fakeDisk) keys() []uint64 { return slices.Sorted(maps.Keys(d.records)) }

func (d *fakeDisk) Contents() spool.Contents {
	return spool.Contents{Tail: slices.Max(append(d.keys(), 0)), Counts: maps.Clone(d.counts), Limit: d.limit}
}

func (d *fakeDisk) Next(after uint64, read func([]byte) error) (uint64, error) {
	for _, key := range d.keys() {
		if key > after {
			return key, read(d.records[key])
		}
	}
	return 0, nil
}

func (d *fakeDisk) EachHeld(read func([]byte) error) (err error) {
	for _, key := range slices.Sorted(maps.Keys(d.held)) {
		err = errors.Join(err, read(d.held[key]))
	}
	return err
}

func (d *fakeDisk) Commit(change *spool.Change) spool.Result {
	if d.broken {
		return spool.Result{Err: errors.New("the disk is broken")}
	}
	result := spool.Result{Committed: true, Appended: min(len(change.Append), max(d.room-len(d.records), 0))}
	if result.Appended < len(change.Append) {
		result.Err = errors.New("the spool is full")
	}
	for _, record := range slices.Concat(change.Replace, change.Append[:result.Appended]) {
		d.records[record.Key] = record.Data
		for row, count := range record.Counts {
			d.counts[row] += count
		}
	}
	maps.Copy(d.held, change.Held)
	maps.DeleteFunc(d.records, func(_ uint64, data []byte) bool { return data == nil })
	maps.DeleteFunc(d.held, func(_ string, data []byte) bool { return data == nil })
	maps.DeleteFunc(d.counts, func(_ string, count int64) bool { return count == 0 })
	return result
}

// fakeConnection is one connection of a source, which acknowledges in order, as MQTT does.
type fakeConnection struct {
	holds    []int
	messages [][]*published // by receipt
	acked    int            // receipts
}

func (c *fakeConnection) open(messages []*published) message.Receipt {
	c.holds, c.messages = append(c.holds, 1), append(c.messages, messages)
	return message.Receipt{Ledger: c, Number: uint64(len(c.holds) - 1)}
}

func (c *fakeConnection) Hold(number uint64)   { c.holds[number]++ }
func (c *fakeConnection) Settle(number uint64) { c.holds[number]-- }

// acknowledge lets the acks reach the source.
func (c *fakeConnection) acknowledge() {
	for ; c.acked < len(c.holds) && c.holds[c.acked] == 0; c.acked++ {
		for _, p := range c.messages[c.acked] {
			p.acked = p.qos > 0
		}
	}
}
