package message

import (
	"encoding/binary"
	"errors"
	"slices"
)

// Properties is the MQTT 5 properties of a PUBLISH, as they are on the wire.
type Properties []byte

// The properties that a PUBLISH may have.
const (
	PayloadFormat   = 0x01
	ExpiryInterval  = 0x02
	ContentType     = 0x03
	ResponseTopic   = 0x08
	CorrelationData = 0x09
	SubscriptionID  = 0x0B
	TopicAlias      = 0x23
	UserProperty    = 0x26
)

// Property is one of Properties. Only a user property has a Name.
type Property struct {
	Kind        byte
	Number      uint32
	Name, Value []byte
}

// ErrProperties is returned for properties that do not follow the standard.
var ErrProperties = errors.New("malformed properties")

// Next reads the first of the properties, which must not be empty, and returns the rest.
func (p Properties) Next(into *Property) (Properties, error) {
	into.Kind, p = p[0], p[1:]
	ok := false
	switch into.Kind {
	case SubscriptionID:
		value, size := binary.Uvarint(p)
		ok = size > 0 && size <= 4
		if ok {
			into.Number, p = uint32(value), p[size:]
		}
	case PayloadFormat:
		ok = len(p) >= 1
		if ok {
			into.Number, p = uint32(p[0]), p[1:]
		}
	case TopicAlias:
		ok = len(p) >= 2
		if ok {
			into.Number, p = uint32(binary.BigEndian.Uint16(p)), p[2:]
		}
	case ExpiryInterval:
		ok = len(p) >= 4
		if ok {
			into.Number, p = binary.BigEndian.Uint32(p), p[4:]
		}
	case UserProperty:
		into.Name, p, ok = CutString(p)
		if ok {
			into.Value, p, ok = CutString(p)
		}
	case ContentType, ResponseTopic, CorrelationData:
		into.Value, p, ok = CutString(p)
	}
	if !ok {
		return nil, ErrProperties
	}
	return p, nil
}

// All yields each property in order.
func (p Properties) All(yield func(Property) bool) {
	var property Property
	for len(p) > 0 {
		var err error
		p, err = p.Next(&property)
		if err != nil || !yield(property) {
			return
		}
	}
}

// User returns the value of the last user property with a name. A broker that
// stamps messages appends, so one that a client forged comes earlier.
func (p Properties) User(name string) (value []byte) {
	for property := range p.All {
		if property.Kind == UserProperty && string(property.Name) == name {
			value = property.Value
		}
	}
	return value
}

// CutString splits off an MQTT string: two bytes of length, then that many bytes.
func CutString(data []byte) (s, rest []byte, ok bool) {
	if len(data) < 2 {
		return nil, nil, false
	}
	end := 2 + int(binary.BigEndian.Uint16(data))
	if end > len(data) {
		return nil, nil, false
	}
	return data[2:end], data[end:], true
}

// AppendString appends an MQTT string, which must have at most 65,535 bytes.
func AppendString[Text string | []byte](dst []byte, s Text) []byte {
	return append(binary.BigEndian.AppendUint16(dst, uint16(len(s))), s...)
}

// With appends a property whose value is a string.
func (p Properties) With(kind byte, value []byte) Properties {
	return AppendString(append(p, kind), value)
}

// WithUser appends a user property.
func (p Properties) WithUser(name, value []byte) Properties {
	return AppendString(p.With(UserProperty, name), value)
}

// Value returns that of the property of a kind, or nil.
func (p Properties) Value(kind byte) []byte {
	for property := range p.All {
		if property.Kind == kind {
			return property.Value
		}
	}
	return nil
}

// Without returns a copy with only the properties that describe a message, less those of some kinds.
func (p Properties) Without(kinds ...byte) (kept Properties) {
	for property := range p.All {
		switch {
		case slices.Contains(kinds, property.Kind):
		case property.Kind == UserProperty:
			kept = kept.WithUser(property.Name, property.Value)
		case property.Kind == ContentType || property.Kind == ResponseTopic || property.Kind == CorrelationData:
			kept = kept.With(property.Kind, property.Value)
		}
	}
	return kept
}
