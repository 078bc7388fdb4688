// Package ros2 turns MQTT payloads into the samples and tokens of a ROS 2 node under rmw_zenoh.
package ros2

import (
	"encoding/json"
	"errors"
	"time"
)

var (
	ErrFiltered      = errors.New("filtered")
	ErrNotROS        = errors.New("not ROS")
	ErrNameCollision = errors.New("collision")
	ErrInvalidName   = errors.New("invalid name")
	ErrTooManyTopics = errors.New("too many")
)

type (
	Options struct {
		DomainID int
		Distro   string
		MsgPaths []string
	}
	Source struct {
		Pattern           string
		Reliable, Latched bool
	}
	Decoded struct {
		Topic, Type string
		Message     json.RawMessage
	}
	Catalog   struct{}
	Output    struct{}
	Graph     struct{}
	Publisher struct{}
)

func NewCatalog(Options) (*Catalog, error) { return &Catalog{}, nil }
func (*Catalog) Types() []string           { return nil }
func (*Catalog) Compile(spec json.RawMessage, source Source) ([]*Output, error) {
	return nil, errors.ErrUnsupported
}
func (*Catalog) Decode(key string, payload []byte) (Decoded, error) { return Decoded{}, ErrNotROS }
func (*Output) Type() string                                        { return "" }
func (*Output) Encode(dst, payload []byte, arrived time.Time) ([]byte, error) {
	return dst, errors.ErrUnsupported
}
func (*Output) Target(topic, rewritten []byte) (name, key string, err error) {
	return "", "", errors.ErrUnsupported
}
func NewGraph(catalog *Catalog, node string) *Graph { return &Graph{} }
func (*Graph) Publisher(output *Output, topic, rewritten []byte) (*Publisher, error) {
	return nil, errors.ErrUnsupported
}
func (*Graph) Keep(outputs []*Output)                                   {}
func (*Graph) Tokens() []string                                         { return nil }
func (*Graph) Changed() <-chan struct{}                                 { return nil }
func (*Publisher) Key() string                                          { return "" }
func (*Publisher) AppendAttachment(dst []byte, source time.Time) []byte { return dst }
