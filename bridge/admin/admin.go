// Package admin lists and disconnects a broker's clients, by whatever means that broker offers.
package admin

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/sluice-bridge/sluice/internal/config"
)

// MaxClients is the most clients that are listed for one broker.
const MaxClients = 100_000

// Count is a number that a broker may not tell. In JSON, Unknown is null.
type Count int

// Unknown is a Count that was not told.
const Unknown Count = -1

// MarshalJSON implements json.Marshaler.
func (c Count) MarshalJSON() ([]byte, error) {
	if c == Unknown {
		return []byte("null"), nil
	}
	return strconv.AppendInt(nil, int64(c), 10), nil
}

// Client is one connection to a broker. What the broker does not tell is empty or Unknown.
type Client struct {
	ID            string    `json:"id"`
	Username      string    `json:"username,omitempty"`
	Address       string    `json:"address,omitempty"`
	Protocol      string    `json:"protocol,omitempty"`
	ConnectedAt   time.Time `json:"connected_at,omitzero"`
	Subscriptions Count     `json:"subscriptions"`
	InFlight      Count     `json:"in_flight"`
	// Unconfirmed marks a client that was connected before a gap in what Sluice saw, and may have left since.
	Unconfirmed bool `json:"unconfirmed,omitempty"`
}

// List is the clients that are known, in no order.
type List struct {
	Clients []Client
	Total   Count  // how many are connected, known or not
	Note    string // why the list may be partial
}

// Adapter speaks to one broker. It is safe for concurrent use.
type Adapter interface {
	// Run keeps what List needs up to date, until the context ends.
	Run(context.Context)
	List(context.Context) (List, error)
	// Kick ends a client's connection and session. It leaves the session of a client that is
	// not connected alone: where the broker cannot tell, it gives ErrUnconfirmed unless it is forced.
	Kick(ctx context.Context, id string, force bool) error
}

// Errors of a Kick.
var (
	ErrGone        = errors.New("it is no longer connected")
	ErrUnconfirmed = errors.New("the broker's log has not shown that it is connected, and if it is offline, its session and queued messages would be destroyed")
)

var errNoAdapter = errors.New(`MQTT has no way to list clients: set admin.kind on this bridge to "mosquitto-log", "emqx" or "rmqtt"`)

// New returns the adapter that a bridge's settings name. What it must remember goes in the state folder, unless that is "".
func New(settings config.Bridge, stateDir string) Adapter {
	switch settings.Admin.Kind {
	case "emqx":
		return newEMQX(settings.Admin)
	case "rmqtt":
		return newRMQTT(settings.Admin)
	case "mosquitto-log":
		return newMosquitto(settings, stateDir)
	}
	return none{}
}

// CheckKick says why a bridge's clients cannot be kicked, if they cannot.
func CheckKick(settings config.Admin) error {
	switch {
	case settings.Kind == "emqx", settings.Kind == "rmqtt":
		return nil
	case settings.Kind != "mosquitto-log":
		return errNoAdapter
	case settings.Kick != "takeover":
		return errors.New(`on Mosquitto a client can be disconnected only by taking over its session: set admin.kick = "takeover" to allow that`)
	}
	return nil
}

type none struct{}

func (none) Run(context.Context)                      {}
func (none) List(context.Context) (List, error)       { return List{}, errNoAdapter }
func (none) Kick(context.Context, string, bool) error { return errNoAdapter }

// protocolName names an MQTT protocol level.
func protocolName(level int) string {
	return map[int]string{3: "3.1", 4: "3.1.1", 5: "5"}[level]
}
