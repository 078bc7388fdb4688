package state

import (
	"encoding/json"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

// Door is how a command that can read the state folder reaches the running node's API.
type Door struct {
	URL   string `json:"url"`
	Token string `json:"token"`
}

func doorPath(folder string) string { return filepath.Join(folder, "api.json") }

// WriteDoor leaves the door in a folder, for its owner alone, until remove is called.
func WriteDoor(folder string, door Door) (remove func(), err error) {
	data, _ := json.Marshal(door)
	return func() { _ = os.Remove(doorPath(folder)) }, renameio.WriteFile(doorPath(folder), data, 0o600, renameio.WithTempDir(folder))
}

// ReadDoor returns the door of the node that runs, or last ran, on a folder.
func ReadDoor(folder string) (door Door, err error) {
	data, err := os.ReadFile(doorPath(folder))
	if err == nil {
		err = json.Unmarshal(data, &door)
	}
	return door, err
}
