package shipping

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-bridge/sluice/test/rig"
)

// bareMachine has scripts/deps.sh and the basic commands: no conda, no apt-get and no network.
type bareMachine struct {
	t           *testing.T
	folder, bin string
}

func newBareMachine(t *testing.T) bareMachine {
	m := bareMachine{t, filepath.Join(t.TempDir(), "my checkout"), t.TempDir()}
	rig.Must(t, os.CopyFS(filepath.Join(m.folder, "scripts"), os.DirFS(source("scripts"))))
	for _, name := range strings.Fields("basename cmp cp dirname grep id ln mkdir rm sed uname") {
		path, err := exec.LookPath(name)
		rig.Must(t, err)
		rig.Must(t, os.Symlink(path, filepath.Join(m.bin, name)))
	}
	return m
}

func (m bareMachine) provide(name, script string) {
	rig.Must(m.t, os.Chmod(rig.Write(m.t, m.bin, name, "#!/bin/sh\n"+script+"\n"), 0o700))
}

func (m bareMachine) deps(names ...string) *exec.Cmd {
	cmd := command(m.folder, "sh", append([]string{"scripts/deps.sh"}, names...)...)
	cmd.Env = []string{"PATH=" + m.bin}
	return cmd
}

func TestDepsListsAllThatCannotBeInstalled(t *testing.T) {
	m := newBareMachine(t)
	m.provide("node", "exit 1") // too old
	m.provide("npm", "exit 1")
	said := refusal(t, m.deps("node", "supabase-lite", "chromium", "promtool", "golangci-lint"),
		"node: sudo apt-get install nodejs npm, or put micromamba on PATH", "chromium: sudo apt-get install chromium", "promtool: put it", "golangci-lint: put micromamba")
	if !strings.HasPrefix(said, "Install these") || strings.Count(said, "node:") != 1 {
		t.Errorf("want only the list, with each entry once:\n%s", said)
	}
}

func TestDepsTakesWhatIsInstalled(t *testing.T) {
	m := newBareMachine(t)
	m.provide("redis-server", "echo mine")
	output(t, m.deps("redis"))
	contains(t, output(t, command(m.folder, ".deps/bin/redis-server")), "mine")
}

func TestDepsNamesAZenohPrefixThatIsWrong(t *testing.T) {
	m := newBareMachine(t)
	cmd := m.deps("zenoh")
	cmd.Env = append(cmd.Env, "ZENOH_PREFIX="+t.TempDir())
	refusal(t, cmd, "ZENOH_PREFIX does not hold it")
}
