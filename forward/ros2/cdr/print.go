package cdr

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/go-faster/jx"

	"github.com/sluice-bridge/sluice/forward/ros2/msg"
	"github.com/sluice-bridge/sluice/policy/payload"
)

// Decode returns a CDR message as JSON that loses nothing: NaN and infinities are strings, and a time keeps its two fields.
func Decode(t *msg.Type, data []byte) ([]byte, error) {
	p, message := printer{style: exact}, whole(t)
	if err := p.read(&message, data, nil); err != nil {
		return nil, err
	}
	p.at = 0
	if err := p.printField(&message, &asIs); err != nil {
		return nil, err
	}
	return p.out, nil
}

// style is how values are written.
type style uint8

const (
	plainJSON style = iota // as devices expect it: NaN and infinities are null, and a time is one value
	plainText              // likewise, but for one value with no quotes
	exact
)

// printer writes the values of a message that its reader has checked, so its reads cannot fail.
type printer struct {
	reader
	style  style
	out    []byte
	start  int      // how much out held before
	digits [40]byte // of the last value
}

// printField writes the field at the reader's offset. A conversion applies to each element of an array.
func (p *printer) printField(field *msg.Field, how *conversion) error {
	if field.Shape == msg.Single {
		return p.printElement(field, how)
	}
	count, _ := p.count(field)
	p.out = append(p.out, '[')
	for i := range count {
		p.separate()
		if err := p.printElement(field, how); err != nil {
			return within(strconv.Itoa(i), err)
		}
		if err := p.checkSize(); err != nil {
			return err
		}
	}
	p.out = append(p.out, ']')
	return nil
}

func (p *printer) checkSize() error {
	if len(p.out)-p.start > MaxMessageBytes {
		return errTooLarge
	}
	return nil
}

// separate writes a comma, unless an object or an array has only begun.
func (p *printer) separate() {
	if last := p.out[len(p.out)-1]; last != '{' && last != '[' {
		p.out = append(p.out, ',')
	}
}

func (p *printer) printElement(field *msg.Field, how *conversion) error {
	switch {
	case how.lookup != nil:
		return p.printMapped(p.value(field), how.lookup)
	case how.yaw:
		return p.printYaw(how.scale)
	case field.Kind == msg.Message:
		return p.printMessage(field, how)
	case how.scale != 0:
		number, ok := p.value(field).Float(64) // by way of its digits, so that a float32's 0.1 is 0.1
		if !ok {
			number = math.NaN()
		}
		p.printScaled(number, how.scale)
	case field.Kind.Float():
		p.printFloat(p.float(field.Kind), 8*field.Kind.Size())
	default:
		p.printValue(p.value(field))
	}
	return nil
}

func (p *printer) printMessage(field *msg.Field, how *conversion) error {
	if start := p.at; p.style != exact && (field.TypeName == timeType || field.TypeName == durationType) {
		if p.printClock(field.TypeName, how) {
			return nil
		}
		if p.style == plainText || how.scale != 0 || how.zone != nil {
			return errors.New("its nanosec is a second or more, or it is a time before 1970")
		}
		p.at = start
	}
	if len(field.Type.Fields) == 0 {
		p.at++
	}
	p.out = append(p.out, '{')
	for i := range field.Type.Fields {
		inner := &field.Type.Fields[i]
		p.separate()
		p.out = append(append(append(p.out, '"'), inner.Name...), '"', ':')
		if err := p.printField(inner, &asIs); err != nil {
			return within(inner.Name, err)
		}
	}
	p.out = append(p.out, '}')
	return nil
}

// value reads one element as `when` and `map` see it. It lasts until the next.
func (p *printer) value(field *msg.Field) payload.Value {
	switch field.Kind {
	case msg.Message:
		return payload.Value{Kind: payload.Object}
	case msg.String:
		content, _ := p.string()
		return payload.Value{Kind: payload.String, Data: content}
	case msg.Float32, msg.Float64:
		number := p.float(field.Kind)
		digits := bytes.Trim(msg.AppendFloat(p.digits[:0], number, 8*field.Kind.Size()), `"`)
		if math.IsNaN(number) {
			return payload.Value{Kind: payload.Null, Data: append(digits[:0], "null"...)}
		}
		return payload.Value{Kind: payload.Number, Data: digits}
	}
	bits, _ := p.bits(field.Kind.Size())
	switch unused := 64 - 8*field.Kind.Size(); {
	case field.Kind == msg.Bool:
		return payload.Value{Kind: payload.Bool, Data: strconv.AppendBool(p.digits[:0], bits == 1)}
	case field.Kind.Signed():
		return payload.Value{Kind: payload.Number, Data: strconv.AppendInt(p.digits[:0], int64(bits<<unused)>>unused, 10)}
	}
	return payload.Value{Kind: payload.Number, Data: strconv.AppendUint(p.digits[:0], bits, 10)}
}

