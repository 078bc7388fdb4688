// Package ros2 turns MQTT payloads into the samples and tokens of a ROS 2 node under rmw_zenoh, and its samples and requests into payloads.
package ros2

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/sluice-bridge/sluice/forward/ros2/cdr"
	"github.com/sluice-bridge/sluice/forward/ros2/msg"
	"github.com/sluice-bridge/sluice/internal/text"
)

var distros = []string{"humble", "jazzy", "kilted", "lyrical", "rolling"}

// Options is the [ros2] section of the configuration.
type Options struct {
	DomainID int
	Distro   string // "" is jazzy
	MsgPaths []string
}

// Catalog knows the message types. It is safe for concurrent use.
type Catalog struct {
	domain  string
	library msg.Library
	decoded sync.Map // "type/hash" of a key to its *msg.Type; only matches, so no larger than the library
}

// NewCatalog checks the options. It reads no definition until a row or a sample needs it.
func NewCatalog(options Options) (*Catalog, error) {
	distro := cmp.Or(strings.ToLower(strings.TrimSpace(options.Distro)), "jazzy")
	if !slices.Contains(distros, distro) {
		return nil, fmt.Errorf("unknown distro %q; %s", options.Distro, text.Suggest(distro, distros))
	}
	if options.DomainID < 0 {
		return nil, fmt.Errorf("domain_id %d is negative; use the ROS_DOMAIN_ID of your nodes", options.DomainID)
	}
	c := &Catalog{domain: strconv.Itoa(options.DomainID), library: msg.Library{Humble: distro == "humble"}}
	for _, path := range options.MsgPaths {
		folder, err := filepath.Abs(path)
		if err != nil {
			return nil, fmt.Errorf("msg_paths: %w", err)
		}
		if info, err := os.Stat(folder); err != nil {
			return nil, fmt.Errorf("msg_paths: %w", err)
		} else if !info.IsDir() {
			return nil, fmt.Errorf("msg_paths: %s is a file; name the folder that holds PACKAGE/msg/NAME.msg", folder)
		}
		c.library.Paths = append(c.library.Paths, folder)
	}
	return c, nil
}

// Types lists the built-in and custom types, sorted.
func (c *Catalog) Types() []string { return c.library.Names() }

// Decoded is a ROS sample in readable form.
type Decoded struct {
	Topic, Type string
	Message     json.RawMessage // fields in declaration order; NaN and infinities as strings
}

// Decode reads a sample, or a service's response, of any domain and distribution. If only the message cannot be read,
// Topic and Type are set beside the error.
func (c *Catalog) Decode(key string, payload []byte) (Decoded, error) {
	parsed, valid := ParseKey(key)
	if !valid {
		return Decoded{}, ErrNotROS
	}
	decoded := Decoded{Topic: parsed.Name, Type: parsed.Type}
	t, err := c.typeOnWire(parsed)
	if err != nil {
		return decoded, err
	}
	decoded.Message, err = cdr.Decode(t, payload)
	return decoded, err
}

func (c *Catalog) typeOnWire(key Key) (*msg.Type, error) {
	if known, ok := c.decoded.Load(key.wireType); ok {
		return known.(*msg.Type), nil
	}
	library := c.library
	library.Humble = strings.HasSuffix(key.wireType, humbleHash)
	named, sent, response, err := resolve(library, key.Type)
	if err != nil {
		return nil, err
	}
	if wireType(named, library) != key.wireType {
		return nil, fmt.Errorf("the sender's %s has another hash than the one known here; put its .msg file under [ros2] msg_paths", key.Type)
	}
	t := cmp.Or(response, sent)
	c.decoded.Store(key.wireType, t)
	return t, nil
}

// resolve returns a type, the message that is sent for it and, if it is a service, the one that comes back.
func resolve(library msg.Library, name string) (named, sent, response *msg.Type, err error) {
	if !library.IsService(name) {
		named, err = library.Resolve(name)
		return named, named, nil, err
	}
	service, err := library.ResolveService(name)
	if err != nil {
		return nil, nil, nil, err
	}
	return service.Type, service.Request, service.Response, nil
}
