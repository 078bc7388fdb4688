package admin

import (
	"context"
	"fmt"
	"sync"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/nudge"
)

// mosquitto follows the broker's log topics.
type mosquitto struct {
	settings config.Bridge

	mutex    sync.Mutex
	register *register
	problem  error // set while the log is not being followed
}

func (m *mosquitto) Run(ctx context.Context) {
	for ctx.Err() == nil {
		m.set(nil, m.follow(ctx))
		nudge.Sleep(ctx, m.settings.ReconnectInterval.Std())
	}
}

// follow starts from an empty register, since any client may have left during a gap.
func (m *mosquitto) follow(ctx context.Context) error {
	register := newRegister()
	conn, err := bridge.Visit(ctx, m.settings, "clients", func(batch *message.Batch) {
		m.mutex.Lock()
		defer m.mutex.Unlock()
		for _, line := range batch.Messages {
			register.read(string(line.Topic), string(line.Payload), batch.Arrived)
		}
	})
	if err != nil {
		return err
	}
	defer conn.Close()
	for _, filter := range []string{logTopics + "#", connectedTopic} {
		if _, err := conn.Subscribe(ctx, bridge.Filter{Text: filter, Replay: true}); err != nil {
			return err
		}
	}
	m.set(register, nil)
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-conn.Done():
		return fmt.Errorf("the connection ended: %w", conn.Err())
	}
}

func (m *mosquitto) set(register *register, problem error) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	m.register, m.problem = register, problem
}

func (m *mosquitto) List(context.Context) (List, error) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if m.problem != nil {
		return List{}, fmt.Errorf("the broker's log is not being read: %w", m.problem)
	}
	return m.register.list(), nil
}

// Kick connects under the client's id. The start is clean, so that none of the client's messages come here.
func (m *mosquitto) Kick(ctx context.Context, id string) error {
	if err := CheckKick(m.settings.Admin); err != nil {
		return err
	}
	conn, err := bridge.Connect(ctx, m.settings, bridge.Session{ClientID: id, Clean: true}, nil)
	if err != nil {
		return err
	}
	conn.Close()
	return nil
}
