package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice-bridge/sluice/experiment"
	"github.com/sluice-bridge/sluice/experiment/private"
	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/internal/text"
	"github.com/sluice-bridge/sluice/node"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/file"
)

// tester is the flags of test, and what it has loaded.
type tester struct {
	*settings
	live                   bool
	mosquitto              *string
	meshUser, meshPassword string
	workspace              node.Workspace
}

func mosquittoFlag(command *cobra.Command) *string {
	return command.Flags().String("mosquitto", "", "the private broker's `program` (default: mosquitto, from PATH)")
}

// untilHangup lets a command whose terminal closes remove its private servers' files, unless it runs under nohup.
func untilHangup(ctx context.Context) (context.Context, func()) {
	if signal.Ignored(syscall.SIGHUP) {
		return ctx, func() {}
	}
	return signal.NotifyContext(ctx, syscall.SIGHUP)
}

func testCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "test FILE...", Short: "Run experiments on the policies", Args: cobra.MinimumNArgs(1),
		Long: `Each file runs on a private Mosquitto, node and router, with the configuration's rows, rules and lists.
Nothing in service is touched, unless you give --live.

Exit codes: 0 all passed, 1 one failed or could not be run, 2 a mistake in a file or the configuration.`,
		Example: `  sluice test experiments/*.toml --junit report.xml
  sluice test --policies recipes/tasmota.json recipes/tasmota.toml
  sluice test --live smoke.toml`,
	}
	t := &tester{settings: settingsOf(command, append([]settingFlag{policiesFlag, forwardFlag, zenohConnectFlag}, clientFlags...)...), mosquitto: mosquittoFlag(command)}
	asJSON, flags := jsonFlag(command), command.Flags()
	flags.BoolVar(&t.live, "live", false, "use the configured brokers and mesh, and the nodes that run there")
	flags.StringVar(&t.meshUser, "mesh-username", "", "with --live, log in to the router with this `name`")
	flags.StringVar(&t.meshPassword, "mesh-password-file", "", "and the password in this `file`")
	command.MarkFlagsRequiredTogether("mesh-username", "mesh-password-file")
	junit := flags.String("junit", "", "also write the results to this `file`, as JUnit XML")
	command.RunE = does(func(ctx context.Context, files []string) error {
		ctx, stop := untilHangup(ctx)
		defer stop()
		experiments, err := t.prepare(ctx, files)
		if err != nil {
			return err
		}
		if *junit != "" { // now, so that a wrong path costs no run
			if err := startJUnit(*junit); err != nil {
				return usagef("--junit: %w", err)
			}
		}
		var results []experiment.Result
		failed := 0
		for _, e := range experiments {
			result := t.run(ctx, e)
			if !*asJSON {
				printResult(os.Stdout, result)
			}
			if !result.Passed {
				failed++
			}
			results = append(results, result)
		}
		if *asJSON {
			err = printJSON(os.Stdout, results)
		}
		if *junit != "" {
			err = errors.Join(err, writeJUnit(*junit, results))
		}
		if failed > 0 {
			err = errors.Join(err, fmt.Errorf("%d of %d experiments failed", failed, len(results)))
		}
		return err
	})
	return command
}

var liveOnlyFlags = []string{"broker", "zenoh-connect", "username", "mesh-username"}

// prepare finds every mistake that can be found before anything is started or sent.
func (t *tester) prepare(ctx context.Context, files []string) (experiments []*experiment.Experiment, err error) {
	if i := slices.IndexFunc(liveOnlyFlags, t.command.Flags().Changed); i >= 0 && !t.live {
		return nil, usagef("--%s is for --live: add that, or leave it out to test on a private broker and router", liveOnlyFlags[i])
	}
	if t.live {
		t.workspace, err = t.meshWorkspace(ctx)
	} else {
		t.workspace, err = t.policiesToTry(ctx)
	}
	if err != nil {
		return nil, err
	}
	var mistakes error
	for _, name := range files {
		e, err := experiment.Load(name, t.workspace)
		if err == nil && t.live && slices.ContainsFunc(e.Users(), func(user string) bool { return user != t.meshUser }) {
			err = fmt.Errorf("%s names the users %q, and --live has only the login of --mesh-username: give that, or test without --live", name, e.Users())
		}
		experiments, mistakes = append(experiments, e), errors.Join(mistakes, err)
	}
	if mistakes != nil {
		return nil, usageError{mistakes}
	}
	if !t.live {
		*t.mosquitto, err = private.FindMosquitto(*t.mosquitto)
	}
	return experiments, err
}