func (p *printer) float(kind msg.Kind) float64 {
	bits, _ := p.bits(kind.Size())
	if kind == msg.Float32 {
		return float64(math.Float32frombits(uint32(bits)))
	}
	return math.Float64frombits(bits)
}

func (p *printer) printValue(v payload.Value) {
	if v.Kind != payload.String || p.style == plainText {
		p.out = append(p.out, v.Data...)
		return
	}
	quoted := jx.Writer{Buf: p.out}
	quoted.ByteStr(v.Data)
	p.out = quoted.Buf
}

func (p *printer) printMapped(v payload.Value, by *lookup) error {
	result, err := by.translate(v)
	p.printValue(result)
	return err
}

func (p *printer) printFloat(number float64, bits int) {
	switch finite := number-number == 0; {
	case finite || p.style == exact:
		p.out = msg.AppendFloat(p.out, number, bits)
	case p.style == plainText: // C would read null as 0
		p.out = append(p.out, bytes.Trim(msg.AppendFloat(p.digits[:0], number, bits), `"`)...)
	default:
		p.out = append(p.out, "null"...)
	}
}

// printScaled leaves out the error of the product, so that 0.57 times 100 is 57, which a device can read as an integer.
func (p *printer) printScaled(number float64, factor scale) {
	number = factor.apply(number)
	if factor != 0 && math.Abs(number) < 1e15 {
		number, _ = strconv.ParseFloat(payload.Value{Data: strconv.AppendFloat(p.digits[:0], number, 'e', 14, 64)}.Word(), 64)
	}
	p.printFloat(number, 64)
}

// printYaw writes a quaternion's turn about the z axis. The formula holds for any length but zero.
func (p *printer) printYaw(factor scale) error {
	x, y, z, w := p.float(msg.Float64), p.float(msg.Float64), p.float(msg.Float64), p.float(msg.Float64)
	if x*x+y*y+z*z+w*w == 0 {
		return errors.New("the quaternion is all zeros, which is no rotation; w is 1 for a heading of zero")
	}
	p.printScaled(math.Atan2(2*(w*z+x*y), w*w+x*x-y*y-z*z), cmp.Or(factor, 1))
	return nil
}

// printClock writes a Time or a Duration as one value, and reports whether it is one that can be read back from that.
func (p *printer) printClock(typeName string, how *conversion) bool {
	bits, _ := p.bits(4)
	nanos, _ := p.bits(4)
	total := int64(int32(bits))*1e9 + int64(nanos)
	switch {
	case nanos >= 1e9 || total < 0 && typeName == timeType:
		return false
	case typeName == timeType:
		p.printTime(time.Unix(0, total), time.RFC3339Nano, how)
	case how.scale != 0:
		p.printScaled(float64(total)/1e9, how.scale)
	default:
		if total < 0 {
			p.out, total = append(p.out, '-'), -total
		}
		seconds := fmt.Appendf(p.digits[:0], "%d.%09d", total/1e9, total%1e9)
		p.out = append(p.out, bytes.TrimSuffix(bytes.TrimRight(seconds, "0"), []byte("."))...)
	}
	return true
}

// printTime writes RFC 3339 or, with a scale, the whole units since 1970.
func (p *printer) printTime(moment time.Time, layout string, how *conversion) {
	switch unit, whole := nearestWhole(1e9 / float64(how.scale)); {
	case how.scale == 0:
		p.printValue(payload.Value{Kind: payload.String, Data: moment.In(cmp.Or(how.zone, time.UTC)).AppendFormat(p.digits[:0], layout)})
	case whole && unit >= 1 && unit < 1e18: // a float64 cannot hold today's nanoseconds
		p.out = strconv.AppendInt(p.out, moment.UnixNano()/int64(unit), 10)
	default:
		p.printFloat(math.Floor(how.scale.apply(float64(moment.UnixNano())/1e9)), 64)
	}
}
