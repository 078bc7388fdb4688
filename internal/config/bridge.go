package config

import (
	"fmt"
	"strconv"
	"time"

	"github.com/sluice-bridge/sluice/internal/text"
)

// Bridges is the brokers, of which a loaded configuration has at least one.
type Bridges []Bridge

// Names lists the bridges' names in order.
func (all Bridges) Names() []string {
	names := make([]string, len(all))
	for i, b := range all {
		names[i] = b.Name
	}
	return names
}

// Find returns the bridge with a name, or the first if the name is empty.
func (all Bridges) Find(name string) (Bridge, error) {
	for _, b := range all {
		if name == "" || b.Name == name {
			return b, nil
		}
	}
	return Bridge{}, fmt.Errorf("there is no bridge named %q: %s", name, text.Suggest(name, all.Names()))
}

// Bridge is one broker. Its keys include all of those of rmqtt's MQTT ingress bridge.
type Bridge struct {
	Enable            bool     `toml:"enable"`
	Name              string   `toml:"name"`
	Server            Server   `toml:"server"`
	ClientIDPrefix    string   `toml:"client_id_prefix"`
	Username          Secret   `toml:"username"`
	Password          Secret   `toml:"password"`
	RootCert          string   `toml:"root_cert" path:""`
	ClientCert        string   `toml:"client_cert" path:""`
	ClientKey         string   `toml:"client_key" path:""`
	ALPN              []string `toml:"alpn"`
	SingleConnection  bool     `toml:"single_connection"`
	ClientID          string   `toml:"client_id"`
	PoolSize          int      `toml:"concurrent_client_limit"`
	Shared            Sharing  `toml:"shared"`
	Group             string   `toml:"group"`
	ConnectTimeout    Duration `toml:"connect_timeout"`
	Keepalive         Duration `toml:"keepalive"`
	ReconnectInterval Duration `toml:"reconnect_interval"`
	ExpiryInterval    Duration `toml:"expiry_interval"`
	Version           Word     `toml:"mqtt_ver"`
	V4                V4       `toml:"v4"`
	V5                V5       `toml:"v5"`
	Admin             Admin    `toml:"admin"`
	Entries           []Entry  `toml:"entries"`

	// Files for rmqtt 0.5 to 0.10 say here, or in an entry, which plugins the local rmqtt has. That has no effect.
	RetainAvailable  bool `toml:"retain_available"`
	StorageAvailable bool `toml:"storage_available"`
}

// Sharing says which filters are subscribed as $share/GROUP/FILTER.
type Sharing string

// The values of Sharing.
const (
	// ShareAuto shares all but a filter with one holder, on a broker that would lose that share.
	ShareAuto   Sharing = "auto"
	ShareAlways Sharing = "true"
	ShareNever  Sharing = "false"
)

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Sharing) UnmarshalText(data []byte) error {
	*s = ShareAuto
	if always, err := strconv.ParseBool(squeeze(data)); err == nil {
		*s = Sharing(strconv.FormatBool(always))
	} else if squeeze(data) != string(ShareAuto) {
		return fmt.Errorf(`%q is not "auto", true or false`, data)
	}
	return nil
}

// V4 holds the settings of MQTT 3.1.1.
type V4 struct {
	CleanSession bool  `toml:"clean_session"`
	LastWill     *Will `toml:"last_will"`
}

// V5 holds the settings of MQTT 5.
type V5 struct {
	CleanStart        bool     `toml:"clean_start"`
	SessionExpiry     Duration `toml:"session_expiry_interval"`
	ReceiveMaximum    int      `toml:"receive_maximum"`
	MaximumPacketSize Size     `toml:"maximum_packet_size"`
	TopicAliasMaximum int      `toml:"topic_alias_maximum"`
	LastWill          *Will    `toml:"last_will"`
}

// Will is a last will. The keys from Delay on count under MQTT 5 only.
type Will struct {
	QoS             int      `toml:"qos"`
	Retain          bool     `toml:"retain"`
	Topic           string   `toml:"topic"`
	Message         Text     `toml:"message"`
	Encoding        Word     `toml:"encoding"`
	Delay           Duration `toml:"will_delay_interval"`
	Expiry          Duration `toml:"message_expiry_interval"`
	ContentType     string   `toml:"content_type"`
	ResponseTopic   string   `toml:"response_topic"`
	CorrelationData Text     `toml:"correlation_data"`

	Payload []byte // Message, decoded
}

// Admin is the way to list and kick a broker's clients.
type Admin struct {
	Kind   Word   `toml:"kind"`
	URL    string `toml:"url"`
	Key    Secret `toml:"key"`
	Secret Secret `toml:"secret"`
	Kick   Word   `toml:"kick"`
}

// Entry is a read-only policy with a pool of its own.
type Entry struct {
	Remote Remote `toml:"remote"`
	Local  Local  `toml:"local"`
	// ExpiryInterval replaces the bridge's.
	ExpiryInterval *Duration `toml:"expiry_interval"`

	RetainAvailable  bool `toml:"retain_available"`
	StorageAvailable bool `toml:"storage_available"`
}

// Remote is what an Entry subscribes to.
type Remote struct {
	Topic string `toml:"topic"`
	QoS   int    `toml:"qos"`
}

// Local is how an Entry forwards.
type Local struct {
	Topic  string `toml:"topic"`
	QoS    *int   `toml:"qos"`
	Retain *bool  `toml:"retain"`
}

// NewBridge returns a bridge with the defaults that depend on no other setting.
func NewBridge() (b Bridge) {
	b.setDefaults()
	return b
}

func (b *Bridge) setDefaults() {
	*b = Bridge{
		Enable: true, Name: "main", Server: Server{Transport: TCP, Address: "127.0.0.1:1883"}, PoolSize: 4, Shared: ShareAuto, Version: "v5",
		ConnectTimeout: Duration(20 * time.Second), Keepalive: Duration(6 * time.Second), ReconnectInterval: Duration(5 * time.Second),
		V5:    V5{SessionExpiry: Duration(24 * time.Hour), ReceiveMaximum: 65535},
		Admin: Admin{Kind: "none"},
	}
}

// MQTT5 reports whether the bridge speaks MQTT 5, and not 3.1.1.
func (b Bridge) MQTT5() bool { return b.Version == "v5" }

// FlagMeansReplay reports whether only stored messages come with the retain flag. MQTT 3.1.1 is so, and a single
// connection has to be, since nothing else tells a load of retained values from the live messages around it.
func (b Bridge) FlagMeansReplay() bool { return !b.MQTT5() || b.SingleConnection }

// Clean reports whether the bridge's sessions are thrown away between connections.
func (b Bridge) Clean() bool {
	if b.MQTT5() {
		return b.V5.CleanStart || b.V5.SessionExpiry == 0
	}
	return b.V4.CleanSession
}

// Will is the last will for the bridge's protocol version, or nil.
func (b Bridge) Will() *Will {
	if b.MQTT5() {
		return b.V5.LastWill
	}
	return b.V4.LastWill
}
