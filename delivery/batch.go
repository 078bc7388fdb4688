package delivery

import (
	"math/bits"
	"sync"
	"time"

	"github.com/sluice-bridge/sluice/delivery/tally"
	"github.com/sluice-bridge/sluice/internal/budget"
	"github.com/sluice-bridge/sluice/internal/message"
)

const (
	batchFull     = 256<<10 - 1 // the most that a batch holds, unless one message is larger; a whole read fits
	batchOverhead = 1 << 10
	entryOverhead = 48 // an entry and its Item
)

// A stage is how far a batch has come on its way to the sink.
type stage uint8

const (
	waiting   stage = iota // behind the lane's window, and still taking messages
	recalled               // its link was lost, so it has to be put again
	sent                   // put on the current link
	confirmed              // the far end has it; it is finished once it is not being written
)

// A storage says whether a batch has a copy in the spool.
type storage uint8

const (
	inMemory storage = iota
	writing
	spooled
)

// A batch is the records that go through a lane together.
type batch struct {
	// number rises along a lane. It is the batch's key in the spool too.
	number  uint64
	stage   stage
	storage storage

	data     []byte
	entries  []entry
	receipts []message.Receipt // settled once it is confirmed or spooled
	slots    []*slot           // whose held values it carries
	since    time.Time         // when it was begun
	oldest   int64             // the first arrival of those that came straight from a source, or tally.Drained
	after    uint64            // the best-effort batch that must finish before this one is put

	shipment *Shipment
	marker   uint64 // the one that will confirm it, or zero before that is sent
	shared   bool   // a lost link may still be reading data
	charged  int    // to the budget
}

// An entry is one message of a batch.
type entry struct {
	row   *Row // the one that it came in under, whose counters it stays with
	start uint32
	// parked is set once the entry is held back for a row in error. It then leaves only by way of the
	// spool, so that it cannot overtake what was parked before it.
	parked bool
}

// pools holds spare batches by the size of their buffer, so that a lone message does not occupy a large one.
var pools [bits.UintSize]sync.Pool

func newBatch(size int, now time.Time) *batch {
	size = max(size, 255)
	b, _ := pools[bits.Len(uint(size))].Get().(*batch)
	if b == nil {
		b = &batch{shipment: new(Shipment)}
	}
	if cap(b.data) < size {
		// A small buffer has its pool's whole size, so that it suits every later use.
		b.data = make([]byte, 0, min(max(size+size/8, batchFull), 1<<bits.Len(uint(size))-1))
	}
	b.since, b.oldest = now, tally.Drained
	return b
}

// takes reports whether a record may be added.
func (b *batch) takes(size int) bool {
	return b.stage == waiting && b.storage == inMemory && len(b.data)+size <= min(cap(b.data), batchFull)
}

// begin adds an entry for the record that is about to be appended to data.
func (b *batch) begin(row *Row) {
	b.entries = append(b.entries, entry{row: row, start: uint32(len(b.data))})
}

func (b *batch) record(e entry) message.Record {
	record := message.Record(b.data[e.start:])
	return record[:record.Size()]
}

// charge brings the budget up to date with the memory that the batch holds, and returns the difference.
func (b *batch) charge(memory *budget.Budget) int {
	grown := cap(b.data) + len(b.entries)*entryOverhead + batchOverhead - b.charged
	b.charged += grown
	memory.Add(grown)
	return grown
}

// free gives the batch's memory back.
func (b *batch) free(memory *budget.Budget) {
	memory.Add(-b.charged)
	if b.shared {
		return
	}
	// A spare batch keeps no row, since that would keep a whole table of routes.
	clear(b.entries)
	clear(b.shipment.Items)
	clear(b.receipts)
	*b.shipment = Shipment{Items: b.shipment.Items[:0], Outputs: b.shipment.Outputs[:0]}
	*b = batch{data: b.data[:0], entries: b.entries[:0], receipts: b.receipts[:0], shipment: b.shipment}
	pools[bits.Len(uint(cap(b.data)))].Put(b)
}
