package message

// Direction is which way a message flows.
type Direction uint8

// The directions.
const (
	In  Direction = iota // from a broker to the mesh
	Out                  // from the mesh to a broker
)

func (d Direction) String() string { return [...]string{In: "in", Out: "out"}[d] }

// ArrivalOf is when one of the messages came, in Unix nanoseconds. No two have the same, so that their times give their order.
func (b *Batch) ArrivalOf(position int) int64 { return b.Arrived.UnixNano() + int64(position) }

// Intended reports whether the fate is a drop that a policy asks for, and so no sign of a fault.
func (f Fate) Intended() bool { return f == Denied || f == Rate || f == Filtered }

// Failed reports whether the fate is a drop that no policy asks for.
func (f Fate) Failed() bool { return f >= NoPolicy && !f.Intended() }
