package command

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/statepub/transport"
)

func TestACommandThatNobodyTakesIsWithdrawn(t *testing.T) {
	backend := transport.NewMemory()
	sender := NewSender(backend, func(context.Context) (int, error) { return 1, nil })
	if err := sender.Publish(t.Context(), "main", bridge.Publication{Topic: "door"}); !errors.Is(err, ErrUnclaimed) {
		t.Errorf("got %v", err)
	}
	if left, err := backend.Pop(t.Context(), commandQueue("main")); left != nil || err != nil {
		t.Errorf("the queue still gives %q, %v", left, err)
	}
}

func TestAStaleCommandIsRefused(t *testing.T) {
	stale := command{Sent: time.Now().Add(-2 * transport.QueueLife), Publish: &bridge.Publication{Topic: "door"}}
	if refusal := NewExecutor(Options{}).execute(t.Context(), stale).Error; !strings.Contains(refusal, "too old") {
		t.Errorf("got %q", refusal)
	}
}
