// Package msg reads ROS 2 message definitions and computes their type hashes.
package msg

import (
	"fmt"
	"slices"
	"strings"
)

// Kind is what one element of a field holds.
type Kind uint8

// The kinds. Those from Byte to Int64 are the integers.
const (
	Message Kind = iota
	Bool
	Byte
	Char
	Uint8
	Uint16
	Uint32
	Uint64
	Int8
	Int16
	Int32
	Int64
	Float32
	Float64
	String
	WString
)

var kinds = [...]struct {
	name   string
	size   int
	typeID int // in type_description_interfaces/FieldType; a .msg char is a uint8 there
}{
	Message: {"message", 0, 1}, Bool: {"bool", 1, 15}, Byte: {"byte", 1, 16}, Char: {"char", 1, 3},
	Uint8: {"uint8", 1, 3}, Uint16: {"uint16", 2, 5}, Uint32: {"uint32", 4, 7}, Uint64: {"uint64", 8, 9},
	Int8: {"int8", 1, 2}, Int16: {"int16", 2, 4}, Int32: {"int32", 4, 6}, Int64: {"int64", 8, 8},
	Float32: {"float32", 4, 10}, Float64: {"float64", 8, 11}, String: {"string", 0, 17}, WString: {"wstring", 0, 18},
}

func (k Kind) String() string { return kinds[k].name }

// Size is the width in bytes of a bool or a number, and 0 for other kinds.
func (k Kind) Size() int { return kinds[k].size }

// Integer reports whether k holds whole numbers.
func (k Kind) Integer() bool { return k >= Byte && k <= Int64 }

// Signed reports whether k is an integer with a sign.
func (k Kind) Signed() bool { return k >= Int8 && k <= Int64 }

// Float reports whether k is float32 or float64.
func (k Kind) Float() bool { return k == Float32 || k == Float64 }

// Shape says how many elements a field has.
type Shape uint8

// The shapes, in the order in which the type hash numbers them.
const (
	Single    Shape = iota
	Fixed           // T[N]
	Bounded         // T[<=N]
	Unbounded       // T[]
)

// Field is one line of a definition.
type Field struct {
	Name        string
	Kind        Kind
	Shape       Shape
	Length      int    // N of a Fixed or Bounded field
	StringBound int    // N of string<=N, or 0
	TypeName    string // of a Message, as pkg/msg/Name
	Type        *Type  // of a Message, once a Library has resolved it
	Default     []byte // as JSON, with NaN and infinities as strings; nil if there is none
	Stamp       bool   // this is the stamp of std_msgs/Header
	Reading     bool   // this is a sensor's measurement, which ROS marks with NaN where there is none
}

// Octets reports whether the field is an array of raw bytes.
func (f *Field) Octets() bool {
	return f.Shape != Single && (f.Kind == Byte || f.Kind == Char || f.Kind == Uint8)
}

// Spelling is the field's type as a .msg file writes it.
func (f *Field) Spelling() string {
	spelling := f.Kind.String()
	if f.Kind == Message {
		spelling = strings.Replace(f.TypeName, "/msg/", "/", 1)
	}
	if f.StringBound > 0 {
		spelling += fmt.Sprintf("<=%d", f.StringBound)
	}
	switch f.Shape {
	case Fixed:
		spelling += fmt.Sprintf("[%d]", f.Length)
	case Bounded:
		spelling += fmt.Sprintf("[<=%d]", f.Length)
	case Unbounded:
		spelling += "[]"
	}
	return spelling
}

// Type is a message type. It never changes once a Library has returned it.
type Type struct {
	Name   string // pkg/msg/Name
	Fields []Field
}

// Index returns the position of the named field, or -1.
func (t *Type) Index(name string) int {
	for i := range t.Fields {
		if t.Fields[i].Name == name {
			return i
		}
	}
	return -1
}

// FieldNames lists the fields in declaration order.
func (t *Type) FieldNames() []string {
	names := make([]string, len(t.Fields))
	for i := range t.Fields {
		names[i] = t.Fields[i].Name
	}
	return names
}

// Referenced lists every type that t holds, directly or not, once each and sorted by name.
func (t *Type) Referenced() []*Type {
	var found []*Type
	var visit func(*Type)
	visit = func(outer *Type) {
		for i := range outer.Fields {
			if inner := outer.Fields[i].Type; inner != nil && !slices.Contains(found, inner) {
				found = append(found, inner)
				visit(inner)
			}
		}
	}
	visit(t)
	slices.SortFunc(found, func(a, b *Type) int { return strings.Compare(a.Name, b.Name) })
	return found
}

// readings lists the fields that are a Reading, by type. Zero there is an empty battery, or a place at sea.
var readings = map[string][]string{
	"sensor_msgs/msg/BatteryState":     {"voltage", "temperature", "current", "charge", "capacity", "design_capacity", "percentage"},
	"sensor_msgs/msg/FluidPressure":    {"fluid_pressure"},
	"sensor_msgs/msg/Illuminance":      {"illuminance"},
	"sensor_msgs/msg/NavSatFix":        {"latitude", "longitude", "altitude"},
	"sensor_msgs/msg/Range":            {"range"},
	"sensor_msgs/msg/RelativeHumidity": {"relative_humidity"},
	"sensor_msgs/msg/Temperature":      {"temperature"},
}
