package rig

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// SmallDisk is a real file system of a few megabytes. It is mounted in a namespace of its own, so it needs no privilege.
type SmallDisk struct {
	Path string // its root, as every process of this user sees it
	t    T
}

// NewSmallDisk mounts one.
func NewSmallDisk(t T, size int) *SmallDisk {
	t.Helper()
	folder := t.TempDir()
	holder := exec.Command("sh", "-c", `mount -t tmpfs -o size="$1" sluice "$2" && echo mounted && exec sleep infinity`, "sh", fmt.Sprint(size), folder)
	holder.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	p := Start(t, holder)
	Until(t, "the disk is mounted", func() bool { return p.Output() != "" })
	if !strings.HasPrefix(p.Output(), "mounted") {
		t.Fatalf("cannot mount a tmpfs (%s): allow unprivileged user namespaces, or run the tests as root", p.Output())
	}
	return &SmallDisk{fmt.Sprintf("/proc/%d/root%s", p.PID(), folder), t}
}

// Fill takes all the space that is left, as another program might.
func (d *SmallDisk) Fill() {
	d.t.Helper()
	file, err := os.OpenFile(filepath.Join(d.Path, "filler"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	Must(d.t, err)
	defer file.Close()
	for block := make([]byte, 1<<20); err == nil; {
		_, err = file.Write(block)
	}
	if !errors.Is(err, syscall.ENOSPC) {
		Must(d.t, err)
	}
}

// Free undoes Fill.
func (d *SmallDisk) Free() { _ = os.Remove(filepath.Join(d.Path, "filler")) }

// Used is how many bytes the disk holds.
func (d *SmallDisk) Used() int64 {
	d.t.Helper()
	var disk syscall.Statfs_t
	Must(d.t, syscall.Statfs(d.Path, &disk))
	return int64(disk.Blocks-disk.Bfree) * disk.Bsize
}

// FillOwnDisk makes every write of this process to a file fail, until free is called. No other test may run meanwhile.
func FillOwnDisk(t T) (free func()) {
	t.Helper()
	var before unix.Rlimit
	Must(t, unix.Getrlimit(unix.RLIMIT_FSIZE, &before))
	Must(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Max: before.Max}))
	return func() { Must(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &before)) }
}
