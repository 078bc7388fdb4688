package bridge_test

import (
	"context"
	"sync"
	"testing"

	"go.uber.org/zap"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/state"
	"github.com/sluice-bridge/sluice/test/rig"
)

// watchedRecords shows each record just before it is written.
type watchedRecords struct {
	bridge.RecordStore
	writing func(bridge.Record)
}

func (m watchedRecords) Save(name string, record bridge.Record) error {
	m.writing(record)
	return m.RecordStore.Save(name, record)
}

// Otherwise a crash would take a row that was active back into its handover, where messages repeat.
func TestAFenceIsOnDiskBeforeItShowsAsSettled(t *testing.T) {
	folder, err := state.Open(t.TempDir(), 1)
	rig.Must(t, err)
	defer folder.Close()
	var b *bridge.Bridge
	shownEarly := make(chan bool, 1)
	look := sync.OnceFunc(func() { shownEarly <- b.State().Settled["fence"] })
	b, err = bridge.New(bridge.Options{
		Settings: rig.Settings(t, rig.StartMosquitto(t).Address), NodeID: 1, MaxPayload: 1 << 10,
		Receive: func(*message.Batch) {}, Changed: func() {}, Others: alone{}, Log: zap.NewNop(),
		Records: watchedRecords{bridge.Records{Folder: folder}, func(record bridge.Record) {
			if len(record.Settled) > 0 {
				look()
			}
		}},
	})
	rig.Must(t, err)
	b.Want([]bridge.Subscription{{Member: bridge.Member{Number: 1}, Filter: bridge.Filter{Text: "a/#", QoS: 1}, Fence: "fence", Assumes: bridge.Features{Mosquitto: true}}})

	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { b.Run(ctx, ctx, func(err error) { t.Error(err) }) })
	defer running.Wait()
	defer stop()
	rig.Until(t, "the fence is recorded and settled", func() bool { return len(shownEarly) > 0 && b.State().Settled["fence"] })
	if <-shownEarly {
		t.Fatal("the fence showed as settled before it was recorded")
	}
}

// alone is a bridge's Others where there are none.
type alone struct{}

func (alone) Sync(context.Context) bool                       { return true }
func (alone) Drained(context.Context) ([]bridge.Member, bool) { return nil, true }
func (alone) Any() bool                                       { return false }
func (alone) Pauses() uint64                                  { return 0 }
func (alone) AwaitMesh(context.Context)                       {}
