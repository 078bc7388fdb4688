package statepub

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/bridge/admin"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/nudge"
)

type clearing struct {
	TopicName
	at time.Time
}

// A broker is the publisher's work on one bridge.
type broker struct {
	*Publisher
	settings    config.Bridge
	adapter     admin.Adapter
	list        atomic.Pointer[ClientList]
	listChanged atomic.Bool
	scan        atomic.Pointer[scan]
}

// obey carries out the bridge's commands, one at a time.
func (b *broker) obey(ctx context.Context) {
	defer b.endScan()
	board := b.options.Board
	for ctx.Err() == nil {
		item, err := board.Pop(ctx, commandQueue(b.settings.Name))
		if err != nil {
			nudge.Sleep(ctx, postEvery)
		}
		if item == nil {
			continue
		}
		c, err := decode[command](item)
		if err == nil {
			if item, err = encode(b.carryOut(ctx, c)); err == nil {
				err = board.Push(ctx, outcomeQueue(c.ID), item)
			}
		}
		if err != nil {
			b.options.Log.Warn("a console command went unanswered", zap.Error(err))
		}
	}
}

func (b *broker) carryOut(lasting context.Context, c command) (result outcome) {
	ctx, cancel := context.WithTimeout(lasting, obeyWithin)
	defer cancel()
	var err error
	switch {
	case time.Since(c.Sent) > queueLife: // its sender could not withdraw it
		err = errors.New("the command is too old, so nothing was done: try again, and check the clocks of the console and the node")
	case c.Publish != nil:
		err = b.publish(ctx, *c.Publish)
	case c.Scan != "":
		result.Scan, err = b.startScan(ctx, lasting, c)
	default:
		for _, id := range c.Kick {
			result.Kicked = append(result.Kicked, b.kick(ctx, id))
		}
	}
	if err != nil {
		result.Error = err.Error()
	}
	return result
}

func (b *broker) kick(ctx context.Context, id string) Kicked {
	if b.options.Own(id) {
		return Kicked{id, "it is one of Sluice's own connections"}
	}
	if err := b.adapter.Kick(ctx, id); err != nil {
		return Kicked{id, err.Error()}
	}
	return Kicked{ID: id}
}

func (b *broker) publish(ctx context.Context, m Publication) error {
	conn, err := bridge.Visit(ctx, b.settings, "publish", nil)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.Publish(ctx, bridge.Publication{Topic: m.Topic, Payload: m.Payload, QoS: m.QoS, Retain: m.Retain}); err != nil {
		return err
	}
	if m.Retain && len(m.Payload) == 0 {
		select {
		case b.cleared <- clearing{TopicName{b.settings.Name, m.Topic}, time.Now()}:
		default:
		}
	}
	return nil
}
