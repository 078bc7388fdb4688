package rig

import "golang.org/x/sys/unix"

// FillOwnDisk makes every write of this process to a file fail, until free is called. No other test may run meanwhile.
func FillOwnDisk(t T) (free func()) {
	t.Helper()
	var before unix.Rlimit
	Must(t, unix.Getrlimit(unix.RLIMIT_FSIZE, &before))
	Must(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Max: before.Max}))
	return func() { Must(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &before)) }
}
