package forward

import (
	"context"

	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/internal/message"
)

// ControlLink returns the link on which nodes talk to each other, or nil while there is none that answers.
// Tried is false until the first attempt to open it has ended.
func (f *Forwarder) ControlLink() (link mesh.Link, tried bool) {
	problem := f.health.of(f.control)
	if w := f.control.current.Load(); w != nil && w.doubt() == nil && problem == "" {
		return w.link, true
	}
	return nil, problem != ""
}

// Pauses differs after each time that the process has stood still.
func (f *Forwarder) Pauses() uint64 { return f.pauses.count() }

// SetPatient is delivery's Queue.SetPatient.
func (f *Forwarder) SetPatient(patient bool) {
	f.normal.queue.SetPatient(patient)
	f.high.queue.SetPatient(patient)
}

// Backlog says whether a confirmed message would have to wait now, or any does for a link, and whether some wait in the spool.
// Each lane's link comes back by itself, and the other nodes keep their notes until the last has asked for them.
func (f *Forwarder) Backlog() (behind, spooled bool) {
	spooled = f.intake.Spooled()
	return spooled || f.normal.confirmed.Link() == nil || f.normal.queue.Stranded() || f.high.queue.Stranded(), spooled
}

// Flush returns once all that was received before the call has been confirmed or shed.
func (f *Forwarder) Flush(ctx context.Context) error { return f.intake.Flush(ctx) }

// Listening returns the link on which commands of a priority come in, or nil while there is none. It is opened at the first call.
func (f *Forwarder) Listening(high bool) mesh.Link {
	s := f.listening[message.Priority(high)]
	s.need()
	if w := s.current.Load(); w != nil && w.link.Doubt() == nil {
		return w.link
	}
	return nil
}
