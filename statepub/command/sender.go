package command

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/statepub/transport"
)

// Sender sends commands and waits for their outcomes. It is safe for concurrent use.
type Sender struct {
	backend   transport.Backend
	liveNodes func(context.Context) (int, error)
	scanMutex sync.Mutex
}

// NewSender returns a sender that refuses at once, without queueing, while liveNodes counts none or fails.
func NewSender(backend transport.Backend, liveNodes func(context.Context) (int, error)) *Sender {
	return &Sender{backend: backend, liveNodes: liveNodes}
}

// Publish has one node publish a message, once.
func (s *Sender) Publish(ctx context.Context, bridgeName string, message bridge.Publication) error {
	_, err := s.send(ctx, bridgeName, command{Publish: &message})
	return err
}

// SendInMesh has one node send a message into the mesh, once. It gives a *policy.Refusal for one that is no command under the bridge's rows.
func (s *Sender) SendInMesh(ctx context.Context, bridge string, message MeshMessage) (Sent, error) {
	answer, err := s.send(ctx, bridge, command{InMesh: &message})
	return answer.Sent, err
}

// Kick has one node disconnect clients, once. With force it does so even where it cannot tell that they are connected.
func (s *Sender) Kick(ctx context.Context, bridge string, ids []string, force bool) ([]Kicked, error) {
	answer, err := s.send(ctx, bridge, command{Kick: ids, Force: force})
	return answer.Kicked, err
}

// Dismiss has one node dismiss the stale topics that a filter matches, and returns how many it had. The other nodes learn of it from that one.
func (s *Sender) Dismiss(ctx context.Context, bridge, filter string) (int, error) {
	answer, err := s.send(ctx, bridge, command{Dismiss: filter})
	return answer.Dismissed, err
}

// StartScan has one node subscribe to a filter, in place of the broker's running scan.
func (s *Sender) StartScan(ctx context.Context, bridge, filter string) (Scan, error) {
	if err := s.StopScan(ctx, bridge); err != nil {
		return Scan{}, err
	}
	answer, err := s.send(ctx, bridge, command{Scan: filter})
	return answer.Scan, err
}

// StopScan ends a broker's scan, if one is running.
func (s *Sender) StopScan(ctx context.Context, bridge string) error {
	return s.leaseScans(ctx, scanLease+bridge+"\x00", 0)
}

// RenewScans keeps the running scans going for a while.
func (s *Sender) RenewScans(ctx context.Context) error {
	return s.leaseScans(ctx, scanLease, scanLeaseLife)
}

// leaseScans changes only leases that still hold, so that a renewal cannot undo a stop.
func (s *Sender) leaseScans(ctx context.Context, prefix string, life time.Duration) error {
	s.scanMutex.Lock()
	defer s.scanMutex.Unlock()
	leases, err := s.backend.Leases(ctx)
	for _, lease := range leases {
		if strings.HasPrefix(lease, prefix) {
			err = errors.Join(err, s.backend.Lease(ctx, lease, life))
		}
	}
	return err
}

func (s *Sender) send(ctx context.Context, bridge string, c command) (outcome, error) {
	if count, err := s.liveNodes(ctx); err != nil {
		return outcome{}, err
	} else if count == 0 {
		return outcome{}, ErrUnclaimed
	}
	// A caller who leaves must not leave the command behind for a node that comes later.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), claimWithin+c.within()+transport.PostTimeout)
	defer cancel()
	c.ID, c.Sent = rand.Text(), time.Now()
	item, err := transport.Encode(c)
	if err == nil {
		err = s.backend.Push(ctx, commandQueue(bridge), item)
	}
	for claimed := false; err == nil; {
		var answer []byte
		answer, err = s.backend.Pop(ctx, outcomeQueue(c.ID))
		if answer != nil {
			result, err := transport.Decode[outcome](answer)
			return result, cmp.Or(err, result.err())
		}
		if err == nil && !claimed && time.Since(c.Sent) > claimWithin {
			var withdrawn bool
			withdrawn, err = s.backend.Withdraw(ctx, commandQueue(bridge), item)
			if withdrawn {
				return outcome{}, ErrUnclaimed
			}
			claimed = true
		}
	}
	if ctx.Err() != nil {
		return outcome{}, ErrNoAnswer
	}
	return outcome{}, err
}
