package statepub

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"time"
)

const (
	// claimWithin is how long a command waits for a node before its sender withdraws it.
	claimWithin = 5 * time.Second
	// obeyWithin is how long a node may take over a command.
	obeyWithin = 10 * time.Second

	watchLease   = 10 * time.Second
	clientsLease = 15 * time.Second
	scanLease    = time.Minute

	clientsInterest = "clients"
	scanInterest    = "scan:"
	topicInterest   = "topic:"
)

// Errors of a command.
var (
	ErrUnclaimed = errors.New("no node took the command, so nothing was done: check that a node with this bridge is running, and shares this Redis")
	ErrNoAnswer  = errors.New("a node took the command and has not answered, so it may or may not have been done")
)

// TopicName is a topic on one broker.
type TopicName struct {
	Bridge string `json:"bridge"`
	Topic  string `json:"topic"`
}

// Neither a bridge's name nor a topic can hold a NUL.
func (n TopicName) interest() string { return topicInterest + n.Bridge + "\x00" + n.Topic }

func watchedTopics(leases []string) (topics []TopicName) {
	for _, lease := range leases {
		if rest, found := strings.CutPrefix(lease, topicInterest); found {
			bridge, topic, _ := strings.Cut(rest, "\x00")
			topics = append(topics, TopicName{bridge, topic})
		}
	}
	return topics
}

// Publication is a message to publish on a broker.
type Publication struct {
	Topic   string
	Payload []byte
	QoS     byte
	Retain  bool
}

// Kicked is the outcome of a kick for one client.
type Kicked struct {
	ID    string `json:"id"`
	Error string `json:"error,omitempty"`
}

// A command does one of three things.
type command struct {
	ID      string
	Sent    time.Time
	Publish *Publication
	Kick    []string
	Scan    string
}

type outcome struct {
	Error  string
	Kicked []Kicked
	Scan   Scan
}

func commandQueue(bridge string) string { return "commands:" + bridge }
func outcomeQueue(id string) string     { return "outcome:" + id }

// Publish has one node publish a message, once.
func (v *View) Publish(ctx context.Context, bridge string, message Publication) error {
	_, err := v.send(ctx, bridge, command{Publish: &message})
	return err
}

// Kick has one node disconnect clients, once.
func (v *View) Kick(ctx context.Context, bridge string, ids []string) ([]Kicked, error) {
	answer, err := v.send(ctx, bridge, command{Kick: ids})
	return answer.Kicked, err
}

// StartScan has one node subscribe to a filter, in place of the broker's running scan.
func (v *View) StartScan(ctx context.Context, bridge, filter string) (Scan, error) {
	if err := v.StopScan(ctx, bridge); err != nil {
		return Scan{}, err
	}
	answer, err := v.send(ctx, bridge, command{Scan: filter})
	return answer.Scan, err
}

// StopScan ends a broker's scan, if one is running.
func (v *View) StopScan(ctx context.Context, bridge string) error {
	return v.leaseScans(ctx, scanInterest+bridge+"\x00", 0)
}

// leaseScans renews only leases that still hold, so that a look cannot undo a stop.
func (v *View) leaseScans(ctx context.Context, prefix string, life time.Duration) error {
	v.scanMutex.Lock()
	defer v.scanMutex.Unlock()
	leases, err := v.board.Leases(ctx)
	for _, lease := range leases {
		if strings.HasPrefix(lease, prefix) {
			err = errors.Join(err, v.board.Lease(ctx, lease, life))
		}
	}
	return err
}

func (v *View) send(ctx context.Context, bridge string, c command) (outcome, error) {
	if beats, _, err := v.heartbeats(ctx); err != nil {
		return outcome{}, err
	} else if len(beats) == 0 {
		return outcome{}, ErrUnclaimed
	}
	// A caller who leaves must not leave the command behind for a node that comes later.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), claimWithin+obeyWithin+postTimeout)
	defer cancel()
	c.ID, c.Sent = rand.Text(), time.Now()
	item, err := encode(c)
	if err == nil {
		err = v.board.Push(ctx, commandQueue(bridge), item)
	}
	for claimed := false; err == nil; {
		var answer []byte
		if answer, err = v.board.Pop(ctx, outcomeQueue(c.ID)); answer != nil {
			result, err := decode[outcome](answer)
			if result.Error != "" {
				err = errors.New(result.Error)
			}
			return result, err
		}
		if err == nil && !claimed && time.Since(c.Sent) > claimWithin {
			var withdrawn bool
			if withdrawn, err = v.board.Withdraw(ctx, commandQueue(bridge), item); withdrawn {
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
