package admin

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/nudge"
	"github.com/sluice-bridge/sluice/internal/state"
)

const (
	// After a restart of the broker, the log tells only of the devices that come back after Sluice does.
	// So it tries again after eagerRetry, or after one part in retriesPerOutage of the outage so far.
	eagerRetry       = 100 * time.Millisecond
	retriesPerOutage = 20
	saveEvery        = 5 * time.Second
)

// mosquitto follows the broker's log topics.
type mosquitto struct {
	settings config.Bridge
	file     state.Note[memory]

	mutex    sync.Mutex
	register *register
	problem  error // set while the log is not being followed
}

func newMosquitto(settings config.Bridge, stateDir string) *mosquitto {
	return &mosquitto{settings: settings, file: state.NewNote[memory](stateDir, state.ClientsNote+settings.Name), problem: errors.New("connecting to the broker")}
}

func (m *mosquitto) Run(ctx context.Context) {
	last, _ := m.file.Read() // without it the list starts empty, and says so
	for lost := (time.Time{}); ctx.Err() == nil; {
		followed, err := m.follow(ctx, &last)
		m.set(nil, err)
		pause := m.settings.ReconnectInterval.Std()
		if followed > pause {
			lost = time.Now()
		}
		nudge.Sleep(ctx, min(pause, max(eagerRetry, time.Since(lost)/retriesPerOutage)))
	}
}

// follow starts from an empty register, since any client may have left during a gap, and adds what can be recalled.
// It keeps the memory up to date, and returns for how long it was connected.
func (m *mosquitto) follow(ctx context.Context, last *memory) (time.Duration, error) {
	register, recalled, changed := newRegister(), false, false
	conn, err := bridge.Visit(ctx, m.settings, "clients", func(batch *message.Batch) {
		m.mutex.Lock()
		defer m.mutex.Unlock()
		for _, line := range batch.Messages {
			register.read(string(line.Topic), string(line.Payload), batch.Arrived)
			changed = changed || strings.HasPrefix(string(line.Topic), logTopics)
		}
		if !recalled && !register.startedBy.IsZero() {
			register.recall(*last)
			recalled = true
		}
	})
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	began := time.Now()
	for _, filter := range []string{logTopics + "#", connectedTopic, uptimeTopic} {
		if _, err := conn.Subscribe(ctx, bridge.Filter{Text: filter, Replay: true}); err != nil {
			return time.Since(began), err
		}
	}
	m.set(register, nil)
	for err == nil {
		select {
		case <-ctx.Done():
			err = ctx.Err()
		case <-conn.Done():
			err = fmt.Errorf("the connection ended: %w", conn.Err())
		case <-time.After(saveEvery):
		}
		m.mutex.Lock()
		save := recalled && (changed || err != nil)
		if save {
			*last, changed = register.memory(func(id string) bool { return bridge.Owns(m.settings, id) }), false
		}
		m.mutex.Unlock()
		if save {
			_ = m.file.Write(*last) // the disk's health tells of a fault
		}
	}
	return time.Since(began), err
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
func (m *mosquitto) Kick(ctx context.Context, id string, force bool) error {
	if err := CheckKick(m.settings.Admin); err != nil {
		return err
	}
	if err := m.checkConnected(id); err != nil && (!force || errors.Is(err, ErrGone)) {
		return err
	}
	conn, err := bridge.Connect(ctx, m.settings, bridge.Session{ClientID: id, Clean: true}, nil)
	if err != nil {
		return err
	}
	conn.Close()
	return nil
}

func (m *mosquitto) checkConnected(id string) error {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if m.register == nil {
		return ErrUnconfirmed
	}
	return m.register.checkConnected(id)
}
