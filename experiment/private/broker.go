// Package private runs a broker, a node and a router that nothing else knows, and leaves nothing of them behind.
package private

import (
	"bytes"
	"cmp"
	"context"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha512"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-bridge/sluice/internal/nudge"
)

const (
	startTime = 20 * time.Second
	pollEvery = 2 * time.Millisecond
)

// FindMosquitto returns the path of a program, or of the usual one if that is "".
func FindMosquitto(program string) (string, error) {
	path, err := exec.LookPath(cmp.Or(program, "mosquitto"))
	if err != nil && program == "" {
		path, err = exec.LookPath("/usr/sbin/mosquitto") // which Debian keeps off a user's PATH
	}
	if err != nil {
		return "", fmt.Errorf(`%s was not found: install Mosquitto, as with "apt install mosquitto" or "conda install -c conda-forge mosquitto", or name it with --mosquitto`,
			cmp.Or(program, "mosquitto"))
	}
	return filepath.Abs(path)
}

// Broker is a Mosquitto. With a Username, that is its only login.
type Broker struct {
	Program, Address   string
	Username, Password string

	folder  string
	process *exec.Cmd
	ended   chan struct{}
	output  head
}

// head keeps the start of what is written to it.
type head struct{ kept []byte }

func (h *head) Write(data []byte) (int, error) {
	h.kept = append(h.kept, data[:min(len(data), 2048-len(h.kept))]...)
	return len(data), nil
}

// Start returns once the broker listens. Stop must follow, also after an error.
func (b *Broker) Start(ctx context.Context) error {
	// Otherwise another broker at that address would pass for this one.
	trial, err := net.Listen("tcp", b.Address)
	if err != nil {
		return fmt.Errorf("cannot listen on %s (%w): pick another address", b.Address, errors.Unwrap(err))
	}
	_ = trial.Close()
	file, err := b.configure()
	if err != nil {
		return err
	}
	process := exec.Command(b.Program, "-c", file)
	process.Stdout, process.Stderr = &b.output, &b.output
	// In a group of its own it outlives a Ctrl-C until its clients have left, but never this process.
	process.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if err := process.Start(); err != nil {
		return fmt.Errorf("cannot start Mosquitto: %w", err)
	}
	b.process, b.ended = process, make(chan struct{})
	go func() {
		defer close(b.ended)
		_ = process.Wait()
	}()
	var files unix.Rlimit // the usual 1,024 are too few for a fleet
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &files) == nil {
		_ = unix.Prlimit(process.Process.Pid, unix.RLIMIT_NOFILE, &files, nil)
	}
	return await(ctx, "Mosquitto", b.ended, b.Err, func() error {
		conn, err := net.DialTimeout("tcp", b.Address, time.Second)
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

// configure writes the broker's files.
func (b *Broker) configure() (file string, err error) {
	b.folder, err = os.MkdirTemp("", "sluice-broker-")
	if err != nil {
		return "", err
	}
	host, port, _ := net.SplitHostPort(b.Address)
	// The user counts only if that is root already. Mosquitto would then become one who cannot read these files.
	lines := []string{
		"user root", "listener " + port + " " + host, fmt.Sprint("allow_anonymous ", b.Username == ""), "log_type error",
		"set_tcp_nodelay true", "max_inflight_messages 1000", "max_queued_messages 100000",
	}
	if b.Username != "" {
		logins := filepath.Join(b.folder, "logins")
		lines, err = append(lines, "password_file "+logins), os.WriteFile(logins, []byte(b.Username+":"+hash(b.Password)+"\n"), 0o600)
	}
	file = filepath.Join(b.folder, "mosquitto.conf")
	return file, errors.Join(err, os.WriteFile(file, []byte(strings.Join(lines, "\n")+"\n"), 0o600))
}

// hash writes a password as mosquitto_passwd does, which is often not installed beside the broker.
func hash(password string) string {
	const rounds = 101
	salt := make([]byte, 12)
	rand.Read(salt)
	key, _ := pbkdf2.Key(sha512.New, password, salt, rounds, sha512.Size)
	return fmt.Sprintf("$7$%d$%s$%s", rounds, base64.StdEncoding.EncodeToString(salt), base64.StdEncoding.EncodeToString(key))
}

// Done is closed when the broker has ended.
func (b *Broker) Done() <-chan struct{} { return b.ended }

// Err says how it ended.
func (b *Broker) Err() error {
	return fmt.Errorf("%s has ended (%v), and version 2.0 or later is needed: %s", b.Program, b.process.ProcessState, bytes.TrimSpace(b.output.kept))
}

// Stop ends the broker, and removes its files.
func (b *Broker) Stop() {
	if b.process != nil {
		_ = b.process.Process.Kill()
		<-b.ended
	}
	_ = os.RemoveAll(b.folder)
}

// await polls a server until it is ready, or has ended for some reason.
func await(ctx context.Context, name string, ended <-chan struct{}, reason, unready func() error) error {
	for deadline := time.Now().Add(startTime); ; {
		err := unready()
		select {
		case <-ended:
			return reason()
		default:
		}
		switch {
		case err == nil:
			return nil
		case time.Now().After(deadline):
			return fmt.Errorf("%s was not ready within %v: %w", name, startTime, err)
		case !nudge.Sleep(ctx, pollEvery):
			return errors.New("interrupted")
		}
	}
}
