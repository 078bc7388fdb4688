// Package command has a node act for a console: publish, call, kick, scan, list clients and dismiss stale topics.
// A Sender is the console's side, and an Executor the node's.
package command

import (
	"errors"
	"time"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/statepub/transport"
)

const (
	// claimWithin is how long a command waits for a node before its sender withdraws it.
	claimWithin = 5 * time.Second
	// executeWithin is how long a node may take over a command.
	executeWithin = 10 * time.Second

	// A scan runs while its lease holds. The lease is named by this, the bridge, a NUL and the command's id.
	scanLease     = "scan:"
	scanLeaseLife = transport.MaxLease
)

// Errors of a command.
var (
	ErrUnclaimed = errors.New("no node took the command, so nothing was done: check that a node with this bridge is running, and shares this Redis")
	ErrNoAnswer  = errors.New("a node took the command and has not answered, so it may or may not have been done")
)

// Kicked is the outcome of a kick for one client.
type Kicked struct {
	ID    string `json:"id"`
	Error string `json:"error,omitempty"`
	// Forcible says that only a doubt stood in the way, which force overrules.
	Forcible bool `json:"forcible,omitempty"`
}

// A command has one of Publish, InMesh, Kick, Scan and Dismiss.
type command struct {
	ID      string
	Sent    time.Time
	Publish *bridge.Publication
	InMesh  *MeshMessage
	Kick    []string
	Force   bool // with Kick: also clients that may not be connected
	Scan    string
	Dismiss string // a filter
}

// within is how long a node may take over the command.
func (c command) within() time.Duration {
	if c.InMesh != nil {
		return answerWithin
	}
	return executeWithin
}

type outcome struct {
	// One of these three is set if the command did not succeed.
	Error   string
	Refusal *policy.Refusal
	Failure Failure

	Sent      Sent
	Kicked    []Kicked
	Scan      Scan
	Dismissed int
}

func (o *outcome) setError(err error) {
	if err != nil && !errors.As(err, &o.Refusal) && !errors.As(err, &o.Failure) {
		o.Error = err.Error()
	}
}

func (o *outcome) err() error {
	switch {
	case o.Refusal != nil:
		return o.Refusal
	case o.Failure != "":
		return o.Failure
	case o.Error != "":
		return errors.New(o.Error)
	}
	return nil
}

func commandQueue(bridge string) string { return "commands:" + bridge }
func outcomeQueue(id string) string     { return "outcome:" + id }
