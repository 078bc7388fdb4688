package bridge

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/zeebo/xxh3"
	"golang.org/x/sync/errgroup"
)

// A node's own sessions hold its share of the unordered rows, and the broker deals to them whether or not the
// node is there. So a node that stops ends them first, and one that dies has them ended by another, its cover.
// Ending a session discards its queue, so either way it is unsubscribed and drained first.

// maxPastShares is how many sets of filters a bridge remembers, for a node that died before the last edits.
const maxPastShares = 64

// Share is one of a node's own sessions that takes a share of messages. Digest sums up its pool and filters.
type Share struct {
	Member
	Digest uint64 `json:"digest"`
}

type pastShare struct {
	digest  uint64
	filters []string
}

// sharing reports whether a member is an own session whose messages go to other nodes if it leaves.
// A plain entry's are copies, which every node gets.
func (m *member) sharing() bool {
	for text := range m.held {
		if !isShare(text) {
			return false
		}
	}
	return m.own() && len(m.held) > 0
}

func (b *Bridge) shares() (all []Share) {
	for _, m := range b.membersWhere((*member).sharing) {
		share := Share{m.Member, uint64(m.Pool)}
		for text := range m.held {
			share.Digest += xxh3.HashString(text)
		}
		if b.pastFilters(share) == nil {
			b.pastShares = append(b.pastShares[max(0, len(b.pastShares)+1-maxPastShares):], pastShare{share.Digest, slices.Collect(maps.Keys(m.held))})
		}
		all = append(all, share)
	}
	return all
}

func (b *Bridge) pastFilters(share Share) []string {
	if at := slices.IndexFunc(b.pastShares, func(past pastShare) bool { return past.digest == share.Digest }); at >= 0 {
		return b.pastShares[at].filters
	}
	return nil
}

// StandsIn reports whether this node is subscribed to all that another node's sessions share, so that those may end.
func (b *Bridge) StandsIn(shares []Share) bool {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	own := b.shares()
	return b.allAnswered() && b.problem() == "" && !slices.ContainsFunc(shares, func(share Share) bool {
		return !slices.ContainsFunc(own, func(mine Share) bool { return mine.Digest == share.Digest })
	})
}

// ErrDefended is returned by Cover if the node is there after all.
var ErrDefended = errors.New("the node has taken a session back")

var errOtherRows = errors.New("its sessions hold filters that this node has never had")

// Cover ends the sessions of a node that is away, and forwards what they had queued.
func (b *Bridge) Cover(ctx context.Context, node int, shares []Share) error {
	covers, err := b.addCovers(node, shares)
	if err != nil {
		return err
	}
	defer b.update(func() {
		for _, m := range covers {
			delete(b.members, m.clientID)
		}
	})
	group, ctx := errgroup.WithContext(ctx)
	for _, m := range covers {
		group.Go(func() error {
			grace, cancel := context.WithCancel(context.WithoutCancel(ctx))
			defer cancel()
			defer context.AfterFunc(ctx, func() { time.AfterFunc(releaseTime, cancel) })()
			_, err := m.serve(ctx, grace)
			switch stageAfter(err) {
			case Idle:
				return nil
			case TakenOver, HungUp:
				return ErrDefended
			default:
				return err
			}
		})
	}
	return group.Wait()
}

func (b *Bridge) addCovers(node int, shares []Share) (covers []*member, err error) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	if slices.ContainsFunc(shares, func(share Share) bool { return b.pastFilters(share) == nil }) {
		return nil, errOtherRows
	}
	for _, share := range shares {
		m := b.memberWithID(ClientID(b.Settings, node, share.Member), share.Member)
		m.covering, m.running = true, true
		for _, text := range b.pastFilters(share) {
			m.held[text], m.granted[text] = true, true
		}
		covers = append(covers, m)
	}
	return covers, nil
}

// Withdraw ends this node's shares for good, and returns once they are drained. Another node has to stand in for them.
func (b *Bridge) Withdraw(ctx context.Context) error {
	var leaving []*member
	b.update(func() {
		leaving = b.membersWhere((*member).sharing)
		for _, m := range leaving {
			b.withdrawn[m.Member] = true
			clear(m.wanted)
		}
	})
	return b.await(ctx, func() bool {
		return !slices.ContainsFunc(leaving, func(m *member) bool { return b.members[m.clientID] == m })
	})
}
