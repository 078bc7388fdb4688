package rig

import (
	"fmt"
	"os/exec"
	"os/user"
	"path/filepath"
	"strings"
)

// Roomy is the Mosquitto setting under which it drops nothing in a test.
const Roomy = "max_queued_messages 1000000"

// Mosquitto is a real broker.
type Mosquitto struct {
	*Process
	Address string
	Folder  string // its working folder, for the files that settings name

	t       T
	program string
}

// NewMosquitto prepares a broker that Start then runs.
func NewMosquitto(t T) *Mosquitto {
	return &Mosquitto{Address: FreeAddress(t), Folder: t.TempDir(), t: t, program: Tool(t, "mosquitto")}
}

// StartMosquitto runs a broker with stock settings, but for anonymous access and the lines given.
func StartMosquitto(t T, settings ...string) *Mosquitto {
	t.Helper()
	m := NewMosquitto(t)
	m.Start(settings...)
	return m
}

// Start runs the broker, at first or after it has ended.
func (m *Mosquitto) Start(settings ...string) {
	m.t.Helper()
	self, err := user.Current()
	Must(m.t, err)
	conf := fmt.Sprintf("user %s\nlistener %s 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\n%s\n",
		self.Username, Port(m.Address), strings.Join(settings, "\n"))
	cmd := exec.Command(m.program, "-c", Write(m.t, m.Folder, "mosquitto.conf", conf))
	cmd.Dir = m.Folder
	m.Process = Start(m.t, cmd)
	m.AwaitListening(m.t, m.Address)
}

// SetPassword adds or changes a user, and returns the setting that names the password file.
func (m *Mosquitto) SetPassword(username, password string) string {
	m.t.Helper()
	path := filepath.Join(m.Folder, "passwords")
	args := []string{"-b", path, username, password}
	if found, _ := filepath.Glob(path); found == nil {
		args = append([]string{"-c"}, args...)
	}
	if output, err := exec.Command(Tool(m.t, "mosquitto_passwd"), args...).CombinedOutput(); err != nil {
		m.t.Fatalf("mosquitto_passwd: %v: %s", err, output)
	}
	return "password_file " + path
}
