package publish

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/delivery"
	"github.com/sluice-bridge/sluice/internal/message"
)

// Only calls that still wait count against the limit on their bytes.
func TestARequestThatIsGivenUpBehindABlockedWriteKeepsNoMessage(t *testing.T) {
	o := New(Options{})
	o.conn = new(bridge.Egress)
	o.writing.Lock()
	defer o.writing.Unlock()
	ctx, giveUp := context.WithCancel(t.Context())
	giveUp()
	m := &message.Message{Topic: []byte("cmd"), Payload: make([]byte, 1<<20), QoS: 1}
	if err := o.Publish(ctx, new(delivery.Row), m, time.Now(), func() {}); !errors.Is(err, context.Canceled) {
		t.Fatalf("the result is %v", err)
	}
	if kept := len(o.jobs.Items()[0].shipment.Data); kept > 0 {
		t.Errorf("%d bytes are kept", kept)
	}
}
