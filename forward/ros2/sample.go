package ros2

import (
	"crypto/rand"
	"fmt"
	"strings"
	"time"

	"github.com/sluice-bridge/sluice/forward/ros2/cdr"
)

// Sample is a ROS message, or a service's request, as rmw_zenoh sends it.
type Sample struct {
	Key                 string
	Payload, Attachment []byte
}

// Sample encodes a message whose JSON has the type's field names, as the first of a publisher that is not Sluice's.
// No JSON at all gives the type's defaults.
func (c *Catalog) Sample(name, typeName string, message []byte) (Sample, error) {
	name = "/" + strings.TrimPrefix(name, "/")
	if cleaned, err := cleanName(name[1:]); err != nil {
		return Sample{}, err
	} else if cleaned != name {
		return Sample{}, fmt.Errorf("%q is %w; did you mean %s?", name, ErrInvalidName, cleaned)
	}
	named, sent, _, err := resolve(c.library, strings.TrimSpace(typeName))
	if err != nil {
		return Sample{}, err
	}
	if len(message) == 0 {
		message = []byte("{}")
	}
	now := time.Now()
	payload, err := cdr.Literal(sent, message, now)
	if err != nil {
		return Sample{}, err
	}
	first := Attachment{Sequence: 1, Time: now.UnixNano()}
	rand.Read(first.GID[:])
	return Sample{c.domain + name + "/" + wireType(named, c.library), payload, first.Append(nil)}, nil
}
