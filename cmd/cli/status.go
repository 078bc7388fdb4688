package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/state"
	"github.com/sluice-bridge/sluice/node"
	"github.com/sluice-bridge/sluice/policy"
)

var errNoNode = errors.New("no node is running on this state folder")

// rowsWithStatus returns the rows with what the nodes say of them. The file holds
// no status, so there it asks the running node, and gives errNoNode with the rows if there is none.
func rowsWithStatus(ctx context.Context, cfg *config.Config, store node.Store) ([]policy.Row, error) {
	if store.Supabase != nil {
		snapshot, err := store.Supabase.LoadWithStatus(ctx)
		return snapshot.Rows, err
	}
	snapshot, err := store.Load(ctx)
	if err != nil {
		return nil, err
	}
	type rowStatus struct {
		ID       string       `json:"id"`
		Rev      int64        `json:"rev"`
		Status   policy.State `json:"status"`
		Detail   string       `json:"status_detail"`
		ReadOnly bool         `json:"read_only"`
	}
	var live []rowStatus
	api, err := state.ReadLocalAPI(cfg.StateDir)
	if err == nil {
		var answer []byte
		answer, err = fetch(ctx, api.URL+"/api/v1/policies", api.Token)
		if err == nil {
			err = json.Unmarshal(answer, &live)
		}
	}
	byID := make(map[string]rowStatus, len(live))
	for _, s := range live {
		if !s.ReadOnly {
			byID[s.ID] = s
		}
	}
	// One row can change another's status, so the node's word counts only once it has the whole file.
	current := len(byID) == len(snapshot.Rows) && !slices.ContainsFunc(snapshot.Rows, func(row policy.Row) bool { return byID[row.ID].Rev != row.Rev })
	snapshot.Rows = slices.Clone(snapshot.Rows)
	for i := range snapshot.Rows {
		row := &snapshot.Rows[i]
		if s := byID[row.ID]; current {
			row.Status, row.StatusDetail = s.Status, s.Detail
		} else if fault := row.Check(); fault != nil {
			row.Status, row.StatusDetail = policy.Error, fault.Error()
		}
	}
	if err != nil {
		return snapshot.Rows, errNoNode
	}
	return snapshot.Rows, nil
}

func shownStatus(row policy.Row) string {
	if !row.Enabled {
		return "disabled"
	}
	return string(row.Status)
}

func healthcheckCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "healthcheck", Short: "Ask the running process whether it is alive", Args: cobra.NoArgs,
		Example: "  sluice healthcheck\n  sluice healthcheck --ready",
	}
	s := settingsOf(command, httpFlag)
	ready := command.Flags().Bool("ready", false, "ask /readyz, not /healthz")
	command.RunE = does(func(ctx context.Context, _ []string) error {
		cfg, err := s.load()
		if err != nil {
			return errors.New(err.Error()) // Docker reserves exit code 2
		}
		probe := "/healthz"
		if *ready {
			probe = "/readyz"
		}
		answer, err := fetch(ctx, node.LocalURL(cfg.HTTP.Listen)+probe, "")
		fmt.Print(string(answer))
		return err
	})
	return command
}

// fetch returns a short answer of the node on this machine.
func fetch(ctx context.Context, url, token string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	var answer bytes.Buffer
	err := download(ctx, &answer, url, token)
	return answer.Bytes(), err
}

// download copies an answer of the node on this machine, never through a proxy.
func download(ctx context.Context, to io.Writer, url, token string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true, ResponseHeaderTimeout: 10 * time.Second}}
	response, err := client.Do(request)
	if err != nil {
		return fmt.Errorf("no Sluice answers: %w", err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answers %s", url, response.Status)
	}
	_, err = io.Copy(to, response.Body)
	return err
}
