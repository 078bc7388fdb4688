package browser

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/test/rig"
)

// A desk is a browser in front of a whole running system.
type desk struct {
	*rig.Browser
	t      *testing.T
	stack  *rig.Stack
	redis  *rig.Redis
	device *rig.Device
	url    string
}

func start(t *testing.T, rows ...string) *desk { return startWith(t, rig.StackOptions{}, rows...) }

func startWith(t *testing.T, options rig.StackOptions, rows ...string) *desk {
	if _, err := os.Stat(filepath.Join(rig.Root(), "console", "bundle", "index.html")); err != nil {
		t.Fatal(`the console is not bundled: run "make build" first`)
	}
	redis := rig.StartRedis(t)
	options.Broker = []string{rig.LogTopics, rig.Roomy, "sys_interval 1"}
	options.Bridge = cmp.Or(options.Bridge, `admin = {kind = "mosquitto-log", kick = "takeover"}`)
	options.Sections += fmt.Sprintf("\n[redis]\nurl = %q", redis.URL)
	stack := rig.StartStack(t, options, rows...)
	return &desk{rig.StartBrowser(t), t, stack, redis, stack.Device(), "http://" + stack.Address}
}

func startOnSupabase(t *testing.T) (d *desk, project *rig.Supabase, org string) {
	project = rig.StartSupabase(t)
	org = project.NewOrg()
	email, password := project.AddUser(org, "bridge")
	section := fmt.Sprintf("[supabase]\nurl = %q\nkey = %q\nemail = %q\npassword = %q", project.URL, project.PublishableKey, email, password)
	return startWith(t, rig.StackOptions{Top: fmt.Sprintf("org_id = %q", org), Sections: section}), project, org
}

// useConsoleAlone turns the browser to a "sluice console" beside the node.
func (d *desk) useConsoleAlone() {
	alone := *d.stack.Sluice
	alone.Address = rig.FreeAddress(d.t)
	alone.Start("console")
	d.url = "http://" + alone.Address
}

// signIn follows a sign-in link to a view.
func (d *desk) signIn(path string) {
	d.t.Helper()
	d.Open(d.url + path + "#token=" + rig.Token)
	d.Await("nav", "Overview")
	if hash := d.Evaluate("location.hash"); hash != "" {
		d.t.Errorf("the address still holds %s", hash)
	}
}

func (d *desk) connect(id string) *bridge.Conn {
	conn, err := bridge.Connect(d.t.Context(), rig.Settings(d.t, d.stack.Broker.Address), bridge.Session{ClientID: id, Clean: true}, nil)
	rig.Must(d.t, err)
	d.t.Cleanup(conn.Close)
	return conn
}

func (d *desk) policyFile() string {
	data, err := os.ReadFile(filepath.Join(d.stack.Folder, "policies.json"))
	rig.Must(d.t, err)
	return string(data)
}
