package forward

import (
	"encoding/binary"
	"encoding/json"
	"errors"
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

// A source is where a stored record came from. Its JSON is a stored format.
type source struct {
	Bridge  string `json:"bridge"`
	Pool    int    `json:"pool"`
	Account string `json:"account"`
}

// encode returns some of the parcel's items as the spool stores them, and their number by account.
//
// The format is a varint length and a JSON list of sources; then, for each
// record, its source's position in that list as a varint, and the record.
func (p *parcel) encode(items []item) (data []byte, counts map[string]int64) {
	positions, sources, tally := map[*Route]int{}, []source{}, []int64{}
	size := 0
	for _, it := range items {
		position, known := positions[it.route]
		if !known {
			position, positions[it.route] = len(sources), len(sources)
			sources, tally = append(sources, source{it.route.origin.Bridge, it.route.origin.Pool, it.route.account.id}), append(tally, 0)
		}
		tally[position]++
		size += 3 + len(p.record(it))
	}
	header, _ := json.Marshal(sources)
	data = append(binary.AppendUvarint(make([]byte, 0, size+len(header)+16), uint64(len(header))), header...)
	for _, it := range items {
		data = append(binary.AppendUvarint(data, uint64(positions[it.route])), p.record(it)...)
	}
	counts = make(map[string]int64, len(sources))
	for i, s := range sources {
		counts[s.Account] += tally[i]
	}
	return data, counts
}

var errUnreadable = errors.New("a spooled record cannot be read: stop Sluice and move the spool aside to go on without it")

// decodeParcel undoes encode. Its items' routes give only their origin and account.
func decodeParcel(data []byte, accounts *accounts) (*parcel, error) {
	length, width := binary.Uvarint(data)
	var sources []source
	if width <= 0 || length > uint64(len(data)-width) || json.Unmarshal(data[width:][:length], &sources) != nil {
		return nil, errUnreadable
	}
	routes := make([]Route, len(sources))
	for i, s := range sources {
		routes[i] = Route{origin: originOf(s.Bridge, s.Pool), account: accounts.find(s.Account)}
	}
	p := newParcel(len(data), time.Time{})
	p.data = append(p.data, data...)
	tally := make([]int64, len(sources))
	for at := width + int(length); at < len(data); {
		position, width := binary.Uvarint(data[at:])
		if at += width; width <= 0 || position >= uint64(len(routes)) || len(data)-at < recordHeader || len(data)-at < recordSize(data[at:]) {
			return nil, errUnreadable
		}
		p.items = append(p.items, item{&routes[position], uint32(at)})
		tally[position]++
		at += recordSize(data[at:])
	}
	p.spooled = make(map[string]int64, len(sources))
	for i, s := range sources {
		p.spooled[s.Account] += tally[i]
	}
	return p, nil
}
