package node

import (
	"context"

	"github.com/sluice-bridge/sluice/forward/explain"
	"github.com/sluice-bridge/sluice/forward/ros2"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/internal/topic"
	"github.com/sluice-bridge/sluice/node/reconcile"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/statepub/view"
)

var errNoPolicies = &policy.Refusal{Reason: "no policies are in force yet: see the store's health"}

// Workspace is the store's policies as a node would compile them, for commands that forward nothing.
type Workspace struct {
	*reconcile.Compiled
	Catalog *ros2.Catalog
}

// Compile compiles a snapshot under a configuration.
func Compile(cfg *config.Config, snapshot policy.Snapshot, otherBridges ...string) (Workspace, error) {
	compiler, err := reconcile.NewCompiler(cfg)
	if err != nil {
		return Workspace{}, err
	}
	compiler.OtherBridges = otherBridges
	return Workspace{compiler.Compile(snapshot), compiler.Catalog}, nil
}

// LoadWorkspace reads the store once.
func LoadWorkspace(ctx context.Context, cfg *config.Config, store Store) (Workspace, error) {
	snapshot, err := store.Load(ctx)
	if err != nil {
		return Workspace{}, err
	}
	return CompileAmongNodes(ctx, cfg, store, snapshot)
}

// CompileAmongNodes is Compile with the bridges of the nodes that share a store.
func CompileAmongNodes(ctx context.Context, cfg *config.Config, store Store, snapshot policy.Snapshot) (Workspace, error) {
	backend, err := openLiveState(cfg)
	if err != nil {
		return Workspace{}, err
	}
	defer backend.Close()
	return Compile(cfg, snapshot, directory{cfg, store, view.New(backend), nil}.otherBridges(ctx, nil, snapshot.Rows)...)
}

// explainer can answer for one topic.
func (w Workspace) explainer(name string) explain.Explainer {
	return explain.Explainer{Routes: reconcile.Plan(reconcile.Inputs{Compiled: w.Around(name)}).Routes, Catalog: w.Catalog, KeyScope: w.Config.Zenoh.Scope}
}

// Explain says what would become of a message.
func (w Workspace) Explain(question report.Question) (report.Explanation, error) {
	if w.Blocker != nil {
		return report.Explanation{}, &policy.Refusal{Reason: "nodes do not put these policies in force, because " + w.Blocker.Error()}
	}
	return ask(w.Config, w.explainer(question.Topic), question)
}

func ask(cfg *config.Config, explainer explain.Explainer, question report.Question) (report.Explanation, error) {
	settings, err := cfg.Bridges.Find(question.Bridge)
	if err != nil {
		return report.Explanation{}, &policy.Refusal{Reason: err.Error()}
	}
	if err := topic.CheckName(question.Topic); err != nil {
		return report.Explanation{}, &policy.Refusal{Reason: "the topic " + err.Error()}
	}
	question.Bridge = settings.Name
	return explainer.Explain(question), nil
}
