package traffic

import (
	"bytes"
	"slices"

	"github.com/sluice-bridge/sluice/internal/message"
)

// SampleRecord is one message. Value and Properties may be only the start of what it had.
type SampleRecord struct {
	At            int64 // Unix nanoseconds
	Value         []byte
	Properties    message.Properties
	PropertiesCut bool
	Size          uint32
	Expiry        uint32
	QoS           byte
	Retain        bool
	// Stored marks a value that the broker had retained, and gave to a scan. It may be of any age.
	Stored bool
}

// Outdates reports whether the sample is better news of its topic than one that was seen before it.
// A stored value is, only if it has replaced a retained message.
func (s *SampleRecord) Outdates(earlier *SampleRecord) bool {
	if !s.Stored || earlier.Stored || earlier.At == 0 {
		return true
	}
	known := min(len(s.Value), len(earlier.Value))
	return earlier.Retain && (s.Size != earlier.Size || !bytes.Equal(s.Value[:known], earlier.Value[:known]))
}

// sampleOf borrows the message's bytes.
func sampleOf(m *message.Message, at int64) SampleRecord {
	s := SampleRecord{At: at, Value: m.Payload, Properties: m.Properties, Size: m.Size, Expiry: m.Expiry, QoS: m.QoS, Retain: m.Retain}
	s.shortenTo(MaxWatchedValue)
	return s
}

// shortenTo cuts the value to a limit, and the properties likewise.
func (s *SampleRecord) shortenTo(limit int) {
	s.Value = s.Value[:min(len(s.Value), limit)]
	if most := min(limit, maxProperties); len(s.Properties) > most {
		s.Properties, s.PropertiesCut = s.Properties[:most], true
	}
}

func (s *SampleRecord) bytes() int { return len(s.Value) + len(s.Properties) }

// copyTo returns the sample with its bytes in room, and room with them added.
func (s SampleRecord) copyTo(room []byte) (SampleRecord, []byte) {
	start, middle := len(room), len(room)+len(s.Value)
	room = append(append(slices.Grow(room, s.bytes()), s.Value...), s.Properties...)
	s.Value, s.Properties = room[start:middle], room[middle:]
	return s, room
}

func (s SampleRecord) clone() SampleRecord {
	s, _ = s.copyTo(nil)
	return s
}

// An arena holds the bytes of many samples, which then need no pointers.
type arena []byte

// A span is a piece of an arena.
type span struct{ start, length uint32 }

// A packed sample is a SampleRecord whose value and properties lie in an arena, one after the other.
type packed struct {
	at                            int64
	data                          span
	size, expiry                  uint32
	properties                    uint16 // bytes
	qos                           byte
	retain, stored, propertiesCut bool
}

func (a arena) bytes(s span) []byte { return a[s.start : s.start+s.length] }

func (a *arena) keep(data []byte) span {
	*a = append(*a, data...)
	return span{uint32(len(*a) - len(data)), uint32(len(data))}
}

// pack copies a sample into room, which it moves to the end of the arena if that is too short.
func (a *arena) pack(s *SampleRecord, room *span) packed {
	data := span{room.start, uint32(s.bytes())}
	if data.length > room.length {
		data.start = uint32(len(*a))
		*a, *room = append(append(*a, s.Value...), s.Properties...), data
	} else {
		to := a.bytes(data)
		copy(to[copy(to, s.Value):], s.Properties)
	}
	return packed{s.At, data, s.Size, s.Expiry, uint16(len(s.Properties)), s.QoS, s.Retain, s.Stored, s.PropertiesCut}
}

// unpack borrows the arena's bytes.
func (a arena) unpack(p packed) SampleRecord {
	data := a.bytes(p.data)
	middle := len(data) - int(p.properties)
	return SampleRecord{
		At: p.at, Value: data[:middle], Properties: data[middle:], PropertiesCut: p.propertiesCut,
		Size: p.size, Expiry: p.expiry, QoS: p.qos, Retain: p.retain, Stored: p.stored,
	}
}

// A sampleLog is messages in the order of their arrival.
type sampleLog struct {
	samples []loggedSample
	arena   arena
}

type loggedSample struct {
	packed
	key topicKey
}

func (l *sampleLog) add(key topicKey, s *SampleRecord) {
	l.samples = append(l.samples, loggedSample{l.arena.pack(s, &span{start: uint32(len(l.arena))}), key})
}

// shorten drops all that a history would, once that is most of the log.
func (l *sampleLog) shorten() {
	if len(l.samples) < 2*MaxHistory && len(l.arena) < 2*maxHistoryBytes {
		return
	}
	first := firstOfHistory(len(l.samples), func(i int) int { return int(l.samples[i].data.length) })
	start := l.samples[first].data.start
	l.samples, l.arena = slices.Delete(l.samples, 0, first), slices.Delete(l.arena, 0, int(start))
	for i := range l.samples {
		l.samples[i].data.start -= start
	}
}

func (l *sampleLog) emptied() sampleLog { return sampleLog{l.samples[:0], l.arena[:0]} }
