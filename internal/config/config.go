// Package config reads Sluice's settings from a TOML file and SLUICE_* variables.
package config

import (
	"time"

	"github.com/sluice-bridge/sluice/policy"
)

// Config is every setting. docs/configuration.md describes each, and a test keeps it complete.
// A field tagged path is relative to the file's folder.
type Config struct {
	OrgID          string    `toml:"org_id"`
	NodeID         int       `toml:"node_id"`
	StateDir       string    `toml:"state_dir" path:""`
	MaxMessageSize Size      `toml:"max_message_size"`
	ReplayDelay    Duration  `toml:"replay_delay"`
	Bridges        []Bridge  `toml:"bridges"`
	Policies       Policies  `toml:"policies"`
	Supabase       Supabase  `toml:"supabase"`
	Zenoh          Zenoh     `toml:"zenoh"`
	Spool          Spool     `toml:"spool"`
	Cache          Cache     `toml:"cache"`
	Identity       Identity  `toml:"identity"`
	ACL            ACL       `toml:"acl"`
	Rewrites       []Rewrite `toml:"rewrites"`
	ROS2           ROS2      `toml:"ros2"`
	Redis          Redis     `toml:"redis"`
	HTTP           HTTP      `toml:"http"`
	Log            Log       `toml:"log"`

	origins map[string]string // where each setting came from, by path
}

// Policies is the embedded store.
type Policies struct {
	File    string   `toml:"file" path:""`
	Forward []string `toml:"forward"` // patterns that are forwarded with every default

	Optional bool // File was not asked for, so it need not exist
}

// Supabase is the hosted store. It is used when URL is set.
type Supabase struct {
	URL      string `toml:"url"`
	Key      Secret `toml:"key"`
	Email    string `toml:"email"`
	Password Secret `toml:"password"`
}

// Zenoh is the mesh.
type Zenoh struct {
	Connect       []string `toml:"connect"`
	Listen        []string `toml:"listen"`
	Scope         string   `toml:"scope"`
	Config        string   `toml:"config" path:""`
	UsersFile     string   `toml:"users_file" path:""`
	SubscriberACL string   `toml:"subscriber_acl"`
}

// Spool is the disk queue.
type Spool struct {
	MaxSize Size `toml:"max_size"`
}

// Cache is the store of retained values.
type Cache struct {
	MaxSize Size `toml:"max_size"`
}

// Identity says where a message names its publisher.
type Identity struct {
	UsernameLevel    int    `toml:"username_level"`
	UsernameProperty string `toml:"username_property"`
	ClientIDLevel    int    `toml:"clientid_level"`
	ClientIDProperty string `toml:"clientid_property"`
}

// ACL is the workspace lists, where there is no Supabase.
type ACL struct {
	Publishers  []string `toml:"publishers"`
	Subscribers []string `toml:"subscribers"`
}

// Rewrite is a rewrite rule, where there is no Supabase.
type Rewrite struct {
	Position    *int   `toml:"position"`
	Action      Word   `toml:"action"`
	SourceTopic string `toml:"source_topic"`
	DestTopic   string `toml:"dest_topic"`
	Re          Text   `toml:"re"`
	Enabled     bool   `toml:"enabled"`
}

func (r *Rewrite) setDefaults() { r.Action, r.Enabled = policy.OnPublish, true }

// ROS2 is the ROS 2 system that outputs are published into.
type ROS2 struct {
	DomainID int      `toml:"domain_id"`
	Distro   string   `toml:"distro"`
	MsgPaths []string `toml:"msg_paths" path:""`
}

// Redis is where live state is shared.
type Redis struct {
	URL Secret `toml:"url"` // it may hold a password
}

// HTTP is the probes, the metrics, the API and the console.
type HTTP struct {
	Listen string `toml:"listen"`
	Token  Secret `toml:"token"`
}

// Log is how the process logs.
type Log struct {
	Level  Word `toml:"level"`
	Format Word `toml:"format"`
}

func (c *Config) setDefaults() {
	*c = Config{
		OrgID: "local", NodeID: 1, MaxMessageSize: 16 << 20, ReplayDelay: Duration(5 * time.Second),
		Spool: Spool{MaxSize: 1 << 30}, Cache: Cache{MaxSize: 256 << 20},
		HTTP: HTTP{Listen: "127.0.0.1:8080"}, Log: Log{Level: "info", Format: "text"},
	}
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
	PoolSize          int      `toml:"concurrent_client_limit"`
	Shared            bool     `toml:"shared"`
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

func (b *Bridge) setDefaults() {
	*b = Bridge{
		Enable: true, Name: "main", Server: Server{Transport: TCP, Address: "127.0.0.1:1883"}, PoolSize: 4, Shared: true, Version: "v5",
		ConnectTimeout: Duration(20 * time.Second), Keepalive: Duration(15 * time.Second), ReconnectInterval: Duration(5 * time.Second),
		V5:    V5{SessionExpiry: Duration(24 * time.Hour), ReceiveMaximum: 65535},
		Admin: Admin{Kind: "none"},
	}
}

// MQTT5 reports whether the bridge speaks MQTT 5, and not 3.1.1.
func (b Bridge) MQTT5() bool { return b.Version == "v5" }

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
