package cli

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice-bridge/sluice/experiment/watch"
	"github.com/sluice-bridge/sluice/forward/meshclient"
)

// called is what call prints with --json.
type called struct {
	Outcome      string             `json:"outcome"`
	Answer       *watch.Observation `json:"answer,omitempty"`
	Error        string             `json:"error,omitempty"`
	Milliseconds float64            `json:"milliseconds"`
}

func callCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "call TOPIC [PAYLOAD]", Short: "Ask a device through the mesh, and print its answer", Args: cobra.RangeArgs(1, 2),
		Long: `The topic's row needs a "reply". The payload is the argument, or --file, or a pipe, and otherwise empty.

Exit codes: 0 answered, 1 an error or no answer in time, 2 bad usage, 3 nobody listens.`,
		Example: `  sluice call cmnd/lamp/POWER TOGGLE
  sluice call doors/d1/open '{"seconds": 5}' --json
  sluice call /tasmota/lamp/set_power '{"data": true}' --type std_srvs/srv/SetBool`,
	}
	s, d, asJSON := settingsOf(command, append([]settingFlag{zenohConnectFlag, policiesFlag}, loginFlags...)...), draftOf(command), jsonFlag(command)
	timeout := command.Flags().Duration("timeout", 0, "give up after this long (default: the row's timeout_ms)")
	command.RunE = does(func(ctx context.Context, args []string) error {
		if *timeout < 0 {
			return usagef("--timeout must not be negative")
		}
		if len(args) == 1 && d.file == "" && !piped() {
			args = append(args, "")
		}
		if err := d.complete(args); err != nil {
			return err
		}
		answer, took, err := s.call(ctx, d, *timeout)
		switch {
		case errors.As(err, new(usageError)):
		case *asJSON:
			_ = printJSON(os.Stdout, outcomeOf(answer, took, err))
		case err == nil:
			say(os.Stdout, "%s", answer.Content())
		}
		return err
	})
	return command
}

func (s *settings) call(ctx context.Context, d *draft, timeout time.Duration) (answer watch.Observation, took time.Duration, err error) {
	workspace, err := s.meshWorkspace(ctx)
	if err != nil {
		return answer, 0, err
	}
	request, err := d.inMesh(workspace)
	if err != nil {
		return answer, 0, err
	}
	if d.rosType != "" && !isService(request) {
		return answer, 0, usagef(`%s is a message, and no service: use "sluice pub --mesh"`, d.rosType)
	}
	session, err := s.joinMesh(workspace.Config)
	if err != nil {
		return answer, 0, err
	}
	defer session.Close()
	if timeout > 0 {
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	start := time.Now()
	reply, err := meshclient.Call(ctx, session, request)
	return watch.OfSample(reply, workspace), time.Since(start), err
}

func outcomeOf(answer watch.Observation, took time.Duration, err error) called {
	result := called{Outcome: "failed", Milliseconds: float64(took.Microseconds()) / 1000}
	if err == nil {
		result.Outcome, result.Answer = "answered", &answer
		return result
	}
	if errors.Is(err, meshclient.ErrUnheard) {
		result.Outcome = "unheard"
	}
	result.Error = err.Error()
	return result
}
