package rig

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"syscall"
)

var built sync.Map // target to func() (string, error)

type target struct {
	pkg  string
	race bool
}

// Build compiles one of the project's programs, once for each test process, and returns its path.
// It has the race detector if the test has.
func Build(t T, pkg string) string {
	t.Helper()
	info, _ := debug.ReadBuildInfo()
	return buildOnce(t, target{pkg, slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})})
}

// BuildAsShipped is Build without the race detector.
func BuildAsShipped(t T, pkg string) string {
	t.Helper()
	return buildOnce(t, target{pkg: pkg})
}

func buildOnce(t T, wanted target) string {
	t.Helper()
	once, _ := built.LoadOrStore(wanted, sync.OnceValues(wanted.build))
	path, err := once.(func() (string, error))()
	if err != nil {
		t.Fatalf("go build %s: %v: %s", wanted.pkg, err, path)
	}
	return path
}

func (wanted target) build() (pathOrOutput string, err error) {
	race := fmt.Sprint("-race=", wanted.race)
	folder := filepath.Join(Root(), ".deps", "built", race[1:])
	if err := os.MkdirAll(folder, 0o755); err != nil {
		return "", err
	}
	// The tests of several packages run at once.
	lock, err := os.Open(folder)
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return "", err
	}
	path := filepath.Join(folder, filepath.Base(wanted.pkg))
	cmd := exec.Command("go", "build", race, "-o", path, wanted.pkg)
	cmd.Dir = Root()
	if output, err := cmd.CombinedOutput(); err != nil {
		return string(output), err
	}
	return path, nil
}
