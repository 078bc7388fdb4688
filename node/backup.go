package node

import (
	"crypto/subtle"
	"io"
	"net/http"
	"time"

	"go.uber.org/zap"

	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/state"
)

// BackupPath is where a running node serves its backup.
const BackupPath = "/local/backup"

// backupStall ends a backup whose reader has stopped, since a database cannot grow while it is being copied.
const backupStall = 10 * time.Second

// Backup writes the archive of a state folder that no other process has open, with the policy file if that lies in it.
func Backup(out io.Writer, cfg *config.Config) error {
	return state.Backup(out, cfg.StateDir, cfg.Policies.File)
}

// backupHandler takes only the token of api.json. A backup holds payloads, and whoever has that token can read the folder anyway.
func (w *web) backupHandler() http.HandlerFunc {
	return func(response http.ResponseWriter, request *http.Request) {
		if subtle.ConstantTimeCompare([]byte(request.Header.Get("Authorization")), []byte("Bearer "+w.localAPI().Token)) != 1 {
			http.Error(response, `only "sluice backup", with access to the state folder, may ask for this`, http.StatusForbidden)
			return
		}
		if err := Backup(pacedWriter{response}, w.config); err != nil {
			w.log.Warn("the backup failed", zap.Error(err))
			panic(http.ErrAbortHandler) // cuts the connection, so that a part cannot pass for the whole
		}
	}
}

// A pacedWriter gives each write backupStall, in place of the server's limit on the whole answer.
type pacedWriter struct{ response http.ResponseWriter }

func (p pacedWriter) Write(data []byte) (int, error) {
	if err := http.NewResponseController(p.response).SetWriteDeadline(time.Now().Add(backupStall)); err != nil {
		return 0, err
	}
	return p.response.Write(data)
}
