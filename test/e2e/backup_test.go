package e2e

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/sluice-bridge/sluice/node"
	"github.com/sluice-bridge/sluice/test/rig"
)

// restore follows the manual.
func restore(t *testing.T, s *rig.Sluice, archive string) {
	t.Helper()
	loseFolder(t, s)
	folder := filepath.Join(s.Folder, "sluice-state")
	rig.Must(t, os.Mkdir(folder, 0o700))
	rig.Must(t, exec.Command("tar", "-xf", filepath.Join(s.Folder, archive), "-C", folder).Run())
}

func TestABackupOfABusyNodeIsRestored(t *testing.T) {
	t.Parallel()
	s := rig.StartStack(t, options{Top: quickReplay, Broker: []string{rig.Roomy}}, "n", "busy")
	samples, device := listen(s), s.Device()
	s.MeshLink.Silence()
	device.Count("n", 1, 0, 300)
	awaitSpool(t, s.Sluice, 300)

	var result rig.Result
	done := make(chan struct{})
	go func() {
		defer close(done)
		result = s.Run("backup", "busy.tar")
	}()
	for running := true; running; {
		device.Count("busy", 1, 0, 10)
		select {
		case <-done:
			running = false
		default:
		}
	}
	equal(t, "the backup", result, rig.Result{Stdout: result.Stdout})
	status, _ := s.Request(http.MethodGet, node.BackupPath, "")
	equal(t, "a backup with the console's token", status, http.StatusForbidden)

	s.Kill()
	restore(t, s.Sluice, "busy.tar")
	rig.Write(t, s.Folder, "policies.json", "so that the rows can only be the last good set")
	s.MeshLink.Cut()
	s.MeshLink.Restore()
	s.Start()
	numbered(t, samples, "n", 300)
}

func TestABackupOfAStoppedNode(t *testing.T) {
	t.Parallel()
	s := rig.NewStack(t, options{Top: quickReplay}, "n")
	contains(t, "a backup before the first run", s.Run("backup", "state.tar").Stderr, "no state to back up")
	s.Start()
	samples := listen(s)
	s.MeshLink.Silence()
	s.Device().Count("n", 1, 0, 10)
	awaitSpool(t, s.Sluice, 10)
	s.Stop()
	contains(t, "a backup over another file", s.Run("backup", "sluice-state/spool.db").Stderr, "is not a backup")
	for range 2 {
		equal(t, "the exit code", s.Run("backup", "state.tar").Code, 0)
	}
	info, err := os.Stat(filepath.Join(s.Folder, "state.tar"))
	rig.Must(t, err)
	equal(t, "the archive's mode", info.Mode(), 0o600)
	rig.Write(t, s.Folder, "piped.tar", s.Run("backup", "-").Stdout)

	restore(t, s.Sluice, "piped.tar")
	s.MeshLink.Cut()
	s.MeshLink.Restore()
	s.Start()
	numbered(t, samples, "n", 10)
}
