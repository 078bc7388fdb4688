package cli

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/state"
	"github.com/sluice-bridge/sluice/node"
)

var errNoNode = errors.New("no node is running on this state folder")

// A refusal is an error that a running Sluice answered with.
type refusal struct {
	status int
	error
}

// api is a running Sluice, and the token that opens it.
type api state.LocalAPI

// localAPI is the node that runs on the state folder.
func localAPI(cfg *config.Config) (api, error) {
	found, err := state.ReadLocalAPI(cfg.StateDir)
	if errors.Is(err, fs.ErrNotExist) {
		err = errNoNode
	}
	return api(found), err
}

// urlFlag lets a command ask a Sluice on another machine.
func urlFlag(command *cobra.Command) *string {
	return command.Flags().String("url", "", "ask the console at this `address`, with the token of http.token (default: the node on the state folder)")
}

// findAPI prefers an address that was given, then the node on the state folder, and then whatever listens at http.listen.
func findAPI(cfg *config.Config, address string) (api, error) {
	token, err := cfg.HTTP.Token.Read()
	if err != nil {
		return api{}, usageError{cfg.Blame("http.token_file", err)}
	}
	token = strings.TrimSpace(token)
	if address != "" {
		switch parsed, err := url.Parse(address); {
		case err != nil || parsed.Host == "" || parsed.User != nil || parsed.Scheme != "http" && parsed.Scheme != "https":
			return api{}, usagef("--url must be the console's address without a login, such as http://10.0.0.5:8080")
		case token == "":
			return api{}, usagef("--url needs that console's token: set SLUICE_HTTP_TOKEN, or http.token")
		default:
			return api{URL: parsed.Scheme + "://" + parsed.Host + strings.TrimSuffix(parsed.Path, "/"), Token: token}, nil
		}
	}
	found, err := localAPI(cfg)
	switch {
	case err == nil:
		return found, nil
	case token != "":
		return api{URL: node.LocalURL(cfg.HTTP.Listen), Token: token}, nil
	case errors.Is(err, errNoNode):
		return found, fmt.Errorf("no node is running on %s: start one, name its folder with --config or --state-dir, or give --url", cfg.StateDir)
	}
	return found, fmt.Errorf("%w: run this as the node's user, or set SLUICE_HTTP_TOKEN", err)
}

// get decodes the answer to a path under /api/v1.
func (a api) get(ctx context.Context, path string, into any) error {
	answer, err := fetch(ctx, a.URL+"/api/v1"+path, a.Token)
	if err == nil && json.Unmarshal(answer, into) != nil {
		err = fmt.Errorf("%s does not answer as this version of Sluice does: check the address, and use the node's own version of this command", a.URL)
	}
	return err
}

// fetch returns a short answer of a running Sluice.
func fetch(ctx context.Context, url, token string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	var answer bytes.Buffer
	err := download(ctx, &answer, url, token)
	return answer.Bytes(), err
}

// download copies an answer of a running Sluice, never through a proxy.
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
		return fmt.Errorf("no Sluice answers at %s (%w): start it, or check the address", request.URL.Host, errors.Unwrap(err))
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		var said struct {
			Error string `json:"error"`
		}
		_ = json.NewDecoder(io.LimitReader(response.Body, 64<<10)).Decode(&said) // without it, the status has to do
		return refusal{response.StatusCode, errors.New(cmp.Or(said.Error, url+" answers "+response.Status))}
	}
	_, err = io.Copy(to, response.Body)
	return err
}
