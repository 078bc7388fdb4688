package statepub

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/bridge/admin"
	"github.com/sluice-bridge/sluice/internal/config"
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

type clearing struct {
	TopicName
	at time.Time
}

// A broker is the publisher's work on one bridge.
type broker struct {
	*Publisher
	settings    config.Bridge
	adapter     admin.Adapter
	list        atomic.Pointer[ClientList]
	listChanged atomic.Bool
	scan        atomic.Pointer[scan]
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

// obey carries out the bridge's commands, one at a time.
func (b *broker) obey(ctx context.Context) {
	defer b.endScan()
	board := b.options.Board
	for ctx.Err() == nil {
		item, err := board.Pop(ctx, commandQueue(b.settings.Name))
		if err != nil {
			nudge.Sleep(ctx, postEvery)
		}
		if item == nil {
			continue
		}
		c, err := decode[command](item)
		if err == nil {
			if item, err = encode(b.carryOut(ctx, c)); err == nil {
				err = board.Push(ctx, outcomeQueue(c.ID), item)
			}
		}
		if err != nil {
			b.options.Log.Warn("a console command went unanswered", zap.Error(err))
		}
	}
}

func (b *broker) carryOut(lasting context.Context, c command) (result outcome) {
	ctx, cancel := context.WithTimeout(lasting, obeyWithin)
	defer cancel()
	var err error
	switch {
	case time.Since(c.Sent) > queueLife: // its sender could not withdraw it
		err = errors.New("the command is too old, so nothing was done: try again, and check the clocks of the console and the node")
	case c.Publish != nil:
		err = b.publish(ctx, *c.Publish)
	case c.Scan != "":
		result.Scan, err = b.startScan(ctx, lasting, c)
	default:
		for _, id := range c.Kick {
			result.Kicked = append(result.Kicked, b.kick(ctx, id))
		}
	}
	if err != nil {
		result.Error = err.Error()
	}
	return result
}

func (b *broker) kick(ctx context.Context, id string) Kicked {
	if b.options.Own(id) {
		return Kicked{id, "it is one of Sluice's own connections"}
	}
	if err := b.adapter.Kick(ctx, id); err != nil {
		return Kicked{id, err.Error()}
	}
	return Kicked{ID: id}
}

func (b *broker) publish(ctx context.Context, m Publication) error {
	conn, err := bridge.Visit(ctx, b.settings, "publish", nil)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.Publish(ctx, bridge.Publication{Topic: m.Topic, Payload: m.Payload, QoS: m.QoS, Retain: m.Retain}); err != nil {
		return err
	}
	if m.Retain && len(m.Payload) == 0 {
		select {
		case b.cleared <- clearing{TopicName{b.settings.Name, m.Topic}, time.Now()}:
		default:
		}
	}
	return nil
}
