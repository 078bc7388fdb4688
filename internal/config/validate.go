package config

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/google/uuid"

	"github.com/sluice-bridge/sluice/internal/text"
	"github.com/sluice-bridge/sluice/internal/topic"
)

// Limits on a bridge. MaxEntries also keeps the entries' pools apart from those of the policies.
const (
	MaxEntries  = 1000
	MaxPoolSize = 256
)

// ExternalACL is the one value of zenoh.subscriber_acl.
const ExternalACL = "external"

// RemoteTopic stands for the message's own topic in an entry's local.topic.
const RemoteTopic = "${remote.topic}"

var (
	plainName = regexp.MustCompile(`^[^/+#:\pC]+$`)
	login     = regexp.MustCompile(`^[^#:\pC][^:\pC]*:[^\r]+$`)
	endpoint  = regexp.MustCompile(`^((tcp|tls|quic|udp|ws)/[^/]+:\d+([?#].*)?|unixsock-stream/.+)$`)

	versionNames = map[Word]Word{"5": "v5", "5.0": "v5", "4": "v4", "3.1.1": "v4", "3": "v3", "3.1": "v3"}
)

// finish fills in what depends on other settings, and checks them all.
func (c *Config) finish(file string) *fault {
	c.StateDir = cmp.Or(c.StateDir, filepath.Join(filepath.Dir(file), "sluice-state"))
	c.Policies.Optional = c.Policies.File == ""
	if c.Policies.Optional {
		folder := filepath.Dir(file)
		if file == "" {
			folder = c.StateDir
		}
		c.Policies.File = filepath.Join(folder, "policies.json")
	}
	for _, pattern := range c.Policies.Forward {
		if err := topic.CheckFilter(pattern); err != nil {
			return faultf("policies.forward", "%q %w", pattern, err)
		}
	}
	_, port, _ := net.SplitHostPort(c.HTTP.Listen)
	_, badPort := strconv.ParseUint(port, 10, 16)
	id := c.Identity
	return cmp.Or(
		name("org_id", c.OrgID),
		between("node_id", c.NodeID, 0, 1_000_000),
		between("max_message_size", c.MaxMessageSize, 1, 256<<20),
		require("batch_delay", c.BatchDelay.Std() <= time.Second, "it must be at most 1s"),
		require("spool.max_size", c.Spool.MaxSize >= 1<<20, "it must be at least 1M"),
		require("http.listen", badPort == nil, `write it as HOST:PORT, such as "127.0.0.1:8080"`),
		between("identity.username_level", id.UsernameLevel, 0, topic.MaxFilterLevels),
		between("identity.clientid_level", id.ClientIDLevel, 0, topic.MaxFilterLevels),
		require("identity.username_property", id.UsernameLevel == 0 || id.UsernameProperty == "", "username_level is set too: keep one"),
		require("identity.clientid_property", id.ClientIDLevel == 0 || id.ClientIDProperty == "", "clientid_level is set too: keep one"),
		between("ros2.domain_id", c.ROS2.DomainID, 0, 232),
		choice("log.level", c.Log.Level, "debug", "info", "warn", "error"),
		choice("log.format", c.Log.Format, "text", "json"),
		c.finishSupabase(),
		c.Zenoh.finish(),
		c.finishBridges(),
	)
}

func (c *Config) finishSupabase() *fault {
	s := c.Supabase
	if s == (Supabase{}) {
		return nil
	}
	org, err := uuid.Parse(c.OrgID)
	if err != nil {
		return faultf("org_id", "with Supabase it is the UUID that your org_member rows hold, not %q", c.OrgID)
	}
	c.OrgID = org.String()
	return cmp.Or(
		require("supabase.url", isHTTP(s.URL), `give the project's address, such as "https://PROJECT.supabase.co"`),
		require("supabase.key", s.Key.Set(), "give the project's publishable key"),
		require("supabase.password", (s.Email != "") == s.Password.Set(), "give both the email and the password of the bridge's user"),
		require("rewrites", c.Rewrites == nil, "with Supabase, rules are rows of mqtt_topic_rewrite: move them there"),
		require("acl", c.ACL.Publishers == nil && c.ACL.Subscribers == nil, "with Supabase, the workspace lists are in the database: set them there"),
	)
}

