package outbound

import "github.com/sluice-bridge/sluice/forward/mesh"

// Read takes all that an inbox has, at normal priority.
func (s *Source) Read(inbox mesh.Inbox) { newReader(s.listeners[0]).run(inbox) }
