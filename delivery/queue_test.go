package delivery

import (
	"runtime"
	"testing"
	"time"
	"weak"

	"github.com/sluice-bridge/sluice/internal/message"
)

// deliver passes on what was published, and runs some rounds.
func (w *world) deliver(t *testing.T, rounds int) {
	t.Helper()
	for range rounds {
		w.read(largestRead, message.WindowOpen)
		w.round()
	}
	if w.violation != nil {
		t.Fatal(w.violation)
	}
}

func arrived(s *stream) (count int) {
	for _, p := range s.sent {
		count += p.arrivals
	}
	return count
}

func TestARowFlowsWhileTheDiskSyncsAHeldValue(t *testing.T) {
	plain, capped := &stream{topic: "plain"}, &stream{topic: "capped", maxHz: 1}
	w := newWorld(plain, capped)
	w.publish(capped, 1, 0)
	w.publish(capped, 1, 0)
	w.read(2, message.WindowOpen)
	w.step()
	w.advanceDisk()
	if w.change == nil {
		t.Fatal("the held value is not being written")
	}
	for range 10 { // the write never ends
		w.publish(plain, 1, 0)
		w.read(1, message.WindowOpen)
		w.step()
		w.carry(Confirmed, 100)
	}
	if arrived(plain) != 10 {
		t.Errorf("%d of 10 arrived", arrived(plain))
	}
}

func TestAnOutageSpoolsOneValueOfACappedTopic(t *testing.T) {
	capped := &stream{topic: "capped", maxHz: 100}
	w := newWorld(capped)
	w.cut(Confirmed)
	for range 50 {
		w.publish(capped, 1, 0)
		w.deliver(t, 1)
	}
	w.heal()
	if w.violation != nil || arrived(capped) != 2 || capped.last != 49 {
		t.Errorf("%d values arrived, the last %d: %v", arrived(capped), capped.last, w.violation)
	}
}

func TestEachLaneLeavesOutWhatItsNoteOvertakes(t *testing.T) {
	for id, maxHz := range map[LaneID]float64{BestEffort: 0, Confirmed: 10} {
		noted, other := &stream{topic: "noted", maxHz: maxHz}, &stream{topic: "other", maxHz: maxHz}
		w := newWorld(noted, other)
		w.cut(id)
		for range 2 { // the first waits for the link, and a cap holds the second
			w.publish(noted, 0, 0)
			w.publish(other, 0, 0)
		}
		w.deliver(t, 1)
		note, m := NewNote(), &message.Message{Topic: []byte(noted.topic)}
		note.Add(w.routes.Scope(origin).Decide(m).Route, m)
		note.Before = w.now
		w.queue.CatchUp(id, note)
		w.connect(id)
		w.deliver(t, 10)
		w.publish(noted, 0, 0)
		w.deliver(t, 10)
		if arrived(noted) != 1 || noted.last != 2 || arrived(other) != 2 {
			t.Errorf("in lane %d, %d noted messages arrived, the last %d, and %d others", id, arrived(noted), noted.last, arrived(other))
		}
	}
}

func TestAHeldValueKeepsNoEarlierRoutesInMemory(t *testing.T) {
	capped := &stream{topic: "capped", maxHz: 0.001}
	w := newWorld(capped)
	for range 2 {
		w.publish(capped, 1, 0)
		w.deliver(t, 5)
	}
	earlier := weak.Make(w.queue.routes)
	w.applyRoutes()
	w.deliver(t, 5)
	runtime.GC()
	if earlier.Value() != nil {
		t.Error("the earlier routes are kept")
	}
	if arrived(capped) != 1 || w.queue.lanes[Confirmed].limiter.bytes == 0 {
		t.Errorf("set-up: %d values arrived, and none is held", arrived(capped))
	}
}

func TestParkedMessagesGetAQuarterOfTheSpoolAndTheOldestGo(t *testing.T) {
	const size, count = 1000, 100
	good, bad := &stream{topic: "good"}, &stream{topic: "bad", broken: true}
	w := newWorld(good, bad)
	w.disk.limit = 4 * 20 * size
	w.restart()
	for range count {
		w.publish(bad, 1, size)
		w.publish(good, 1, size)
		w.deliver(t, 2)
	}
	w.deliver(t, 10)
	if arrived(good) != count || !bad.sent[count-1].acked {
		t.Fatalf("%d of the good row's messages arrived, and the bad row's last is acknowledged: %v", arrived(good), bad.sent[count-1].acked)
	}
	bad.broken = false
	w.applyRoutes()
	w.deliver(t, 10)
	kept, dropped := arrived(bad), w.book.Accounts()[0].Dropped["policy_error"]
	if kept < 15 || kept > 20 || bad.last != count-1 || int(dropped) != count-kept {
		t.Errorf("%d parked messages arrived, ending on %d, and %d were dropped", kept, bad.last, dropped)
	}
}

// A released Sluice capped messages as they left the spool, so its held value can be older than its spooled ones.
func TestARestoredValueYieldsToANewerMessageInTheSpool(t *testing.T) {
	capped := &stream{topic: "capped", maxHz: 1}
	w := newWorld(capped)
	row := w.routes.Row(w.routes.Routes()[1])
	for number := range 2 {
		w.publish(capped, 1, 0)
		m := message.Message{Topic: []byte("capped"), Payload: []byte{7: byte(number)}}
		data := appendSourced(appendSources(nil, row), 0, m.AppendRecord(nil, w.now.UnixNano()+int64(number)))
		if number == 0 {
			w.disk.held["its key"] = data
		} else {
			w.disk.records[1], w.disk.counts["capped"] = data, 1
		}
	}
	w.pending = nil
	w.restart()
	w.deliver(t, 100)
	if arrived(capped) != 1 || capped.last != 1 {
		t.Errorf("%d values arrived, the last %d", arrived(capped), capped.last)
	}
}

func TestTheQueueAllocatesNothingForAMessage(t *testing.T) {
	w := newWorld(&stream{topic: "a"})
	batch, rows := &message.Batch{Origin: origin, Messages: make([]message.Message, 500)}, make([]*Row, 500)
	for i := range rows {
		batch.Messages[i] = message.Message{Topic: []byte("a"), Payload: []byte("x"), QoS: 1}
		rows[i] = w.routes.Row(w.routes.Scope(origin).Decide(&batch.Messages[i]).Route)
	}
	link := w.sinks[Confirmed].link
	allocations := testing.AllocsPerRun(100, func() {
		w.now = w.now.Add(time.Second)
		w.queue.Add(batch, rows, w.now)
		w.queue.Step(w.now)
		link.jobs, link.confirmed = link.jobs[:0], link.marked
		w.queue.Step(w.now)
	})
	if !w.queue.Empty() || allocations > 20 { // a pool may drop a batch now and then
		t.Errorf("%d messages took %v allocations, and the queue is empty: %v", len(rows), allocations, w.queue.Empty())
	}
}
