package shipping

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/sluice-bridge/sluice/test/rig"
)

// freshClone clones the checkout, and gives the clone the files that a commit of all changes would hold.
func freshClone(t *testing.T) string {
	t.Helper()
	clone := filepath.Join(t.TempDir(), "sluice")
	output(t, command(rig.Root(), "git", "clone", "--quiet", "--no-checkout", ".", clone))
	listed := output(t, command(rig.Root(), "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"))
	for name := range strings.SplitSeq(strings.TrimSuffix(listed, "\x00"), "\x00") {
		info, err := os.Stat(source(name))
		if os.IsNotExist(err) {
			continue // deleted, and not yet committed
		}
		rig.Must(t, err)
		path := filepath.Join(clone, name)
		rig.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		rig.Must(t, os.WriteFile(path, []byte(read(t, source(name))), info.Mode()))
	}
	return clone
}

func TestInstallationsOutliveTheCheckout(t *testing.T) {
	t.Parallel()
	clone, prefix, unpacked, root := freshClone(t), filepath.Join(t.TempDir(), "my tools"), t.TempDir(), t.TempDir()
	build := command(clone, "make", "install", "package", "PREFIX="+prefix, "VERSION=v1.2.3-rc1")
	// The clone takes what the checkout has already fetched, so that this needs no network.
	build.Env = append(build.Env, "ZENOH_PREFIX="+only(t, source(".deps"), "zenoh-c-*[0-9]"),
		"PATH="+source(".deps/bin")+":"+os.Getenv("PATH"), "npm_config_prefer_offline=true")
	output(t, build)

	deb := only(t, clone, "dist/*.deb")
	contains(t, output(t, command(root, "dpkg-deb", "--field", deb)), "Version: 1.2.3~rc1\n", "libc6 (>= 2.")
	output(t, command(root, "dpkg-deb", "--extract", deb, "."))
	output(t, command(unpacked, "tar", "--strip-components=1", "-xzf", only(t, clone, "dist/*.tar.gz")))

	rig.Must(t, os.RemoveAll(filepath.Join(clone, "bin/release/licenses/zenoh-c")))
	refusal(t, command(clone, "scripts/package.sh", "bin/release", "1.2.3"), "without its licences")
	rig.Must(t, os.RemoveAll(clone))

	t.Run("make install", func(t *testing.T) {
		runInstalled(t, prefix, "run", "--forward", "robots/#")
		checkLicenses(t, filepath.Join(prefix, "share/doc/sluice/licenses"))
	})
	t.Run("tar.gz", func(t *testing.T) {
		runInstalled(t, unpacked, "run", "--forward", "robots/#")
		checkLicenses(t, filepath.Join(unpacked, "licenses"))
	})
	t.Run("deb", func(t *testing.T) {
		// This stands in for postinst, which needs root.
		etc, state := filepath.Join(root, "etc/sluice"), t.TempDir()
		rig.Write(t, etc, "sluice.toml", strings.ReplaceAll(read(t, filepath.Join(etc, "sluice.toml")), "/var/lib/sluice", state))
		rig.Write(t, state, "policies.json", `[{"pattern": "robots/#"}]`)
		unit := read(t, filepath.Join(root, "lib/systemd/system/sluice.service"))
		start := regexp.MustCompile(`(?m)^ExecStart=/usr/bin/sluice (.*)`).FindStringSubmatch(unit)
		if start == nil {
			t.Fatalf("the unit does not start /usr/bin/sluice:\n%s", unit)
		}
		runInstalled(t, filepath.Join(root, "usr"), strings.Fields(strings.ReplaceAll(start[1], "/etc/sluice", etc))...)
		checkLicenses(t, filepath.Join(root, "usr/share/doc/sluice/licenses"))
	})
}

func runInstalled(t *testing.T, prefix string, args ...string) {
	t.Helper()
	broker, router := rig.StartMosquitto(t), rig.StartRouter(t)
	// A sourced ROS 2 has a libzenohc of its own on this path.
	ros := t.TempDir()
	rig.Write(t, ros, "libzenohc.so", "another build")
	node := rig.NewSluice(t, "")
	node.Program = filepath.Join(prefix, "bin/sluice")
	node.Env = []string{"SLUICE_BROKER=" + broker.Address, "SLUICE_ZENOH_CONNECT=tcp/" + router.Address, "LD_LIBRARY_PATH=" + ros}
	node.Start(args...)

	forwards(t, rig.NewDevice(t, broker.Address), router)
	maps := read(t, fmt.Sprintf("/proc/%d/maps", node.PID()))
	contains(t, regexp.MustCompile(`.*libzenohc.*`).FindString(maps), prefix+"/lib/")
	contains(t, node.Run("version").Stdout, "v1.2.3-rc1")
	_, page := node.Request("GET", "/", "")
	contains(t, page, "main.js")
	if code := node.Stop(); code != 0 {
		t.Errorf("it exited with %d, want 0", code)
	}
}

func checkLicenses(t *testing.T, folder string) {
	t.Helper()
	for file, want := range map[string]string{
		"zenoh-c/LICENSE":                               "Apache License",
		"zenoh-c/THIRDPARTY.yml":                        "tokio",
		"go/std/LICENSE":                                "The Go Authors",
		"go/github.com/eclipse/paho.golang/LICENSE":     "Eclipse Public License",
		"go/github.com/prometheus/client_golang/NOTICE": "Prometheus",
		"npm/preact/LICENSE":                            "MIT",
		"npm/@fontsource-variable/inter/LICENSE":        "Open Font License",
	} {
		contains(t, read(t, filepath.Join(folder, file)), want)
	}
	unlicensed, _ := os.ReadFile(filepath.Join(folder, "UNLICENSED"))
	for name := range strings.FieldsSeq(string(unlicensed)) {
		if !strings.Contains(read(t, source("docs/deploy.md")), "`"+name+"`") {
			t.Errorf("%s is shipped with no licence, and docs/deploy.md does not say so", name)
		}
	}
}
