package cdr

import (
	"cmp"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/sluice-bridge/sluice/forward/ros2/msg"
	"github.com/sluice-bridge/sluice/internal/topic"
	"github.com/sluice-bridge/sluice/policy/payload"
)

// Decoder is a compiled mapping from one type to one kind of payload. It is safe for concurrent use.
type Decoder struct {
	form
	pattern string
}

// Outgoing is a ROS message on its way to a topic.
type Outgoing struct {
	Topic   []byte // it matches the mapping's pattern
	CDR     []byte
	Now     time.Time
	Counter Counter
}

// Counter gives the values of `counter`. It is asked at most once for a message.
type Counter interface {
	Next(topic []byte) (uint64, error)
}

// decoding is the state of one call of Decode.
type decoding struct {
	Outgoing
	printer
	pattern  string
	slots    []int  // a stack, whose top is the reader's found
	number   uint64 // the message's `counter`, or 0
	elements int    // that `each` has gone through
	expanded []byte // the last template
}

var decodings = sync.Pool{New: func() any { return new(decoding) }}

// ContentType is that of the payloads, or "".
func (c *Decoder) ContentType() string {
	if c.format == formatJSON {
		return "application/json"
	}
	return ""
}

// Decode appends a message's payload to dst. On an error it returns dst at its old length,
// and a payload.ErrFiltered or an error that names what did not fit.
func (c *Decoder) Decode(dst []byte, in Outgoing) ([]byte, error) {
	d := decodings.Get().(*decoding)
	d.Outgoing, d.pattern, d.slots, d.number, d.elements = in, c.pattern, d.slots[:0], 0, 0
	d.out, d.start, d.style = dst, len(dst), plainJSON
	if c.format != formatJSON {
		d.style = plainText
	}
	err := c.decode(d)
	out := d.out

	// A pooled state must not keep the caller's buffers alive.
	d.Outgoing, d.out, d.body = Outgoing{}, nil, nil
	decodings.Put(d)
	if err != nil {
		return dst, err
	}
	return out, nil
}

func (c *Decoder) decode(d *decoding) error {
	d.pushSlots(&c.form)
	if err := d.read(&c.field, d.CDR, &c.wanted); err != nil {
		return err
	}
	if err := d.test(&c.form); err != nil {
		return err
	}
	switch {
	case c.format == formatCDR:
		d.out = append(d.out, d.CDR...)
	case c.format == formatBytes && d.seek(c.layout.source.place):
		count, _ := d.count(c.layout.source.field)
		d.out = append(d.out, d.body[d.at:d.at+count]...)
	default:
		_, err := d.printLayout(&c.layout)
		return err
	}
	return nil
}

func (d *decoding) pushSlots(f *form) {
	start := len(d.slots)
	d.slots = append(d.slots, make([]int, f.slots+1)...)
	d.found = d.slots[start:]
}

// seek moves the reader to a place, and reports whether the message has it. Only an element of a sequence can be missing.
func (d *decoding) seek(p place) bool {
	d.at = d.found[p.slot] - 1
	return d.at >= 0
}

func (d *decoding) test(f *form) error {
	return f.when.CheckBy(func(position int) payload.Value {
		switch tested := f.tested[position]; {
		case !d.seek(tested):
			return payload.Value{}
		case tested.field.Shape != msg.Single:
			return payload.Value{Kind: payload.Array}
		default:
			return d.value(tested.field)
		}
	})
}

// printLayout reports whether it wrote anything.
func (d *decoding) printLayout(l *layout) (written bool, err error) {
	if l.source != nil {
		written, err = d.printSource(l.source)
		return written, cmp.Or(err, d.checkSize())
	}
	brackets := "{}"
	if l.parts[0].label == nil {
		brackets = "[]"
	}
	d.out = append(d.out, brackets[0])
	for _, part := range l.parts {
		before := len(d.out)
		d.separate()
		d.out = append(d.out, part.label...)
		if written, err := d.printLayout(part); err != nil {
			return false, within(part.key, err)
		} else if !written {
			d.out = d.out[:before]
		}
	}
	d.out = append(d.out, brackets[1])
	return true, nil
}

// nowLayout has milliseconds, since some devices read no more than three digits.
const nowLayout = "2006-01-02T15:04:05.000Z07:00"

func (d *decoding) printSource(s *source) (written bool, err error) {
	switch {
	case s.now:
		d.printTime(d.Now, nowLayout, &s.how)
	case s.counter:
		if d.number == 0 {
			d.number, err = d.Counter.Next(d.Topic)
		}
		d.out = strconv.AppendUint(d.out, d.number, 10)
	case s.template != nil:
		err = d.printTemplate(s)
	case !d.seek(s.place):
		if s.field != nil && !s.optional {
			return false, fmt.Errorf("the message has no value at %q", s.text)
		}
		d.printValue(s.constant)
		return s.constant.Kind != payload.Missing, nil
	case s.each != nil:
		err = d.printEach(s.field, s.each)
	default:
		err = d.printField(s.field, &s.how)
	}
	return true, err
}

func (d *decoding) printTemplate(s *source) error {
	var captures [16][]byte
	d.expanded = s.template.Expand(d.expanded[:0], topic.Captures(captures[:0], d.pattern, d.Topic)...)
	text := payload.Value{Kind: payload.String, Data: d.expanded}
	if s.how.lookup != nil {
		return d.printMapped(text, s.how.lookup)
	}
	d.printValue(text)
	return nil
}

// printEach writes the elements of an array that meet the form's `when`.
func (d *decoding) printEach(array *msg.Field, each *form) error {
	count, _ := d.count(array)
	outer, depth := d.found, len(d.slots)
	d.out = append(d.out, '[')
	for position := range count {
		d.elements++
		if d.elements > MaxElements {
			return errManyElements
		}
		d.pushSlots(each)
		_ = d.element(&each.field, &each.wanted) // the whole message has been checked
		next := d.at
		if d.test(each) == nil {
			d.separate()
			if _, err := d.printLayout(&each.layout); err != nil {
				return within(strconv.Itoa(position), err)
			}
		}
		d.at, d.slots = next, d.slots[:depth]
	}
	d.out, d.found = append(d.out, ']'), outer
	return nil
}
