//go:build image

package shipping

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sluice-bridge/sluice/test/rig"
)

// scripts/base-images.sh makes these.
const buildBase, runtimeBase = "localhost/sluice-base-build", "localhost/sluice-base-runtime"

func buildah(args ...string) *exec.Cmd { return command("", "buildah", args...) }

// newContainer returns a way to run commands in a container that shares this machine's loopback.
func newContainer(t *testing.T, image string, options ...string) func(args ...string) *exec.Cmd {
	name := strings.TrimSpace(output(t, buildah("from", "--pull-never", image)))
	t.Cleanup(func() { output(t, buildah("rm", name)) })
	return func(args ...string) *exec.Cmd {
		return buildah(slices.Concat([]string{"run", "--network", "host"}, options, []string{name, "--"}, args)...)
	}
}

func addresses(t *testing.T, broker *rig.Mosquitto, router *rig.Router) []string {
	return []string{
		"--env", "SLUICE_BROKER=" + broker.Address, "--env", "SLUICE_ZENOH_CONNECT=tcp/" + router.Address,
		"--env", "SLUICE_HTTP_LISTEN=" + rig.FreeAddress(t), "--env", "SLUICE_FORWARD=robots/#",
	}
}

// serve starts Sluice, and stops it before its container is removed.
func serve(t *testing.T, run, ready func() *exec.Cmd) {
	process := rig.Start(t, run())
	t.Cleanup(func() { process.Stop() })
	rig.Until(t, "Sluice is ready", func() bool { return ready().Run() == nil })
}

func TestContainerImage(t *testing.T) {
	const image = "localhost/sluice-test"
	output(t, buildah("build", "--pull-never", "--format", "docker", "--network", "host", "--tag", image, "--build-arg", "GO_IMAGE="+buildBase,
		"--build-arg", "MICROMAMBA_IMAGE="+buildBase, "--build-arg", "RUNTIME_IMAGE="+runtimeBase, freshClone(t)))
	t.Cleanup(func() { output(t, buildah("rmi", image)) })

	var inspected struct {
		Manifest string
		Docker   struct {
			Config struct {
				Entrypoint, Cmd []string
				Healthcheck     struct{ Test []string }
			}
		}
	}
	rig.Must(t, json.Unmarshal([]byte(output(t, buildah("inspect", "--type", "image", image))), &inspected))
	var manifest struct{ Layers []struct{ Size int } }
	rig.Must(t, json.Unmarshal([]byte(inspected.Manifest), &manifest))
	size := 0
	for _, layer := range manifest.Layers {
		size += layer.Size
	}
	t.Logf("the layers hold %.1f MB, uncompressed", float64(size)/1e6)
	if size > 150e6 {
		t.Error("the image is over 150 MB")
	}

	broker, router, config := rig.StartMosquitto(t), rig.StartRouter(t), inspected.Docker.Config
	in := newContainer(t, image, addresses(t, broker, router)...)
	if user, err := strconv.Atoi(strings.TrimSpace(output(t, in("id", "-u")))); err != nil || user == 0 {
		t.Errorf("the user is %d (%v), want one that is not root", user, err)
	}
	healthcheck := config.Healthcheck.Test[1:]
	refusal(t, in(healthcheck...), "no Sluice answers")
	output(t, in("touch", "/var/lib/sluice/started"))
	serve(t, func() *exec.Cmd { return in(slices.Concat(config.Entrypoint, config.Cmd)...) },
		func() *exec.Cmd { return in("sluice", "healthcheck", "--ready") })
	output(t, in(healthcheck...))
	forwards(t, rig.NewDevice(t, broker.Address), router)

	// buildah has no read-only root, so this looks for what would have needed one that can be written.
	written := output(t, in("sh", "-c", "find / -xdev -user $(id -u) -newer /var/lib/sluice/started ! -path '/var/lib/sluice*' ! -path /dev ! -path /proc 2>/dev/null || true"))
	if written != "" {
		t.Errorf("written outside the volume:\n%s", written)
	}
}

func TestContainerWithTheDeb(t *testing.T) {
	clone := freshClone(t)
	output(t, command(clone, "make", "package"))
	rig.Must(t, os.Rename(only(t, clone, "dist/*.deb"), filepath.Join(clone, "dist/sluice.deb")))
	broker, router := rig.StartMosquitto(t), rig.StartRouter(t)
	in := newContainer(t, runtimeBase, append(addresses(t, broker, router), "--volume", filepath.Join(clone, "dist")+":/dist:ro")...)

	output(t, in("dpkg", "--install", "/dist/sluice.deb"))
	token := output(t, in("cat", "/etc/sluice/token"))
	output(t, in("dpkg", "--install", "/dist/sluice.deb"))
	if len(token) < 32 || strings.Count(token, "\n") != 1 || output(t, in("cat", "/etc/sluice/token")) != token {
		t.Error("want a long token on one line, which an upgrade keeps")
	}
	refusal(t, in("setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups", "cat", "/etc/sluice/token"), "Permission denied")

	t.Run("as its user", func(t *testing.T) {
		sluice := func(args ...string) *exec.Cmd {
			return in(slices.Concat([]string{"setpriv", "--reuid=sluice", "--regid=sluice", "--clear-groups", "sluice"}, args, []string{"--config", "/etc/sluice/sluice.toml"})...)
		}
		serve(t, func() *exec.Cmd { return sluice("run") }, func() *exec.Cmd { return sluice("healthcheck", "--ready") })
		forwards(t, rig.NewDevice(t, broker.Address), router)
	})

	output(t, in("dpkg", "--purge", "sluice"))
	output(t, in("sh", "-c", "test ! -e /etc/sluice/token && test ! -e /usr/lib/sluice && test -e /var/lib/sluice/policies.json"))
}
