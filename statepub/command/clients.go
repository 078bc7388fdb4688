package command

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/sluice-bridge/sluice/bridge/admin"
	"github.com/sluice-bridge/sluice/internal/nudge"
	"github.com/sluice-bridge/sluice/internal/text"
	"github.com/sluice-bridge/sluice/statepub/traffic"
	"github.com/sluice-bridge/sluice/statepub/transport"
)

// ClientsLease is held while somebody has the list of clients open.
const ClientsLease = "clients"

// listUnwatchedEvery paces the listing of clients while nobody has them open.
const listUnwatchedEvery = 30 * time.Second

// Client is a connection to a broker.
type Client struct {
	admin.Client
	Own bool `json:"own"` // a connection of Sluice, of any org, which cannot be kicked
}

// ClientList is the known clients of one broker, by id, with Sluice's own last.
type ClientList struct {
	Bridge  string
	Clients []Client
	Total   admin.Count
	Note    string
	// Problem says why there is no list, and KickProblem why its clients cannot be kicked.
	Problem, KickProblem string
}

// Clients returns the latest list, or nil before the first. The pointer changes only when the list does.
func (e *Executor) Clients() *ClientList { return e.list.Load() }

func (e *Executor) listClients(ctx context.Context) {
	for {
		started := time.Now()
		list := e.readClients(ctx)
		list.KickProblem = text.OfError(admin.CheckKick(e.Bridge.Admin))
		if last := e.list.Load(); last == nil || !list.equal(last) {
			e.list.Store(list)
		}
		// A broker that is slow to list gets a longer rest.
		if !nudge.Sleep(ctx, max(transport.PostEvery, 4*time.Since(started))) {
			return
		}
		unwatched := listUnwatchedEvery
		if list.Problem != "" || len(list.Clients) == 0 {
			unwatched /= 10
		}
		for time.Since(started) < unwatched && !e.Leased(ClientsLease) {
			if !nudge.Sleep(ctx, transport.PostEvery/2) {
				return
			}
		}
	}
}

func (l *ClientList) equal(other *ClientList) bool {
	return l.Total == other.Total && l.Note == other.Note && l.Problem == other.Problem && slices.Equal(l.Clients, other.Clients)
}

func (e *Executor) readClients(ctx context.Context) *ClientList {
	found, err := e.adapter.List(ctx)
	if err != nil {
		return &ClientList{Bridge: e.Bridge.Name, Total: admin.Unknown, Problem: err.Error()}
	}
	byOrder := make(map[string]admin.Client, len(found.Clients))
	for _, client := range found.Clients {
		byOrder[traffic.TopicName{Topic: client.ID}.Order()+"\x00"+client.Address] = client // anonymous clients share an id
	}
	var others, own []Client
	for _, order := range slices.Sorted(maps.Keys(byOrder)) {
		client := byOrder[order]
		if e.isSluice(client.ID) {
			own = append(own, Client{client, true})
		} else {
			others = append(others, Client{Client: client})
		}
	}
	return &ClientList{Bridge: e.Bridge.Name, Clients: append(others, own...), Total: found.Total, Note: found.Note}
}
