package ros2

import (
	"encoding/binary"
	"sync/atomic"
	"time"

	"github.com/zeebo/xxh3"
)

// endpoint is what outputs must have in common to share a publisher.
type endpoint struct {
	key               string
	reliable, latched bool
}

// qos writes reliability, durability, history and depth as rmw_zenoh does, which leaves out its defaults: reliable,
// volatile and keep last. ROS hashes that form into the gid of its graph, whatever form the token had.
func (e endpoint) qos() string {
	reliability, durability := "2", "::,10"
	if e.reliable {
		reliability = ""
	}
	if e.latched {
		durability = ":1:,1"
	}
	return reliability + durability + ":,:,:,,"
}

// Publisher is one typed topic of a node. It is safe for concurrent use.
type Publisher struct {
	endpoint
	id       int
	token    string
	gid      GID
	sequence atomic.Uint64
}

// Key returns the data key.
func (p *Publisher) Key() string { return p.key }

// NextSequence takes the next sequence number. Subscribers report a gap as a
// lost message, so call it only for a sample that will be sent to all of them.
func (p *Publisher) NextSequence() uint64 { return p.sequence.Add(1) }

// Sequence returns the last number that was taken.
func (p *Publisher) Sequence() uint64 { return p.sequence.Load() }

// AppendAttachment appends rmw_zenoh's 33 bytes.
func (p *Publisher) AppendAttachment(dst []byte, sequence uint64, source time.Time) []byte {
	return Attachment{sequence, source.UnixNano(), p.gid}.Append(dst)
}

// gidOf returns the gid that the ROS graph gives a token's entity.
func gidOf(token string) (gid GID) {
	hash := xxh3.HashString128(token)
	binary.LittleEndian.PutUint64(gid[:], hash.Lo)
	binary.LittleEndian.PutUint64(gid[8:], hash.Hi)
	return gid
}
