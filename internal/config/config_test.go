package config_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"golang.org/x/text/encoding/unicode"

	"github.com/sluice-bridge/sluice/internal/config"
)

func write(t *testing.T, name, content string) {
	t.Helper()
	if err := os.WriteFile(name, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

// load reads a sluice.toml in the working folder, which each test makes its own.
func load(t *testing.T, content string, environment ...string) (*config.Config, error) {
	t.Helper()
	write(t, "sluice.toml", content)
	return config.Load("sluice.toml", environment)
}

func mustLoad(t *testing.T, content string, environment ...string) *config.Config {
	t.Helper()
	cfg, err := load(t, content, environment...)
	if err != nil {
		t.Fatalf("%q %q: %v", content, environment, err)
	}
	return cfg
}

func same[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	secrets := cmp.Transformer("read", func(s config.Secret) string {
		value, _ := s.Read()
		return value
	})
	if difference := cmp.Diff(want, got, cmpopts.IgnoreUnexported(config.Config{}), secrets); difference != "" {
		t.Errorf("%s (-want +got):\n%s", what, difference)
	}
}

// wantFault checks an error against "start … fix".
func wantFault(t *testing.T, what string, err error, want string) {
	t.Helper()
	start, fix, _ := strings.Cut(want, " … ")
	if err == nil || !strings.HasPrefix(err.Error(), start) || !strings.Contains(err.Error(), fix) {
		t.Errorf("%q:\n got %v\nwant %s", what, err, want)
	}
}

const clean = `org_id = "größe"
node_id = 2
max_message_size = "1M"
[[bridges]]
server = "mqtts://broker:8883"
password = " pass # word"
shared = false
keepalive = "90s"
mqtt_ver = "v4"
[policies]
forward = ["a/#", "b"]
`

func TestFilesAsPeopleSaveThem(t *testing.T) {
	t.Chdir(t.TempDir())
	want := mustLoad(t, clean)
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	typed := strings.NewReplacer("org_id", "ORG_ID", `"größe"`, `" größe "`, "= 2", `= "2"`, `"1M"`, `"1024 kb"`, "[[bridges]]", "[[ Bridges ]]",
		"mqtts://broker:8883", "TLS://broker/", "false", `"False"`, "90s", "1M 30S", `"v4"`, `"3.1.1"`, `["a/#", "b"]`, `"a/#, b"`)
	for name, saved := range map[string]string{
		"BOM": "\uFEFF" + clean, "UTF-16": utf16, "CRLF": strings.ReplaceAll(clean, "\n", " \r\n\t"), "typed": typed.Replace(clean),
	} {
		same(t, name, mustLoad(t, saved), want)
	}
	same(t, "variables", mustLoad(t, "",
		"SLUICE_ORG_ID=größe\r", "SLUICE_NODE_ID='2'", "SLUICE_MAX_MESSAGE_SIZE= 1048576", "SLUICE_BROKER=ssl://broker", `SLUICE_BRIDGES_0_PASSWORD=" pass # word"`,
		"SLUICE_BRIDGES_0_SHARED=FALSE", "SLUICE_BRIDGES_0_KEEPALIVE=90s", "SLUICE_BRIDGES_0_MQTT_VER=4", "SLUICE_FORWARD=a/#,b,", "SLUICE_STATE_DIR=",
		"SLUICE_PORT=tcp://sluice:8080", "SLUICE_SERVICE_HOST=sluice", "SLUICE_CONSOLE_PORT_8080_TCP=x", "SLUICE_CONFIG=x", "HOME=/"), want)
}

func TestAFaultNamesItsLineAndItsFix(t *testing.T) {
	t.Chdir(t.TempDir())
	const bridge, supabase = "[[bridges]]\n", "org_id = '0b0e8f9c-52a4-4d1e-9a55-0c1d2e3f4a5b'\n"
	for content, want := range map[string]string{
		"\norg_id = acme":                    "2: not valid TOML … straight quotes",
		"org_id = “acme”":                    "1: not valid TOML … straight quotes",
		"org_id =\u00a0'a'":                  "1: not valid TOML … plain spaces",
		"node_id = 1\nnode_id = 2":           "2: not valid TOML … each setting once",
		"node_id = 1\nNODE_ID = 2":           "1: node_id: … keep one",
		"node_id = 'one'":                    "1: node_id: … not a whole number",
		"node_id = -1":                       "1: node_id: … use 0 to 1000000",
		"node_id = [1]":                      "1: node_id: … one value",
		"org_id = 'a/b'":                     `1: org_id: it cannot be "a/b" … without / + # or :`,
		"replay_delay = 5":                   "1: replay_delay: … with its unit",
		"max_message_size = '1,5M'":          `1: max_message_size: … "1.5M"`,
		"max_message_size = '1G'":            "1: max_message_size: … out of range",
		"\n\n[zenho]":                        `3: zenho: unknown key … did you mean "zenoh"?`,
		"[zenoh]\nnode_id = 1":               "2: zenoh.node_id: … at the top of the file",
		"server = 'a'":                       "1: server: … in the section bridges",
		"[bridges]":                          "1: bridges: … two pairs of brackets",
		"[[zenoh]]":                          "1: zenoh: … one pair of brackets",
		"[[policies.forward]]\na = 1":        "1: policies.forward: … a list of plain values",
		"policies.forward = ['a/#/b']":       "1: policies.forward: … whole last level",
		"zenoh.connect = ['host:7447']":      `1: zenoh.connect: … "tcp/HOST:PORT"`,
		"zenoh.scope = 'a/*'":                "1: zenoh.scope: … plain key prefix",
		"zenoh.config = 'none.json5'":        "1: zenoh.config: … correct the path",
		"zenoh.users_file = 'users'":         "1: zenoh.users_file: … set listen too",
		"http.listen = 8080":                 "1: http.listen: … HOST:PORT",
		"log.level = 'loud'":                 "1: log.level: … use one of debug, info",
		"http.token = 1.50":                  "1: http.token: … put it in quotes",
		"http.token = '${ENV:NOT_SET_HERE}'": "1: http.token: … NOT_SET_HERE, which is not set",

		"[http]\ntoken = 'a'\ntoken_file = 'b'":                                         "3: http.token_file: … keep one",
		"[identity]\nusername_level = 1\nusername_property = 'u'":                       "3: identity.username_property: … keep one",
		"org_id = 'acme'\nsupabase.url = 'https://db'":                                  "1: org_id: … UUID",
		supabase + "[supabase]\nurl = 'https://db'":                                     "2: supabase.key: … publishable key",
		supabase + "supabase = {url = 'https://db', key = 'k'}\n[acl]\npublishers = []": "3: acl: … set them there",

		bridge + "name = 'a'\n" + bridge + "sever = 'b'": `4: bridges.sever: … did you mean "server"?`,
		bridge + bridge:           "2: bridges.name: … its own name",
		bridge + "enable = false": "1: bridges: … enable one",
		bridge + "enable = false\n" + bridge + "shared = 'yes'":                      `4: bridges.shared: … not "auto", true or false`,
		bridge + "server = 'http://a'":                                               "2: bridges.server: … write HOST:PORT",
		bridge + "server = 'a:70000'":                                                "2: bridges.server: … 1 to 65535",
		bridge + "server = 'a'\nroot_cert = 'ca.pem'":                                "2: bridges.server: … mqtts://",
		bridge + "server = 'tls://a'\nclient_cert = 'sluice.toml'":                   "3: bridges.client_cert: … give both",
		bridge + "keepalive = '10ms'":                                                "2: bridges.keepalive: … between 1s and 18h",
		bridge + "mqtt_ver = 'v6'":                                                   "2: bridges.mqtt_ver: … use one of v5, v4",
		bridge + "admin.kind = 'emqx'":                                               "2: bridges.admin.url: … HTTP API",
		bridge + "mqtt_ver = 'v3'\nv4.last_will = {topic = 'a/#'}":                   "3: bridges.v4.last_will.topic: … wildcards",
		bridge + "v5.last_will = {topic = 'a', message = '!', encoding = 'base64'}":  "2: bridges.v5.last_will.message: … not base64",
		bridge + "[[bridges.entries]]\nremote.topic = 'a'\n[[bridges.entries]]":      "4: bridges.entries.remote.topic: … is required",
		bridge + "[[bridges.entries]]\nremote.topic = 'a'\nlocal.qos = 3":            "4: bridges.entries.local.qos: … use 0 to 2",
		bridge + "[[bridges.entries]]\nremote.topic = 'a'\nlocal.topic = '${topic}'": "4: bridges.entries.local.topic: … ${remote.topic}",
	} {
		_, err := load(t, content)
		wantFault(t, content, err, "sluice.toml:"+want)
	}
	_, err := config.Load("none.toml", nil)
	wantFault(t, "a missing file", err, "cannot read the configuration … none.toml")
}

func TestAFaultNamesItsVariable(t *testing.T) {
	t.Chdir(t.TempDir())
	for variables, want := range map[string]string{
		"SLUICE_NODEID=1":                              "SLUICE_NODEID: unknown variable … did you mean SLUICE_NODE_ID?",
		"SLUICE_BRIDGES_SERVER=a":                      "SLUICE_BRIDGES_SERVER: … did you mean SLUICE_BRIDGES_0_SERVER?",
		"SLUICE_BRIDGES_2_NAME=a":                      "SLUICE_BRIDGES_2_NAME: … count from 0",
		"SLUICE_ORG_ID=a\rSLUICE_HTTP_TOKEN=b":         "SLUICE_ORG_ID: … carriage return",
		"SLUICE_NODE_ID=x":                             "SLUICE_NODE_ID: … not a whole number",
		"SLUICE_LOG_LEVEL=loud":                        "SLUICE_LOG_LEVEL: log.level: … use one of",
		"SLUICE_STATE_DIR=/data # the disk":            "SLUICE_STATE_DIR: … end in a comment",
		"SLUICE_HTTP_TOKEN=a;SLUICE_HTTP_TOKEN_FILE=b": "SLUICE_HTTP_TOKEN_FILE: SLUICE_HTTP_TOKEN sets it too",
	} {
		_, err := load(t, "", strings.Split(variables, ";")...)
		wantFault(t, variables, err, want)
	}
}

func TestFlagsBeatVariablesAndVariablesBeatTheFile(t *testing.T) {
	folder := t.TempDir()
	write(t, folder+"/s.toml", "org_id = 'file'\nnode_id = 1\nreplay_delay = '1d'\nros2.msg_paths = ['msgs', '/opt']\n[[bridges]]\nname = 'first'")
	environment := []string{"SLUICE_NODE_ID=2", "SLUICE_ORG_ID=variable", "SLUICE_POLICIES_FILE=p.json"}
	for n := 11; n > 0; n-- {
		environment = append(environment, fmt.Sprintf("SLUICE_BRIDGES_%d_NAME=b%[1]d", n))
	}
	cfg, err := config.Load(folder+"/s.toml", environment, config.Override{Origin: "--node-id", Path: "node_id", Value: "3"})
	if err != nil {
		t.Fatal(err)
	}
	same(t, "the node and delay", [2]int64{int64(cfg.NodeID), int64(cfg.ReplayDelay)}, [2]int64{3, int64(24 * time.Hour)})
	same(t, "the names", []string{cfg.OrgID, cfg.Bridges[0].Name, cfg.Bridges[11].Name, cfg.Bridges[11].Group}, []string{"variable", "first", "b11", "sluice-variable"})
	same(t, "the paths", append(cfg.ROS2.MsgPaths, cfg.StateDir, cfg.Policies.File), []string{folder + "/msgs", "/opt", folder + "/sluice-state", "p.json"})
}

func TestKeysOfOlderRmqttFiles(t *testing.T) {
	file := filepath.Join(t.TempDir(), "bridge.toml")
	const older = "retain_available = false\nstorage_available = false\n"
	if err := os.WriteFile(file, []byte("[[bridges]]\n"+older+"[[bridges.entries]]\nremote.topic = 'a'\n"+older+"expiry_interval = '5m'"), 0o600); err != nil {
		t.Fatal(err)
	}
	cfg, err := config.Load(file, nil)
	if err != nil || cfg.Bridges[0].Entries[0].ExpiryInterval.Std() != 5*time.Minute {
		t.Fatalf("got %+v, %v", cfg, err)
	}
}

func TestServers(t *testing.T) {
	for written, want := range map[string]string{
		"broker": "mqtt://broker:1883", "tcp://[::1]:1": "mqtt://[::1]:1", "mqtts://b": "mqtts://b:8883",
		"ws://b": "ws://b:80/mqtt", "wss://b/": "wss://b:443/", "wss://b:1/ws?t=1": "wss://b:1/ws?t=1", "ws://b?t=1": "ws://b:80/mqtt?t=1",
		"*:1884": "mqtt://localhost:1884", ":1884": "mqtt://localhost:1884", "*.1884": "mqtt://localhost:1884", "*:mqtt (LISTEN)": "mqtt://localhost:1883",
		"0.0.0.0:1884": "mqtt://0.0.0.0:1884", "[::]:1884": "mqtt://[::]:1884", ":::1884": "mqtt://[::]:1884", "::1:1884": "mqtt://[::1]:1884",
		"::1": "mqtt://[::1]:1883", "fd00::5/64": "mqtt://[fd00::5]:1883", "10.0.0.5/24": "mqtt://10.0.0.5:1883", "10.0.0.5.1884": "mqtt://10.0.0.5:1884",
		"10.0.0.5%eth0:1884": "mqtt://10.0.0.5:1884", "[fe80::1]%eth0:1884": "mqtt://[fe80::1%eth0]:1884", "[fe80::1%eth0]:1884": "mqtt://[fe80::1%eth0]:1884",
		"[fe80::1%25eth0]:1884": "mqtt://[fe80::1%eth0]:1884", "fe80::1%eth0": "mqtt://[fe80::1%eth0]:1883", "mqtts://b:secure-mqtt": "mqtts://b:8883",
		"0.0.0.0:32768->1883/tcp, [::]:32768->1883/tcp": "mqtt://0.0.0.0:32768", "ws://10.0.0.5/24": "ws://10.0.0.5:80/24",
	} {
		var server config.Server
		if err := server.UnmarshalText([]byte(written)); err != nil || server.String()+server.Path != want {
			t.Errorf("%s: got %s%s, %v", written, server, server.Path, err)
		}
	}
}

func TestASecretFileIsReadEachTime(t *testing.T) {
	t.Chdir(t.TempDir())
	secret := mustLoad(t, "http.token_file = 'token'").HTTP.Token
	if _, err := secret.Read(); err == nil {
		t.Error("a missing file reads as a secret")
	}
	write(t, "token", "\n")
	_, err := secret.Read()
	wantFault(t, "an empty file", err, "token is empty")
	for saved, want := range map[string]string{"a b": "a b", "c\n": "c", "\uFEFFd\r\n\r\n": "d", "\xFF\xFEe\x00\r\x00\n\x00": "e", " f \n \n": "f"} {
		write(t, "token", saved)
		if got, err := secret.Read(); got != want || err != nil {
			t.Errorf("%q: got %q, %v", saved, got, err)
		}
	}
}

func TestSecretsNeverPrint(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("BROKER_PASSWORD", "hunter2")
	cfg := mustLoad(t, "redis.url = 'redis://:hunter2@r'\n[[bridges]]\npassword = '${ENV:BROKER_PASSWORD}'\nadmin.secret = 'hunter2'", "SLUICE_HTTP_TOKEN=hunter2")
	same(t, "the password", cfg.Bridges[0].Password, config.NewSecret("hunter2"))
	encoded, _ := json.Marshal(cfg)
	shown := fmt.Sprintf("%v %+[1]v %#[1]v %s", *cfg, encoded)
	for _, content := range []string{
		"http.token = hunter2", "http.token = 'hunter2", `http.token = "hunter2\q"`, "http.token = ['hunter2']", "http.tokn = 'hunter2'",
		"bridges = [{server = 'mqtt://u:hunter2@b'}]", "bridges = [{server = 'wws://b?token=hunter2'}]",
		"bridges = [{admin = {kind = 'emqx', url = 'http://u:hunter2@b'}}]", "zenoh.listen = ['tls/b#listen_private_key_base64=hunter2']",
	} {
		_, err := load(t, content)
		wantFault(t, content, err, "sluice.toml:1")
		shown += fmt.Sprintln(err)
	}
	if strings.Contains(shown, "hunter2") {
		t.Errorf("a secret shows in:\n%s", shown)
	}
}

func TestTheRoutersLogins(t *testing.T) {
	t.Chdir(t.TempDir())
	const content = "[zenoh]\nlisten = ['tcp/127.0.0.1:7447']\nusers_file = 'users'"
	write(t, "users", "al:one\r\n\r\n bo : two:#3 \r\n")
	mustLoad(t, content)
	for saved, want := range map[string]string{
		"\uFEFFal:hunter2": "without a byte order mark", "a\x00:\x00b\x00": "save it as UTF-8", "\n": "anyone could connect",
		"al:x\n# bo:hunter2": "users:2: write one USER:PASSWORD", "al hunter2": "users:1", "al:": "users:1", "al:x\rbo:hunter2": "users:1",
	} {
		write(t, "users", saved)
		_, err := load(t, content)
		wantFault(t, saved, err, "sluice.toml:3: zenoh.users_file … "+want)
		if strings.Contains(fmt.Sprint(err), "hunter2") {
			t.Errorf("a password shows in: %v", err)
		}
	}
}
