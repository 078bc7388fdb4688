package node

import (
	"context"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/sluice-bridge/sluice/internal/nudge"
	"github.com/sluice-bridge/sluice/internal/state"
	"github.com/sluice-bridge/sluice/node/reconcile"
	"github.com/sluice-bridge/sluice/policy"
)

// firstAnswerTime is how long a start waits for the store before the last good set stands in.
// That set may hold a row that has since been taken away, so it is not used at once.
const firstAnswerTime = 2 * time.Second

// follower keeps the compiled policies current. A store that fails changes nothing but the health.
type follower struct {
	store    Store
	compiler *reconcile.Compiler
	folder   *state.Folder // nil where nothing is kept
	apply    func(*reconcile.Compiled)
	log      *zap.Logger

	mutex    sync.Mutex // over compiling
	compiled atomic.Pointer[reconcile.Compiled]
	problem  atomic.Pointer[string]
	lastGood *policy.Snapshot
}

// lastGoodSet stands in while its store cannot be read. Its JSON is a stored format.
type lastGoodSet struct {
	Source   string          `json:"source"` // which store it came from
	Snapshot policy.Snapshot `json:"snapshot"`
	// Access is the last workspace lists that could be enforced.
	Access *policy.Access `json:"access"`
}

const lastGoodName = "policies"

// recall reads the last good set.
func (f *follower) recall() error {
	last, err := state.Read[*lastGoodSet](f.folder, lastGoodName)
	if last == nil || last.Source != f.store.source {
		return err
	}
	f.lastGood, f.compiler.Access = &last.Snapshot, last.Access
	if f.store.file != nil {
		if len(last.Snapshot.Rows) > 0 {
			f.store.file.Expect()
		}
		// These come from the configuration, which may have changed.
		options := reconcile.FileOptions(f.compiler.Config)
		f.lastGood.Rewrites, f.lastGood.Access = options.Rewrites, options.Access
	}
	return nil
}

func (f *follower) run(ctx context.Context) {
	changed := nudge.New()
	var workers sync.WaitGroup
	defer workers.Wait()
	workers.Go(func() { _ = f.store.Watch(ctx, changed.Send) })
	defer time.AfterFunc(firstAnswerTime, f.fallBack).Stop()
	for {
		select {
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
	problem := ""
	if err != nil {
		problem = err.Error()
	}
	if old := f.problem.Swap(&problem); err != nil {
		if old == nil || *old != problem {
			f.log.Warn("cannot read the policies, so the last good set stays in force", zap.String("cause", problem))
		}
		f.fallBack()
		return
	}
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if current := f.compiled.Load(); current != nil && reflect.DeepEqual(current.Snapshot, snapshot) {
		return
	}
	f.use(snapshot)
	f.log.Info("read the policies", zap.Int("rows", len(snapshot.Rows)), zap.String("store", f.store.Name))
	if f.folder != nil {
		// A failure shows in the disk's health.
		_ = state.Write(f.folder, lastGoodName, lastGoodSet{Source: f.store.source, Snapshot: snapshot, Access: f.compiler.Access})
	}
}

func (f *follower) fallBack() {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if f.compiled.Load() == nil && f.lastGood != nil {
		f.use(*f.lastGood)
	}
}

func (f *follower) use(snapshot policy.Snapshot) {
	compiled := f.compiler.Compile(snapshot)
	f.compiled.Store(compiled)
	f.lastGood = nil
	f.apply(compiled)
}

// inForce is the last good snapshot.
func (f *follower) inForce() policy.Snapshot {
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

// trouble says why the store cannot be read, or is empty.
func (f *follower) trouble() string {
	if problem := f.problem.Load(); problem != nil {
		return *problem
	}
	return "waiting for its first answer"
}