// policiesToTry reads the store. With Supabase, a file that is named stands in for its rows, so that a change can be tried before it is applied.
func (t *tester) policiesToTry(ctx context.Context) (workspace node.Workspace, err error) {
	cfg, store, err := t.openStore()
	if err != nil {
		return workspace, err
	}
	workspace, err = node.LoadWorkspace(ctx, cfg, store)
	if err == nil && store.Supabase != nil && t.command.Flags().Changed(policiesFlag.name) {
		var proposed policy.Snapshot
		proposed, err = file.New(file.Options{Path: cfg.Policies.File, OrgID: cfg.OrgID}).Load(ctx)
		if err == nil {
			proposed.Rewrites, proposed.Access = workspace.Snapshot.Rewrites, workspace.Snapshot.Access
			workspace, err = node.CompileAmongNodes(ctx, cfg, store, proposed)
		}
	}
	if err != nil {
		return workspace, err
	}
	// A row in error forwards nothing, and no row at all neither, so each expect_none would pass.
	if len(workspace.Rules)+len(workspace.Configured) == 0 {
		return workspace, usagef("there is no enabled row in %s to test: name the policies with --policies or --config", store.Name)
	}
	for _, finding := range node.CheckRows(workspace, store.Name) {
		if finding.Level == node.Failure {
			err = errors.Join(err, usagef("%s: %s", finding.Subject, finding.Detail))
		}
	}
	return workspace, err
}

func (t *tester) run(ctx context.Context, e *experiment.Experiment) (result experiment.Result) {
	began, cfg := time.Now(), t.workspace.Config
	defer func() { result.Seconds = time.Since(began).Seconds() }()
	if ctx.Err() != nil {
		return e.Unrun(errors.New("interrupted"))
	}
	env := experiment.Environment{Bridges: cfg.Bridges, Join: t.joinLive}
	if !t.live {
		var stack private.Stack
		defer stack.Stop()
		if err := stack.Start(ctx, *t.mosquitto, t.workspace, e.Users()); err != nil {
			return e.Unrun(err)
		}
		cfg, env = stack.Config, experiment.Environment{Bridges: stack.Config.Bridges, Join: stack.Join, Private: true}
	}
	result = e.Run(ctx, env)
	if !t.live || !result.Passed { // a node in service drops others' messages too
		result.Drops = dropsSince(ctx, cfg, began)
	}
	return result
}

func (t *tester) joinLive(string) (mesh.Session, error) {
	client := t.routerClient(t.workspace.Config)
	if t.meshUser != "" {
		password, err := text.ReadFile(t.meshPassword, 64<<10)
		if err != nil {
			return nil, fmt.Errorf("--mesh-password-file: %w", err)
		}
		client.Username, client.Password = t.meshUser, strings.TrimSpace(string(password))
	}
	return client.Open()
}

// dropsSince asks the node on the state folder, if there is one, for the drops that no policy asks for.
func dropsSince(ctx context.Context, cfg *config.Config, began time.Time) []report.Drop {
	var status struct {
		Drops []report.Drop `json:"drops"`
	}
	if running, err := localAPI(cfg); err == nil {
		_ = running.get(ctx, "/status", &status)
	}
	drops := slices.DeleteFunc(status.Drops, func(drop report.Drop) bool { return drop.At.Before(began) || drop.Intended })
	return drops[:min(len(drops), shownDrops)]
}
