package delivery

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/sluice-bridge/sluice/delivery/spool"
	"github.com/sluice-bridge/sluice/internal/message"
)

// A batch is stored as a varint length and a JSON list of sources; then, for each message, its
// source's position in that list as a varint, and its record. This is a stored format.

// A source is where a stored message came from.
type source struct {
	Bridge  string `json:"bridge"`
	Pool    int    `json:"pool"`
	Account string `json:"account"` // the id of its counters
}

// spare is room for the checksum that the spool appends.
const spare = 8

func appendSources(dst []byte, rows ...*Row) []byte {
	sources := make([]source, len(rows))
	for i, row := range rows {
		sources[i] = source{row.origin.Bridge, row.origin.Pool, row.Counters.ID}
	}
	list, _ := json.Marshal(sources)
	return append(binary.AppendUvarint(dst, uint64(len(list))), list...)
}

func appendSourced(dst []byte, position int, record message.Record) []byte {
	return append(binary.AppendUvarint(dst, uint64(position)), record...)
}

// encodeBatch returns some entries of a batch as the spool stores them. With none, the record has no data.
func encodeBatch(b *batch, entries []entry) spool.Record {
	record := spool.Record{Key: b.number, Counts: map[string]int64{}}
	if len(entries) == 0 {
		return record
	}
	var rows []*Row
	var counts []int64
	known, positions, size := map[*Row]int{}, make([]int32, len(entries)), spare
	for i, e := range entries {
		if i > 0 && e.row == entries[i-1].row {
			positions[i] = positions[i-1]
		} else if position, found := known[e.row]; found {
			positions[i] = int32(position)
		} else {
			positions[i], known[e.row] = int32(len(rows)), len(rows)
			rows, counts = append(rows, e.row), append(counts, 0)
		}
		counts[positions[i]]++
		size += binary.MaxVarintLen16 + len(b.record(e))
	}
	record.Data = slices.Grow(appendSources(nil, rows...), size)
	for i, e := range entries {
		record.Data = appendSourced(record.Data, int(positions[i]), b.record(e))
	}
	for i, row := range rows {
		record.Counts[row.Counters.ID] += counts[i]
	}
	return record
}

var errUnreadable = errors.New("a spooled record cannot be read: stop Sluice and move the spool aside to go on without it")

// decodeBatch undoes encodeBatch. The rows of its entries have only an origin and counters.
func (q *Queue) decodeBatch(data []byte, now time.Time) (*batch, error) {
	length, width := binary.Uvarint(data)
	var sources []source
	if width <= 0 || length > uint64(len(data)-width) || json.Unmarshal(data[width:][:length], &sources) != nil {
		return nil, errUnreadable
	}
	rows := make([]Row, len(sources))
	for i, s := range sources {
		rows[i] = Row{origin: message.Origin{Bridge: s.Bridge, Pool: s.Pool, Direction: q.direction}, Counters: q.book.Find(s.Account)}
	}
	b := newBatch(len(data), now)
	b.data = append(b.data, data...)
	for at := width + int(length); at < len(data); {
		position, width := binary.Uvarint(data[at:])
		if width <= 0 || position >= uint64(len(rows)) || !message.Record(data[at+width:]).Whole() {
			return nil, errUnreadable
		}
		b.entries = append(b.entries, entry{row: &rows[position], start: uint32(at + width)})
		at += width + message.Record(data[at+width:]).Size()
	}
	return b, nil
}
