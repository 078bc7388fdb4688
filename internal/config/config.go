// Package config reads Sluice's settings from a TOML file and SLUICE_* variables.
package config

import (
	"time"
)

// Config is every setting. docs/configuration.md describes each, and a test keeps it complete.
// A field tagged path is relative to the file's folder.
type Config struct {
	OrgID          string    `toml:"org_id"`
	NodeID         int       `toml:"node_id"`
	StateDir       string    `toml:"state_dir" path:""`
	MaxMessageSize Size      `toml:"max_message_size"`
	ReplayDelay    Duration  `toml:"replay_delay"`
	BatchDelay     Duration  `toml:"batch_delay"`
	Bridges        Bridges   `toml:"bridges"`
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

	Adopt bool // set by --adopt alone, since it is meant for one run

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
	Code     Text   `toml:"code"`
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

func (r *Rewrite) setDefaults() { r.Action, r.Enabled = "publish", true }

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
		OrgID: "local", NodeID: 1, MaxMessageSize: 16 << 20, ReplayDelay: Duration(5 * time.Second), BatchDelay: Duration(4 * time.Millisecond),
		Spool: Spool{MaxSize: 1 << 30}, Cache: Cache{MaxSize: 256 << 20},
		HTTP: HTTP{Listen: "127.0.0.1:8080"}, Log: Log{Level: "info", Format: "text"},
	}
}
