package state

import (
	"encoding/json"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

// LocalAPI is how a command that can read the state folder reaches the running node's API.
type LocalAPI struct {
	URL   string `json:"url"`
	Token string `json:"token"`
	// Forward is the node's policies.forward, which a command's settings lack if it came from a flag.
	Forward []string `json:"forward,omitempty"`
}

func localAPIPath(folder string) string { return filepath.Join(folder, "api.json") }

// WriteLocalAPI writes api.json in a folder, readable only by its owner, until remove is called.
func WriteLocalAPI(folder string, api LocalAPI) (remove func(), err error) {
	data, _ := json.Marshal(api)
	return func() { _ = os.Remove(localAPIPath(folder)) }, renameio.WriteFile(localAPIPath(folder), data, 0o600, renameio.WithTempDir(folder))
}

// ReadLocalAPI returns the API of the node that runs, or last ran, on a folder.
func ReadLocalAPI(folder string) (api LocalAPI, err error) {
	data, err := os.ReadFile(localAPIPath(folder))
	if err == nil {
		err = json.Unmarshal(data, &api)
	}
	return api, err
}
