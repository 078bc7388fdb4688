package node

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/node/reconcile"
	"github.com/sluice-bridge/sluice/policy"
)

// The levels of a Finding.
const (
	OK      = "ok"
	Warning = "warning"
	Failure = "error"
)

// Finding is one line of "sluice check".
type Finding struct {
	Level   string `json:"level"`
	Subject string `json:"subject"`
	Detail  string `json:"detail"`
}

func outcome(subject string, err error, well string) Finding {
	if err != nil {
		return Finding{Failure, subject, err.Error()}
	}
	return Finding{OK, subject, well}
}

const crossingsShown = 20

// Check is "sluice check". It uses no client id, subscription or lock that a running node has.
func Check(ctx context.Context, cfg *config.Config, offline bool) []Finding {
	store, storeErr := OpenStore(cfg, zap.NewNop())
	side, meshErr := openMesh(cfg)
	backend, liveStateErr := openLiveState(cfg)
	if liveStateErr == nil {
		defer backend.Close()
	}
	workspace, compileErr := Compile(cfg, policy.Snapshot{})
	if err := errors.Join(storeErr, meshErr, liveStateErr, compileErr); err != nil {
		return []Finding{{Failure, "configuration", err.Error()}}
	}
	findings := []Finding{{OK, "configuration", "valid"}}
	if offline { // Redis would be asked for the other nodes' bridges
		cfg = new(*cfg)
		cfg.Redis = config.Redis{}
	}
	if offline && store.Supabase != nil {
		findings = append(findings, Finding{Warning, "policies", "not read, since they are in Supabase: leave out --offline to check them"})
	} else if loaded, err := LoadWorkspace(ctx, cfg, store); err != nil {
		findings = append(findings, Finding{Failure, "policies", err.Error()})
	} else {
		workspace = loaded
		findings = append(findings, CheckRows(workspace, store.Name)...)
	}
	for _, settings := range cfg.Bridges {
		for _, warning := range reconcile.GivenUp(settings) {
			findings = append(findings, Finding{Warning, "broker " + settings.Name, warning})
		}
	}
	if offline {
		return findings
	}

	probes := []func() []Finding{
		func() []Finding { return []Finding{checkMesh(ctx, cfg, side)} },
		func() []Finding {
			return []Finding{outcome("state folder", writable(cfg.StateDir), cfg.StateDir+" can be written")}
		},
	}
	for _, settings := range cfg.Bridges {
		probes = append(probes, func() []Finding { return checkBroker(ctx, cfg, settings, workspace) })
	}
	if cfg.Redis.URL.Set() {
		probes = append(probes, func() []Finding { return []Finding{outcome("redis", backend.Ping(ctx), "answers")} })
	}
	results := make([][]Finding, len(probes))
	var workers sync.WaitGroup
	for i, probe := range probes {
		workers.Go(func() { results[i] = probe() })
	}
	workers.Wait()
	return append(findings, slices.Concat(results...)...)
}

// CheckRows is the part of Check that needs no server.
func CheckRows(workspace Workspace, store string) []Finding {
	findings := []Finding{{OK, "policies", fmt.Sprintf("%d rows in %s, and %d in the configuration", len(workspace.Snapshot.Rows), store, len(workspace.Configured))}}
	if len(workspace.Rules)+len(workspace.Configured) == 0 {
		findings = append(findings, Finding{Warning, "policies", "no row is enabled, so nothing is forwarded: add one"})
	}
	if workspace.Blocker != nil {
		findings = append(findings, Finding{Failure, "policies", "nodes do not put them in force, because " + workspace.Blocker.Error()})
	}
	names, seen := workspace.Names(), map[[2]string]bool{}
	for _, status := range workspace.Statuses() {
		if once := [2]string{status.ID, status.Detail}; status.State == policy.Error && !seen[once] {
			seen[once] = true
			findings = append(findings, Finding{Failure, fmt.Sprintf("%s %s", status.Kind, names[status.ID]), status.Detail})
		}
	}
	for _, row := range workspace.Snapshot.Rows {
		if err := row.Check(); err != nil && !row.Enabled {
			findings = append(findings, Finding{Warning, "policy " + row.Name(), "it is disabled, and could not be enabled: " + err.Error()})
		}
	}
	findings = append(findings, checkCommands(workspace.Rules)...)
	for _, crossing := range workspace.Crossings(crossingsShown) {
		findings = append(findings, Finding{Warning, "policy " + crossing.Loser, crossing.Warning(crossing.Loser)})
	}
	return findings
}

// checkCommands names each row that lets the mesh command devices.
func checkCommands(rules []*policy.Rule) (findings []Finding) {
	for _, rule := range rules {
		if !rule.Outbound() || !rule.Forwards() {
			continue
		}
		subject, detail := "policy "+rule.Name(), "sends commands from the mesh to the broker"
		if rule.Inbound() {
			detail += ", and forwards the other way too"
		}
		if rule.Call != nil {
			detail += fmt.Sprintf("; a call waits %v for its answer", rule.Call.Timeout)
		}
		findings = append(findings, Finding{OK, subject, detail})
		if rule.MaxAgeMS == 0 {
			findings = append(findings, Finding{Warning, subject, "after an outage a device gets its commands however old they are: set max_age_ms"})
		}
	}
	return findings
}

func checkMesh(ctx context.Context, cfg *config.Config, side meshSide) Finding {
	if len(cfg.Zenoh.Listen) > 0 {
		return Finding{OK, "mesh", "Sluice is the router, so there is none to try"}
	}
	link, err := side.Dial(ctx, mesh.Class{Reliable: true}, time.Second, func() {})
	if err == nil {
		link.Close()
	}
	return outcome("mesh", err, "the router confirms delivery")
}

// writable looks at the folder or, if it is yet to be made, at the nearest one above it.
func writable(folder string) error {
	err := unix.Access(folder, unix.W_OK|unix.X_OK)
	if parent := filepath.Dir(folder); errors.Is(err, fs.ErrNotExist) && parent != folder {
		return writable(parent)
	}
	if err != nil {
		return fmt.Errorf("%s cannot be written (%w): set state_dir to a place that this user may write", folder, err)
	}
	return nil
}
