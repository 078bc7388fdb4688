package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"github.com/sluice-bridge/sluice/internal/app"
	"github.com/sluice-bridge/sluice/internal/config"
)

type server func(context.Context, *config.Config, *zap.Logger, io.Writer) error

func serves(s *settings, serve server) func(*cobra.Command, []string) error {
	return does(func(ctx context.Context, _ []string) error {
		cfg, err := s.load()
		if err != nil {
			return err
		}
		return serve(ctx, cfg, app.NewLog(cfg.Log, os.Stderr), os.Stdout)
	})
}

func runCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "run", Short: "Run the bridge", Args: cobra.NoArgs,
		Example: `  sluice run --config sluice.toml
  sluice run --broker 127.0.0.1:1883 --forward 'robots/#'
  sluice run --forward 'robots/#' --zenoh-listen tcp/127.0.0.1:7447`,
	}
	command.RunE = serves(settingsOf(command, brokerFlag, forwardFlag, policiesFlag, zenohConnectFlag, zenohListenFlag, httpFlag, stateFlag, nodeFlag), app.Run)
	return command
}

func consoleCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "console", Short: "Serve the console alone, from the policy store and Redis", Args: cobra.NoArgs,
		Example: "  sluice console --config sluice.toml --http 127.0.0.1:8081",
	}
	command.RunE = serves(settingsOf(command, policiesFlag, httpFlag), app.RunConsole)
	return command
}

func retireCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "retire", Short: "Drain a stopped node's sessions and end them for good", Args: cobra.NoArgs,
		Long: `A node that is away keeps its share at the broker. This connects in its name, unsubscribes,
forwards what the broker and its spool still hold, and ends its sessions.

Run it on the node's own state folder if you can. With --node-id it works from any node,
but cannot reach the spool, nor filters of rows that were removed since the node stopped.`,
		Example: "  sluice retire --config sluice.toml\n  sluice retire --config sluice.toml --node-id 3",
	}
	s, asJSON := settingsOf(command, brokerFlag, forwardFlag, policiesFlag, zenohConnectFlag, stateFlag), jsonFlag(command)
	node := command.Flags().Int("node-id", 0, "the `number` of the node, if it is not the configured one")
	timeout := command.Flags().Duration("timeout", 10*time.Minute, "give up after this long")
	command.RunE = does(func(ctx context.Context, _ []string) error {
		cfg, err := s.load()
		if err != nil {
			return err
		}
		if command.Flags().Changed("node-id") && *node != cfg.NodeID {
			// A folder that lasts, since what is spooled there has been acknowledged.
			if cfg.NodeID = *node; !command.Flags().Changed(stateFlag.name) {
				cfg.StateDir = filepath.Join(cfg.StateDir, "retire-"+strconv.Itoa(*node))
			}
		}
		ctx, cancel := context.WithTimeout(ctx, *timeout)
		defer cancel()
		forwarded, err := app.Retire(ctx, cfg, app.NewLog(cfg.Log, os.Stderr))
		switch {
		case err != nil:
			return err
		case *asJSON:
			return printJSON(os.Stdout, map[string]uint64{"node_id": uint64(cfg.NodeID), "forwarded": forwarded})
		}
		fmt.Printf("Node %d is retired. %d messages were left, and are forwarded.\n", cfg.NodeID, forwarded)
		return nil
	})
	return command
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
		answer, err := fetch(ctx, app.LocalURL(cfg.HTTP.Listen)+probe, "")
		fmt.Print(string(answer))
		return err
	})
	return command
}

// fetch asks the node on this machine, never through a proxy.
func fetch(ctx context.Context, url, token string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	client := http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Do(request)
	if err != nil {
		return nil, fmt.Errorf("no Sluice answers: %w", err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answers %s", url, response.Status)
	}
	return io.ReadAll(response.Body)
}
