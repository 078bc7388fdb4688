package statepub

import (
	"errors"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/redis/go-redis/v9"

	"github.com/sluice-bridge/sluice/test/rig"
)

func check[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func openRedis(t *testing.T, url, org string) Board {
	t.Helper()
	board, err := NewRedis(func() (string, error) { return url, nil }, org)
	rig.Must(t, err)
	t.Cleanup(func() { _ = board.Close() })
	return board
}

// onBothBoards is the contract suite's runner.
func onBothBoards(t *testing.T, test func(*testing.T, Board)) {
	t.Parallel()
	t.Run("memory", func(t *testing.T) {
		t.Parallel()
		test(t, NewMemory())
	})
	t.Run("redis", func(t *testing.T) {
		t.Parallel()
		test(t, openRedis(t, rig.StartRedis(t).URL, "org"))
	})
}

func chunksOf(words ...string) (chunks [][]byte) {
	for _, word := range words {
		chunks = append(chunks, []byte(word))
	}
	return chunks
}

func TestFeeds(t *testing.T) {
	onBothBoards(t, func(t *testing.T, board Board) {
		ctx, feed := t.Context(), Feed{1, topicsFeed}
		var cursor Cursor
		read := func(wantAfresh bool, want ...string) {
			t.Helper()
			chunks, next, err := board.Read(ctx, feed, cursor)
			rig.Must(t, err)
			check(t, "chunks", chunks, chunksOf(want...))
			check(t, "a new generation", next.Generation != cursor.Generation, wantAfresh)
			cursor = next
		}
		read(false)
		check(t, "appending to no feed is lost", errors.Is(board.Append(ctx, feed, 0, chunksOf("x")), ErrLost), true)
		read(false)
		rig.Must(t, board.Replace(ctx, feed, chunksOf("a", "b")))
		read(true, "a", "b")
		read(false)
		rig.Must(t, board.Append(ctx, feed, 2, chunksOf("c")))
		read(false, "c")
		check(t, "appending at the wrong place is lost", errors.Is(board.Append(ctx, feed, 2, nil), ErrLost), true)
		rig.Must(t, board.Replace(ctx, feed, chunksOf("d")))
		read(true, "d")
		rig.Must(t, board.Leave(ctx, 1))
		read(true)
	})
}

func TestASilentNodeBecomesAbsentUntilRetired(t *testing.T) {
	onBothBoards(t, func(t *testing.T, board Board) {
		ctx := t.Context()
		roster := func() [2][]int {
			alive, absent, err := board.Nodes(ctx)
			rig.Must(t, err)
			return [2][]int{alive, absent}
		}
		for _, node := range []int{10, 2} {
			rig.Must(t, board.Replace(ctx, Feed{node, heartbeatFeed}, nil))
		}
		check(t, "roster", roster(), [2][]int{{2, 10}, nil})
		rig.Until(t, "node 10 expires", func() bool {
			rig.Must(t, board.Append(ctx, Feed{2, heartbeatFeed}, 0, nil))
			return len(roster()[1]) > 0
		})
		check(t, "roster", roster(), [2][]int{{2}, {10}})
		rig.Must(t, Retire(ctx, board, 10))
		check(t, "roster", roster(), [2][]int{{2}, nil})
	})
}

func TestQueuesHandEachItemOutOnce(t *testing.T) {
	onBothBoards(t, func(t *testing.T, board Board) {
		ctx := t.Context()
		for i := range maxQueued {
			rig.Must(t, board.Push(ctx, "q", []byte(strconv.Itoa(i))))
		}
		check(t, "a full queue refuses", errors.Is(board.Push(ctx, "q", []byte("more")), ErrBusy), true)
		for _, want := range []bool{true, false} {
			withdrawn, err := board.Withdraw(ctx, "q", []byte("7"))
			rig.Must(t, err)
			check(t, "withdrawn", withdrawn, want)
		}
		taken := make(chan string, 2*maxQueued)
		var group sync.WaitGroup
		for range 4 {
			group.Go(func() {
				for item, _ := board.Pop(ctx, "q"); item != nil; item, _ = board.Pop(ctx, "q") {
					taken <- string(item)
				}
			})
		}
		group.Wait()
		check(t, "items", len(taken), maxQueued-1)
		seen := map[string]bool{"7": true, "more": true}
		for range len(taken) {
			item := <-taken
			check(t, item+" came twice, or should not have", seen[item], false)
			seen[item] = true
		}
	})
}

func TestLeasesEnd(t *testing.T) {
	onBothBoards(t, func(t *testing.T, board Board) {
		held := func() []string {
			names, err := board.Leases(t.Context())
			rig.Must(t, err)
			return names
		}
		for name, life := range map[string]time.Duration{"long": time.Minute, "short": 50 * time.Millisecond, "ended": time.Minute} {
			rig.Must(t, board.Lease(t.Context(), name, life))
		}
		rig.Must(t, board.Lease(t.Context(), "ended", 0))
		rig.Until(t, "the short lease ends", func() bool { return len(held()) < 2 })
		check(t, "leases", held(), []string{"long"})
	})
}

func TestRedisKeysAreTheOrgsOwnAndExpire(t *testing.T) {
	t.Parallel()
	ctx, server := t.Context(), rig.StartRedis(t)
	ours, theirs := openRedis(t, server.URL, "ours"), openRedis(t, server.URL, "theirs")
	n := newNode(ours, 1)
	n.see("a", "1")
	n.post(t)
	rig.Must(t, ours.Push(ctx, "q", []byte("item")))
	rig.Must(t, ours.Lease(ctx, "interest", time.Minute))

	client := redis.NewClient(&redis.Options{Addr: server.Address})
	defer client.Close()
	keys := client.Keys(ctx, "*").Val()
	check(t, "keys", len(keys), len(feedNames)+3)
	for _, key := range keys {
		if !strings.HasPrefix(key, "sluice:ours:") || client.TTL(ctx, key).Val() <= 0 {
			t.Errorf("%s lacks the org's prefix or an expiry", key)
		}
	}
	check(t, "the other org's topics", listTopics(t, theirs, Query{}), nil)
	item, err := theirs.Pop(ctx, "q")
	rig.Must(t, err)
	check(t, "the other org's command", item, nil)
}

func TestRedisFaultsNameTheCauseAndNoPassword(t *testing.T) {
	t.Parallel()
	server := rig.StartRedis(t, "--requirepass", "right-secret")
	url := "redis://:wrong-secret@" + server.Address
	board, err := NewRedis(func() (string, error) { return url, nil }, "org")
	rig.Must(t, err)
	defer board.Close()
	refused := board.Ping(t.Context())
	_, malformed := NewRedis(func() (string, error) { return "redis://:wrong-secret@host:port", nil }, "org")
	for want, err := range map[string]error{"refused the login": refused, "URL is not valid": malformed} {
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "-secret") {
			t.Errorf("got %v, want %q and no password", err, want)
		}
	}
	url = "redis://:right-secret@" + server.Address
	rig.Must(t, board.Ping(t.Context()))
}
