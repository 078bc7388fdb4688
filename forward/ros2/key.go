package ros2

import (
	"bytes"
	"errors"
	"strconv"
	"strings"

	"github.com/sluice-bridge/sluice/forward/ros2/msg"
	"github.com/sluice-bridge/sluice/internal/message"
)

// ErrNotROS means that a key is not one on which rmw_zenoh carries data.
var ErrNotROS = errors.New("not an rmw_zenoh data key")

const humbleHash = "TypeHashNotSupported"

// wireType is how keys and tokens end: the type's DDS name, and its hash.
func wireType(t *msg.Type, library msg.Library) string {
	parts := strings.Split(t.Name, "/")
	name := parts[0] + "::" + parts[1] + "::dds_::" + parts[2] + "_/"
	if library.Humble {
		return name + humbleHash
	}
	return name + t.Hash()
}

// Key is the key of a topic's samples, or of a service's calls.
type Key struct {
	Domain, Name, Type string
	wireType           string
}

// ParseKey reads a key of any domain and distribution.
func ParseKey(key string) (Key, bool) {
	chunks := strings.Split(key, "/")
	if len(chunks) < 4 {
		return Key{}, false
	}
	ddsName, hash := chunks[len(chunks)-2], chunks[len(chunks)-1]
	parts := strings.Split(strings.TrimSuffix(ddsName, "_"), "::")
	_, domainErr := strconv.ParseUint(chunks[0], 10, 64)
	if domainErr != nil || len(parts) != 4 || parts[2] != "dds_" || hash != humbleHash && !strings.HasPrefix(hash, "RIHS01_") {
		return Key{}, false
	}
	return Key{chunks[0], "/" + strings.Join(chunks[1:len(chunks)-2], "/"), parts[0] + "/" + parts[1] + "/" + parts[3], ddsName + "/" + hash}, true
}

// IsService reports whether the key is a service's.
func (k Key) IsService() bool { return strings.Contains(k.Type, "/srv/") }

func (k Key) String() string { return k.Domain + k.Name + "/" + k.wireType }

// Kind is what an entity of the graph is, as its token says.
type Kind string

// The kinds.
const (
	PublisherKind  Kind = "MP"
	SubscriberKind Kind = "MS"
	ServerKind     Kind = "SS"
	ClientKind     Kind = "SC"
)

// Entity is a publisher, subscriber, server or client of some node.
type Entity struct {
	Key
	Kind    Kind
	Node    string // with its namespace
	Latched bool
}

// nodePrefix starts the name of each of Sluice's nodes, before its node_id.
const nodePrefix = "sluice_"

// NodeName returns the ROS name of one of Sluice's nodes.
func NodeName(id int) string { return nodePrefix + strconv.Itoa(id) }

// ParseToken reads the liveliness token of an entity that is not Sluice's.
func ParseToken(token string) (Entity, bool) {
	chunks := strings.Split(token, "/")
	if len(chunks) < 13 {
		return Entity{}, false
	}
	unmangle := func(chunk string) string { return strings.ReplaceAll(chunk, "%", "/") }
	key, valid := ParseKey(chunks[1] + unmangle(chunks[9]) + "/" + chunks[10] + "/" + chunks[11])
	node := strings.TrimSuffix(unmangle(chunks[7]), "/") + "/" + chunks[8]
	number, ours := strings.CutPrefix(node, "/"+nodePrefix)
	_, durability, _ := strings.Cut(chunks[12], ":")
	return Entity{key, Kind(chunks[5]), node, strings.HasPrefix(durability, "1:")}, valid && (!ours || strings.Trim(number, "0123456789_") != "")
}

const encodingPrefix = "application/cdr;"

// AppendEncoding appends the Zenoh encoding by which an org's nodes know each other's samples.
// ROS neither sets nor reads one. A gid would not do, since the token that explains it may come much later.
func AppendEncoding(dst []byte, org message.Stamper) []byte {
	return append(append(dst, encodingPrefix...), new(org.Stamp(nil))[:]...)
}

// Own reports whether an encoding is the one of AppendEncoding.
func Own(encoding []byte, org message.Stamper) bool {
	stamp, found := bytes.CutPrefix(encoding, []byte(encodingPrefix))
	return found && org.Made(stamp, nil)
}
