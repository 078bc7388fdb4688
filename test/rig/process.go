// Package rig starts real servers on loopback, for the tests, the benchmark and the demo.
package rig

import (
	"bytes"
	"fmt"
	"math"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-bridge/sluice/internal/port"
)

// T is the part of testing.TB that the rig uses, so that programs can use the rig too.
type T interface {
	Helper()
	Cleanup(func())
	TempDir() string
	Failed() bool
	Logf(format string, args ...any)
	Fatalf(format string, args ...any)
}

// Patience is how long a test waits for something that should take a moment.
const Patience = 30 * time.Second

// Root is the folder of the checkout.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..")
}

// Tool returns the path of a program that scripts/deps.sh provides.
func Tool(t T, name string) string {
	t.Helper()
	path, err := filepath.EvalSymlinks(filepath.Join(Root(), ".deps", "bin", name))
	if err != nil {
		t.Fatalf("%s is missing: run \"make deps\"", name)
	}
	return path
}

// Until waits for a condition, and fails with what was awaited if it does not come.
func Until(t T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// FreeAddress returns a loopback address that stays this caller's until the test ends, also while a server on it is restarted.
func FreeAddress(t T) string {
	t.Helper()
	address, release, err := port.Reserve()
	Must(t, err)
	t.Cleanup(release)
	return address
}

// Port is the port of an address.
func Port(address string) string {
	_, number, _ := net.SplitHostPort(address)
	return number
}

// Must fails the test on an error.
func Must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// Write writes a file, and returns its path.
func Write(t T, folder, name, content string) string {
	t.Helper()
	path := filepath.Join(folder, name)
	Must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// Process is a child that ends with the test, or with the test's process.
type Process struct {
	cmd    *exec.Cmd
	exited chan struct{}
	mutex  sync.Mutex
	output bytes.Buffer
}

// crash finds the start of a report by Go's runtime or its race detector. Even a test that kills the process anyway must fail on one.
var crash = regexp.MustCompile(`(?m)^(WARNING: DATA RACE|panic: |fatal error: |SIG[A-Z]+: )`)

// Start runs cmd. Output that cmd does not redirect is kept, and shown if the test fails.
func Start(t T, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{cmd: cmd, exited: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = p
	}
	if cmd.Stderr == nil {
		cmd.Stderr = p
	}
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Pdeathsig, cmd.SysProcAttr.Setpgid = syscall.SIGKILL, true
	cmd.WaitDelay = time.Second
	Must(t, cmd.Start())
	go func() {
		_ = cmd.Wait()
		close(p.exited)
	}()
	t.Cleanup(func() {
		p.Kill()
		if at := crash.FindStringIndex(p.Output()); at != nil {
			t.Fatalf("%s has crashed, or has a data race:\n%.8000s", filepath.Base(cmd.Path), p.Output()[max(0, at[0]-1000):])
		}
		if output := p.Output(); t.Failed() && output != "" {
			t.Logf("%s said:\n%s", filepath.Base(cmd.Path), output[max(0, len(output)-6000):])
		}
	})
	return p
}

// Write keeps the process's output.
func (p *Process) Write(data []byte) (int, error) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return p.output.Write(data)
}

// Output is what the process has printed.
func (p *Process) Output() string {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return p.output.String()
}

// PID is the process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Memory reads a line of the process's status, such as VmRSS, in MiB.
func (p *Process) Memory(name string) float64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
	_, line, _ := strings.Cut(string(status), name+":")
	kilobytes := math.NaN()
	_, _ = fmt.Sscan(line, &kilobytes)
	return kilobytes / 1024
}

// Exited is closed when the process has ended.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Wait returns the exit code once the process has ended.
func (p *Process) Wait() int {
	<-p.exited
	return p.cmd.ProcessState.ExitCode()
}

// Signal sends a signal.
func (p *Process) Signal(signal syscall.Signal) { _ = p.cmd.Process.Signal(signal) }

// Kill ends the process with no warning.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	p.Wait()
}

// Stop asks the process to end, and returns its exit code.
func (p *Process) Stop() int {
	p.Signal(syscall.SIGTERM)
	return p.Wait()
}

// Freeze suspends the process, and leaves its sockets open.
func (p *Process) Freeze() { p.Signal(syscall.SIGSTOP) }

// Thaw undoes Freeze.
func (p *Process) Thaw() { p.Signal(syscall.SIGCONT) }

// AwaitListening waits until the process takes connections on a TCP address.
func (p *Process) AwaitListening(t T, address string) {
	t.Helper()
	Until(t, filepath.Base(p.cmd.Path)+" listens on "+address, func() bool {
		select {
		case <-p.exited:
			t.Fatalf("%s ended at its start:\n%s", p.cmd.Path, p.Output())
		default:
		}
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
}

// FillDisk makes every write to a file fail for the process, through its limit on file size.
func (p *Process) FillDisk() { p.limitFiles(0) }

// FreeDisk undoes FillDisk.
func (p *Process) FreeDisk() { p.limitFiles(unix.RLIM_INFINITY) }

func (p *Process) limitFiles(size uint64) {
	_ = unix.Prlimit(p.PID(), unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: size, Max: unix.RLIM_INFINITY}, nil)
}
