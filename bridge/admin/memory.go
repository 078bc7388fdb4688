package admin

import (
	"time"
)

// A memory is the clients that were connected when the log was last read. It holds only as long as the broker runs.
type memory struct {
	At      time.Time    `json:"at"`
	Clients []remembered `json:"clients"`
}

type remembered struct {
	ID          string    `json:"id"`
	Username    string    `json:"username,omitempty"`
	Address     string    `json:"address,omitempty"`
	Protocol    string    `json:"protocol,omitempty"`
	ConnectedAt time.Time `json:"connected_at,omitzero"`
}

// memory leaves out the clients that are not worth it, such as those that end with this process.
func (r *register) memory(without func(id string) bool) memory {
	m := memory{At: r.readAt}
	for _, s := range r.sessions {
		if s.connected && !without(s.ID) {
			m.Clients = append(m.Clients, remembered{s.ID, s.Username, s.Address, s.Protocol, s.ConnectedAt})
		}
	}
	return m
}

// recall adds the clients of a memory that the log has not told of since, if the broker was running then and still is.
func (r *register) recall(m memory) {
	if !r.startedBy.Before(m.At) {
		return
	}
	for _, c := range m.Clients {
		if r.sessions[c.ID] == nil && !r.left.Contains(c.ID) {
			r.connect(Client{ID: c.ID, Username: c.Username, Address: c.Address, Protocol: c.Protocol, ConnectedAt: c.ConnectedAt, InFlight: Unknown, Unconfirmed: true}, false)
		}
	}
}
