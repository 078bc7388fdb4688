package forward

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"slices"
	"time"
)

// A source is where a stored record came from. Its JSON is a stored format.
type source struct {
	Bridge  string `json:"bridge"`
	Pool    int    `json:"pool"`
	Account string `json:"account"`
}

func sourceOf(r *Route) source { return source{r.origin.Bridge, r.origin.Pool, r.account.id} }

// spare is room for a varint, and for the checksum that the spool appends.
const spare = 16

// The spool's format is a varint length and a JSON list of sources; then, for each
// record, its source's position in that list as a varint, and the record.
func appendSources(dst []byte, sources ...source) []byte {
	list, _ := json.Marshal(sources)
	return append(binary.AppendUvarint(dst, uint64(len(list))), list...)
}

func appendSourced(dst []byte, position int, record []byte) []byte {
	return append(binary.AppendUvarint(dst, uint64(position)), record...)
}

// encode returns some of the parcel's items as the spool stores them, and their number by account.
func (p *parcel) encode(items []item) (data []byte, counts map[string]int64) {
	positions, sources, tally := map[*Route]int{}, []source{}, []int64{}
	size := 0
	for _, it := range items {
		position, known := positions[it.route]
		if !known {
			position, positions[it.route] = len(sources), len(sources)
			sources, tally = append(sources, sourceOf(it.route)), append(tally, 0)
		}
		tally[position]++
		size += 3 + len(p.record(it))
	}
	data = slices.Grow(appendSources(nil, sources...), size+spare)
	for _, it := range items {
		data = appendSourced(data, positions[it.route], p.record(it))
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
