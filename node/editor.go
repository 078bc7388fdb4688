package node

import (
	"context"
	"path/filepath"
	"slices"
	"sync"

	"github.com/sluice-bridge/sluice/forward/ros2"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/node/reconcile"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/edit"
	"github.com/sluice-bridge/sluice/statepub/view"
)

// validator compiles the result of a write as a node with this configuration would.
type validator struct {
	directory
	catalog *ros2.Catalog
	// accessInForce returns what stands in for workspace lists that cannot be enforced, or nil.
	accessInForce func() *policy.Access
}

func (v validator) compile(ctx context.Context, snapshot policy.Snapshot) edit.Compiled {
	cfg := *v.config
	cfg.Bridges = slices.Concat(cfg.Bridges, v.standIns(ctx, snapshot.Rows))
	compiler := reconcile.Compiler{Config: &cfg, Catalog: v.catalog, Access: v.accessInForce()}
	workspace := Workspace{compiler.Compile(snapshot), v.catalog}
	compiled := edit.Compiled{Explain: func(question report.Question) (report.Explanation, error) {
		if workspace.Blocker != nil {
			return report.Explanation{Why: "left to the last good set, since " + workspace.Blocker.Subject() + " cannot be read"}, nil
		}
		return ask(&cfg, workspace.explainer(question.Topic), question)
	}}
	names, listed := sync.OnceValue(workspace.Names), map[string]bool{}
	for _, status := range workspace.Statuses() {
		if status.State == policy.Error && !listed[status.ID] {
			listed[status.ID] = true
			compiled.Errors = append(compiled.Errors, edit.Error{ID: status.ID, Name: names()[status.ID], Detail: status.Detail})
		}
	}
	return compiled
}

// standIns returns a bridge for each that rows name and that only other nodes have.
// If Redis or Supabase is away, a row for one of those is refused, which force overrules.
func (v validator) standIns(ctx context.Context, rows []*policy.Row) (bridges config.Bridges) {
	for _, name := range v.otherBridges(ctx, nil, rows) {
		standIn := v.config.Bridges[0]
		standIn.Name, standIn.Entries = name, nil
		bridges = append(bridges, standIn)
	}
	return bridges
}

// OpenEditor returns an editor for a command. It knows the live topics only if there is a Redis.
func OpenEditor(cfg *config.Config, store Store) (editor edit.Editor, closeEditor func(), err error) {
	limitHeap()
	compiler, err := reconcile.NewCompiler(cfg)
	if err != nil {
		return editor, nil, err
	}
	backend, err := openLiveState(cfg)
	if err != nil {
		return editor, nil, err
	}
	if store.Supabase != nil {
		store.Supabase.KeepCopy(filepath.Join(cfg.StateDir, "supabase.cache"))
	}
	v := validator{directory{cfg, store, view.New(backend), nil}, compiler.Catalog, func() *policy.Access { return nil }}
	editor = edit.Editor{Store: store.Store, Compile: v.compile}
	if cfg.Redis.URL.Set() {
		editor.LiveTopics = v.nodes.TopicNames
	}
	return editor, func() { backend.Close() }, nil
}
