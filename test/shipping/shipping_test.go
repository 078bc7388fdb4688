// Package shipping tests what users deploy: the installed program, the packages, the image,
// the compose stacks, the Kubernetes manifests, the alerts and the dashboard.
package shipping

import (
	"bytes"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-bridge/sluice/forward/zenoh"
	"github.com/sluice-bridge/sluice/test/rig"
)

func source(path string) string { return filepath.Join(rig.Root(), path) }

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	rig.Must(t, err)
	return string(data)
}

// command prepares a program that is untouched by the caller's own settings of Sluice and make.
func command(folder, program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = folder
	cmd.Env = slices.DeleteFunc(cmd.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return strings.HasPrefix(name, "SLUICE_") || slices.Contains([]string{"MAKEFLAGS", "DESTDIR"}, name)
	})
	return cmd
}

// output runs a command that must succeed.
func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, stdout, &stderr)
	}
	return string(stdout)
}

// refusal runs a command that must fail, and checks what it says.
func refusal(t *testing.T, cmd *exec.Cmd, wants ...string) string {
	t.Helper()
	said, err := cmd.CombinedOutput()
	if err == nil {
		t.Fatalf("%s succeeded:\n%s", cmd, said)
	}
	contains(t, string(said), wants...)
	return string(said)
}

func contains(t *testing.T, got string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(got, want) {
			t.Fatalf("%q is not in:\n%.3000s", want, got)
		}
	}
}

// only returns the one file that matches a pattern.
func only(t *testing.T, folder, pattern string) string {
	t.Helper()
	found, err := fs.Glob(os.DirFS(folder), pattern)
	if err != nil || len(found) != 1 {
		t.Fatalf("%s in %s matches %q, want one file (%v)", pattern, folder, found, err)
	}
	return filepath.Join(folder, found[0])
}

// forwards publishes under robots/, and expects the message from the router.
func forwards(t *testing.T, device *rig.Device, router *rig.Router) {
	t.Helper()
	samples := rig.Join(t, router.Address).Collect("robots/**", zenoh.Live)
	device.Send("robots/r1/state", "docked")
	if got, want := samples.Lines(1)[0], "robots/r1/state docked"; got != want {
		t.Fatalf("the mesh got %q, want %q", got, want)
	}
}

// containerized prepares the binary with a container's variables, in which replacer puts local addresses.
func containerized(t *testing.T, variables map[string]string, replacer *strings.Replacer) *rig.Sluice {
	t.Helper()
	node := rig.NewSluice(t, "")
	for name, value := range variables {
		node.Env = append(node.Env, name+"="+replacer.Replace(value))
	}
	node.Env = append(node.Env, "SLUICE_HTTP_TOKEN="+rig.Token)
	return node
}
