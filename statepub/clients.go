package statepub

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/sluice-bridge/sluice/bridge/admin"
	"github.com/sluice-bridge/sluice/internal/nudge"
)

// listUnwatchedEvery paces the listing of clients while nobody has them open.
const listUnwatchedEvery = 30 * time.Second

// Client is a connection to a broker.
type Client struct {
	admin.Client
	Own bool `json:"own"` // one of Sluice's, which cannot be kicked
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

func (b *broker) listClients(ctx context.Context) {
	for {
		started := time.Now()
		list := b.readClients(ctx)
		if err := admin.CheckKick(b.settings.Admin); err != nil {
			list.KickProblem = err.Error()
		}
		if last := b.list.Load(); last == nil || !list.equal(last) {
			b.list.Store(list)
			b.listChanged.Store(true)
		}
		// A broker that is slow to list gets a longer rest.
		if !nudge.Sleep(ctx, max(postEvery, 4*time.Since(started))) {
			return
		}
		unwatched := listUnwatchedEvery
		if list.Problem != "" || len(list.Clients) == 0 {
			unwatched /= 10
		}
		for time.Since(started) < unwatched && !b.leased(clientsInterest) {
			if !nudge.Sleep(ctx, postEvery/2) {
				return
			}
		}
	}
}

func (l *ClientList) equal(other *ClientList) bool {
	return l.Total == other.Total && l.Note == other.Note && l.Problem == other.Problem && slices.Equal(l.Clients, other.Clients)
}

func (b *broker) readClients(ctx context.Context) *ClientList {
	found, err := b.adapter.List(ctx)
	if err != nil {
		return &ClientList{Bridge: b.settings.Name, Total: admin.Unknown, Problem: err.Error()}
	}
	byOrder := make(map[string]admin.Client, len(found.Clients))
	for _, client := range found.Clients {
		byOrder[treeOrder(TopicName{Topic: client.ID})+"\x00"+client.Address] = client // anonymous clients share an id
	}
	var others, own []Client
	for _, order := range slices.Sorted(maps.Keys(byOrder)) {
		client := byOrder[order]
		if b.options.Own(client.ID) {
			own = append(own, Client{client, true})
		} else {
			others = append(others, Client{Client: client})
		}
	}
	return &ClientList{Bridge: b.settings.Name, Clients: append(others, own...), Total: found.Total, Note: found.Note}
}
