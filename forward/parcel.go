package forward

import (
	"sync"
	"time"

	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/internal/message"
)

const (
	parcelFull     = 96 << 10 // a parcel of this size takes no further batch
	parcelSmall    = 4 << 10
	parcelOverhead = 4 << 10
)

// A parcel is the records that go through a lane together.
type parcel struct {
	data     []byte
	items    []item
	receipts []message.Receipt
	since    time.Time // the arrival of its first message

	samples *mesh.Samples
	mark    uint64 // the marker that will confirm it
	capped  bool   // the rate caps have seen it, and its outputs are counted
	lent    bool   // an abandoned link may still be reading it

	key     uint64           // in the spool, or zero
	spooled map[string]int64 // what the spool counts for it, by account
	parked  []item           // stay in the spool, since their row is in error
	slots   []*slot          // whose held values it carries
}

// An item is a record of a parcel. Its route is the one that it came in under, and gives its account.
type item struct {
	route *Route
	start uint32
}

// Lone messages and full reads draw from different pools, so that neither holds the other's memory.
var smallParcels, largeParcels sync.Pool

func poolFor(size int) *sync.Pool {
	if size <= parcelSmall {
		return &smallParcels
	}
	return &largeParcels
}

func newParcel(size int, since time.Time) *parcel {
	p, _ := poolFor(size).Get().(*parcel)
	if p == nil {
		p = &parcel{samples: new(mesh.Samples)}
	}
	if cap(p.data) < size || cap(p.data) > 4*max(size, parcelFull) {
		p.data = make([]byte, 0, size+size/8)
	}
	p.since = since
	return p
}

func (p *parcel) recycle() {
	if p.lent {
		return
	}
	clear(p.receipts)
	p.samples.Reset(nil)
	*p = parcel{data: p.data[:0], items: p.items[:0], receipts: p.receipts[:0], samples: p.samples}
	poolFor(cap(p.data)).Put(p)
}

// weight is about the memory that the parcel holds.
func (p *parcel) weight() int { return cap(p.data) + parcelOverhead }

// onlyInMemory is false of a parcel that is spooled, and of held values, which have their own place on disk.
func (p *parcel) onlyInMemory() bool { return p.key == 0 && p.slots == nil }

func (p *parcel) add(route *Route, m *message.Message, arrived int64) {
	p.items = append(p.items, item{route, uint32(len(p.data))})
	p.data = appendRecord(p.data, m, arrived)
}

func (p *parcel) record(it item) []byte {
	return p.data[it.start:][:recordSize(p.data[it.start:])]
}