func (z *Zenoh) finish() *fault {
	for path, endpoints := range map[string][]string{"zenoh.connect": z.Connect, "zenoh.listen": z.Listen} {
		for _, e := range endpoints {
			if !endpoint.MatchString(e) {
				shown, _, _ := strings.Cut(e, "#") // its options may hold a key
				return faultf(path, `%q is not a Zenoh endpoint: write it as "tcp/HOST:PORT"`, shown)
			}
		}
	}
	z.Scope, z.SubscriberACL = strings.Trim(z.Scope, "/"), strings.ToLower(z.SubscriberACL)
	embedded := len(z.Listen) > 0
	return cmp.Or(
		require("zenoh.scope", !strings.ContainsAny(z.Scope, "*$?#") && !strings.Contains(z.Scope, "//") && !strings.Contains("/"+z.Scope, "/@"),
			"it is a plain key prefix: leave out * $ ? #, a leading @ and empty levels"),
		choice("zenoh.subscriber_acl", Word(cmp.Or(z.SubscriberACL, ExternalACL)), ExternalACL),
		require("zenoh.subscriber_acl", z.SubscriberACL == "" || !embedded, "with listen, the embedded router enforces the lists: remove this, and set users_file"),
		require("zenoh.users_file", z.UsersFile == "" || embedded, "it holds the logins of the embedded router: set listen too, or remove it"),
		readable("zenoh.config", z.Config),
		readable("zenoh.users_file", z.UsersFile),
		checkUsers("zenoh.users_file", z.UsersFile),
	)
}

// checkUsers reads the logins as Zenoh will. It would take a byte order mark or
// a # for part of a name, and a file without logins for leave to let anyone in.
func checkUsers(path, file string) *fault {
	if file == "" {
		return nil
	}
	data, err := os.ReadFile(file)
	if err != nil {
		return &fault{path, err}
	}
	if !utf8.Valid(data) || bytes.ContainsAny(data, "\uFEFF\x00") {
		return faultf(path, "Zenoh cannot read the encoding of %s: save it as UTF-8 without a byte order mark", file)
	}
	for i, line := range strings.Split(string(data), "\n") {
		line = strings.TrimSpace(line)
		if line != "" && !login.MatchString(line) {
			return faultf(path, "%s:%d: write one USER:PASSWORD a line, with no comments", file, i+1)
		}
	}
	return require(path, len(bytes.TrimSpace(data)) > 0, file+" holds no login, so anyone could connect: add a line USER:PASSWORD")
}

func (c *Config) finishBridges() *fault {
	if len(c.Bridges) == 0 {
		c.Bridges = make([]Bridge, 1)
		c.Bridges[0].setDefaults()
	}
	var enabled []Bridge
	for i, b := range c.Bridges {
		if !b.Enable {
			continue
		}
		b.ClientIDPrefix, b.Group = cmp.Or(b.ClientIDPrefix, "sluice-"+c.OrgID), cmp.Or(b.Group, "sluice-"+c.OrgID)
		b.Version = cmp.Or(versionNames[b.Version], b.Version)
		unique := !slices.ContainsFunc(enabled, func(other Bridge) bool { return other.Name == b.Name })
		if f := cmp.Or(require("name", unique, "another bridge is named "+b.Name+": give each its own name"), b.check()); f != nil {
			return f.under("bridges." + strconv.Itoa(i))
		}
		enabled = append(enabled, b)
	}
	c.Bridges = enabled
	return require("bridges", enabled != nil, "every bridge has enable = false: enable one")
}

func (f *fault) under(section string) *fault {
	if f == nil {
		return nil
	}
	return &fault{join(section, f.path), f.err}
}

