package state

import (
	"encoding/json"
	"errors"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"
)

// The notes. That of a broker's clients has the bridge's name after this.
const (
	WatchedNote = "watched-topics"
	ClientsNote = "clients-"
)

func isNote(file string) bool {
	name, isJSON := strings.CutSuffix(file, ".json")
	return isJSON && (name == WatchedNote || strings.HasPrefix(name, ClientsNote))
}

// Note is a JSON file in the state folder, for what is good to know after a restart and no loss of messages to forget.
// It is written whole, apart from the databases, so that the message path never waits for it.
type Note[T any] struct{ path string }

// NewNote names a note in a folder. Without a folder it keeps nothing.
func NewNote[T any](folder, name string) Note[T] {
	if folder == "" {
		return Note[T]{}
	}
	return Note[T]{filepath.Join(folder, url.PathEscape(name)+".json")}
}

// Read returns the note's value, or the zero value if it was never written.
func (n Note[T]) Read() (value T, err error) {
	data, err := os.ReadFile(n.path)
	if errors.Is(err, fs.ErrNotExist) {
		return value, nil
	}
	if err == nil {
		err = json.Unmarshal(data, &value)
	}
	return value, err
}

// Write replaces the note in one step.
func (n Note[T]) Write(value T) error {
	data, err := json.Marshal(value)
	if err != nil || n.path == "" {
		return err
	}
	return renameio.WriteFile(n.path, data, 0o600, renameio.WithTempDir(filepath.Dir(n.path)))
}
