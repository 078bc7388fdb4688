package node

import (
	"context"
	"sync"
	"time"
)

// The steps of a stop. Together they stay under ten seconds.
const (
	handoverTime = 2500 * time.Millisecond // for other nodes to take this one's sessions
	settleTime   = 4 * time.Second         // for what is in flight to be confirmed or spooled, and acknowledged
	signOffTime  = 500 * time.Millisecond
	closeTime    = 2500 * time.Millisecond // for Zenoh, whose close can block
)

// run forwards until ctx ends. Then other nodes take over what they can, intake stops, and the mesh goes last.
// A bridge whose claim fails calls refused, which must end ctx.
func (e *engine) run(ctx context.Context, refused func(error)) {
	after := context.WithoutCancel(ctx)
	intake, endIntake := context.WithCancel(after)
	grace, endGrace := context.WithCancel(after)
	defer endGrace()

	closed := make(chan struct{})
	go func() {
		defer close(closed)
		var others sync.WaitGroup
		for _, store := range e.ros.stores {
			others.Go(func() { store.Save(grace) })
		}
		others.Go(func() { e.cluster.Run(grace) })
		e.forwarder.Run(grace)
		others.Wait()
		e.mesh.close()
	}()
	var bridges sync.WaitGroup
	for _, b := range e.bridges {
		bridges.Go(func() { b.Run(intake, grace, refused) })
	}

	commanding, endCommands := context.WithCancel(after)
	var commands sync.WaitGroup
	commands.Go(func() { e.runCommands(commanding) })
	<-ctx.Done()
	// A process that was refused is not the node, and does not speak for it.
	inTime := func(limit time.Duration, step func(context.Context)) {
		limited, cancel := context.WithTimeout(after, limit)
		defer cancel()
		if claimError(ctx) == nil {
			step(limited)
		}
	}
	inTime(handoverTime, e.cluster.Leave)
	defer time.AfterFunc(settleTime, endGrace).Stop()
	endCommands()
	commands.Wait() // the last calls need their answers
	endIntake()
	bridges.Wait()
	inTime(signOffTime, e.cluster.SignOff)
	endGrace()
	select {
	case <-closed:
	case <-time.After(closeTime):
	}
}

func (e *engine) close() {
	if e.spool != nil {
		e.spool.Close()
	}
	if e.cache != nil {
		e.cache.Close()
	}
	for _, store := range e.ros.stores {
		store.Close()
	}
	e.folder.Close()
}