func (b Bridge) check() *fault {
	for i, entry := range b.Entries {
		if f := entry.check(); f != nil {
			return f.under("entries." + strconv.Itoa(i))
		}
	}
	var certificates *fault
	if b.Server.Encrypted() {
		certificates = cmp.Or(readable("root_cert", b.RootCert), readable("client_cert", b.ClientCert), readable("client_key", b.ClientKey),
			require("client_cert", (b.ClientCert == "") == (b.ClientKey == ""), "give both client_cert and client_key"))
	} else {
		certificates = require("server", b.RootCert == "" && b.ClientCert == "" && len(b.ALPN) == 0, "certificates or alpn are set but this address is not encrypted: start it with mqtts:// or wss://")
	}
	will := "v4.last_will"
	if b.MQTT5() {
		will = "v5.last_will"
	}
	byHTTP := b.Admin.Kind == "emqx" || b.Admin.Kind == "rmqtt"
	return cmp.Or(
		name("name", b.Name), name("group", b.Group), certificates,
		between("concurrent_client_limit", b.PoolSize, 1, MaxPoolSize),
		require("keepalive", b.Keepalive == 0 || b.Keepalive.Std() >= time.Second && b.Keepalive.Std() <= 65535*time.Second, "it must be between 1s and 18h, or 0s for none"),
		require("connect_timeout", b.ConnectTimeout > 0, "it must be above zero"),
		require("reconnect_interval", b.ReconnectInterval > 0, "it must be above zero"),
		choice("mqtt_ver", b.Version, "v5", "v4", "v3"),
		between("v5.receive_maximum", b.V5.ReceiveMaximum, 1, 65535),
		between("v5.topic_alias_maximum", b.V5.TopicAliasMaximum, 0, 65535),
		require("entries", len(b.Entries) <= MaxEntries, "a bridge takes at most 1000 entries: use policies for more"),
		require("alpn", !slices.ContainsFunc(b.ALPN, func(name string) bool { return len(name) > 255 }), "a protocol's name has at most 255 bytes"),
		require("client_id", b.ClientID == "" || b.SingleConnection, "several connections cannot have one id: set single_connection = true, or use client_id_prefix"),
		require("single_connection", !b.SingleConnection || len(b.Entries) == 0, "each entry needs a connection of its own: write the entries as policies"),
		require("single_connection", !b.SingleConnection || b.Shared != ShareAlways, "one connection has nobody to share with: remove shared = true"),
		require("single_connection", !b.SingleConnection || b.Admin.Kind != "mosquitto-log", "following the broker's log needs a second connection: remove admin.kind"),
		b.Will().finish().under(will),
		choice("admin.kind", b.Admin.Kind, "none", "emqx", "rmqtt", "mosquitto-log"),
		require("admin.url", !byHTTP || isHTTP(b.Admin.URL), `give the address of the broker's HTTP API, such as "http://127.0.0.1:18083"`),
		choice("admin.kick", cmp.Or(b.Admin.Kick, "takeover"), "takeover"),
	)
}

func (w *Will) finish() *fault {
	if w == nil {
		return nil
	}
	if err := topic.CheckName(w.Topic); err != nil {
		return faultf("topic", "it %w", err)
	}
	var err error
	w.Payload = []byte(w.Message)
	if w.Encoding == "base64" {
		w.Payload, err = base64.StdEncoding.DecodeString(string(w.Message))
	}
	return cmp.Or(between("qos", w.QoS, 0, 2), choice("encoding", cmp.Or(w.Encoding, "plain"), "plain", "base64"),
		require("message", err == nil, `it is not base64: correct it, or set encoding = "plain"`))
}

// Filter splits remote.topic into its sharing prefix, if any, and the filter.
func (e Entry) Filter() (prefix, filter string) {
	before, rest := topic.SplitPrefix([]byte(e.Remote.Topic))
	return string(before), string(rest)
}

func (e Entry) check() *fault {
	_, filter := e.Filter()
	if err := topic.CheckFilter(filter); err != nil {
		return faultf("remote.topic", "it %w", err)
	}
	if err := topic.CheckName(e.Local.Topic); err != nil && e.Local.Topic != "" {
		return faultf("local.topic", "it %w", err)
	}
	return cmp.Or(between("remote.qos", e.Remote.QoS, 0, 2), between("local.qos", *cmp.Or(e.Local.QoS, new(int)), 0, 2),
		require("local.topic", !strings.Contains(strings.ReplaceAll(e.Local.Topic, RemoteTopic, ""), "${"), "its only variable is "+RemoteTopic))
}

func require(path string, holds bool, advice string) *fault {
	if holds {
		return nil
	}
	return faultf(path, "%s", advice)
}

func between[N int | Size](path string, value, low, high N) *fault {
	if value >= low && value <= high {
		return nil
	}
	return faultf(path, "%d is out of range: use %d to %d", value, low, high)
}

func choice(path string, value Word, allowed ...string) *fault {
	return require(path, slices.Contains(allowed, string(value)), "it cannot be "+strconv.Quote(string(value))+": "+text.Choices(allowed))
}

func name(path, value string) *fault {
	return require(path, plainName.MatchString(value) && utf8.RuneCountInString(value) <= 128,
		"it cannot be "+strconv.QuoteToASCII(value)+": it goes into client ids and filters, so give 1 to 128 visible characters without / + # or :")
}

func readable(path, file string) *fault {
	if _, err := os.Stat(file); file != "" && err != nil {
		return faultf(path, "%w: correct the path, which starts at the configuration's folder", err)
	}
	return nil
}

func isHTTP(address string) bool {
	parsed, err := url.Parse(address)
	return err == nil && (parsed.Scheme == "http" || parsed.Scheme == "https") && parsed.Host != "" && parsed.User == nil
}
