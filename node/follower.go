package node

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/sluice-bridge/sluice/internal/nudge"
	"github.com/sluice-bridge/sluice/internal/state"
	"github.com/sluice-bridge/sluice/internal/text"
	"github.com/sluice-bridge/sluice/node/cluster"
	"github.com/sluice-bridge/sluice/node/reconcile"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/statepub/view"
)

// firstAnswerTime is how long a start waits for the store before the last good set stands in.
// That set may hold a row that has since been taken away, so it is not used at once.
const firstAnswerTime = 2 * time.Second

// directoryEvery paces the question which bridges the other nodes have. It is asked only while a row names one that this node lacks.
const directoryEvery = 3 * time.Second

// follower keeps the compiled policies current. A store that fails changes nothing but the health.
type follower struct {
	store    Store
	compiler *reconcile.Compiler
	folder   *state.Folder // nil where nothing is kept
	nodes    *view.View
	cluster  *cluster.Cluster // likewise
	apply    func(*reconcile.Compiled)
	log      *zap.Logger

	mutex    sync.Mutex // over compiling
	compiled atomic.Pointer[reconcile.Compiled]
	problem  atomic.Pointer[string]
}

// lastGoodSet stands in while its store cannot be read. Its JSON is a stored format.
type lastGoodSet struct {
	Source   string         `json:"source"` // which store it came from
	Snapshot storedSnapshot `json:"snapshot"`
	// Access is the last workspace lists that could be enforced.
	Access       *policy.Access `json:"access"`
	Past         policy.Past    `json:"past,omitzero"`
	OtherBridges []string       `json:"other_bridges,omitempty"`
}

// storedSnapshot is a policy.Snapshot whose rows may be packed.
type storedSnapshot struct {
	Rows     state.List[*policy.Row] `json:"policies"`
	Rewrites []policy.Rewrite        `json:"rewrites"`
	Access   policy.Access           `json:"access"`
}

const lastGoodName = "policies"

// recall reads the last good set.
func (f *follower) recall() error {
	last, err := state.Read[*lastGoodSet](f.folder, lastGoodName)
	if last == nil || last.Source != f.store.source {
		return err
	}
	snapshot := policy.Snapshot{Rows: last.Snapshot.Rows, Rewrites: last.Snapshot.Rewrites, Access: last.Snapshot.Access}
	if f.store.file != nil {
		if len(snapshot.Rows) > 0 {
			f.store.file.Expect(snapshot.Rows)
		}
		// These come from the configuration, which may have changed.
		options := reconcile.FileOptions(f.compiler.Config)
		snapshot.Rewrites, snapshot.Access = options.Rewrites, options.Access
	}
	f.compiler.OtherBridges = last.OtherBridges
	f.compiler.Recall(snapshot, last.Access, last.Past)
	return nil
}

func (f *follower) run(ctx context.Context) {
	changed := nudge.New()
	var workers sync.WaitGroup
	defer workers.Wait()
	workers.Go(func() { _ = f.store.Watch(ctx, changed.Send) })
	defer time.AfterFunc(firstAnswerTime, f.fallBack).Stop()
	ticker := time.NewTicker(directoryEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			if current := f.compiled.Load(); current != nil {
				f.update(ctx, current.Snapshot)
			}
		case <-changed:
			f.load(ctx)
		case <-ctx.Done():
			return
		}
	}
}

func (f *follower) load(ctx context.Context) {
	snapshot, err := f.store.Load(ctx)
	if ctx.Err() != nil {
		return
	}
	problem := text.OfError(err)
	if old := f.problem.Swap(&problem); err != nil {
		if old == nil || *old != problem {
			f.log.Warn("cannot read the policies, so the last good set stays in force", zap.String("cause", problem))
		}
		f.fallBack()
		return
	}
	f.update(ctx, snapshot)
}

// update compiles a snapshot, unless it and the other nodes' bridges are as they were.
func (f *follower) update(ctx context.Context, snapshot policy.Snapshot) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	lastGood := cmp.Or(f.compiler.LastGood, &snapshot) // which may have to stay in force
	others := directory{f.compiler.Config, f.store, f.nodes, f.cluster}.otherBridges(ctx, f.compiler.OtherBridges, snapshot.Rows, lastGood.Rows)
	current := f.compiled.Load()
	if current != nil && slices.Equal(others, f.compiler.OtherBridges) && reflect.DeepEqual(current.Snapshot, snapshot) {
		return
	}
	f.compiler.OtherBridges = others
	compiled := f.use(snapshot)
	if compiled.Blocker != nil {
		f.log.Warn("the policies are not put in force", zap.String("cause", compiled.Blocked()))
		return
	}
	f.log.Info("read the policies", zap.Int("rows", len(snapshot.Rows)), zap.String("store", f.store.Name))
	if f.folder != nil {
		stored := storedSnapshot{snapshot.Rows, snapshot.Rewrites, snapshot.Access}
		// A failure shows in the disk's health.
		_ = state.Write(f.folder, lastGoodName, lastGoodSet{f.store.source, stored, compiled.Access, compiled.Past, others})
	}
}

func (f *follower) fallBack() {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if f.compiled.Load() == nil && f.compiler.LastGood != nil {
		f.use(*f.compiler.LastGood)
	}
}

func (f *follower) use(snapshot policy.Snapshot) *reconcile.Compiled {
	compiled := f.compiler.Follow(snapshot)
	f.compiled.Store(compiled)
	f.apply(compiled)
	return compiled
}

// latest is the last snapshot that could be loaded.
func (f *follower) latest() policy.Snapshot {
	if compiled := f.compiled.Load(); compiled != nil {
		return compiled.Snapshot
	}
	return policy.Snapshot{}
}

// accessInForce is the last workspace lists that could be enforced, or nil.
func (f *follower) accessInForce() *policy.Access {
	if compiled := f.compiled.Load(); compiled != nil {
		return compiled.Access
	}
	return nil
}

// trouble says why the store cannot be read or put in force, or is empty.
func (f *follower) trouble() string {
	problem, compiled := f.problem.Load(), f.compiled.Load()
	switch {
	case problem == nil:
		return "waiting for its first answer"
	case *problem == "" && compiled != nil:
		return compiled.Blocked()
	}
	return *problem
}
