package rig

import (
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
)

var built sync.Map // package to func() (string, error)

// Build compiles one of the project's programs, once for each test process, and returns its path.
func Build(t T, pkg string) string {
	t.Helper()
	once, _ := built.LoadOrStore(pkg, sync.OnceValues(func() (string, error) { return build(pkg) }))
	path, err := once.(func() (string, error))()
	if err != nil {
		t.Fatalf("go build %s: %v: %s", pkg, err, path)
	}
	return path
}

func build(pkg string) (pathOrOutput string, err error) {
	folder := filepath.Join(Root(), ".deps", "built")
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
	path := filepath.Join(folder, filepath.Base(pkg))
	cmd := exec.Command("go", "build", "-o", path, pkg)
	cmd.Dir = Root()
	if output, err := cmd.CombinedOutput(); err != nil {
		return string(output), err
	}
	return path, nil
}
