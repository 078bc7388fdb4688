package transport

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

func openRedis(t *testing.T, url, org string) Backend {
	t.Helper()
	backend, err := NewRedis(func() (string, error) { return url, nil }, org)
	rig.Must(t, err)
	t.Cleanup(func() { _ = backend.Close() })
	return backend
}

// onBothBackends is the contract suite's runner.
func onBothBackends(t *testing.T, test func(*testing.T, Backend)) {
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
	onBothBackends(t, func(t *testing.T, backend Backend) {
		ctx, feed := t.Context(), Feed{1, TopicsFeed}
		var cursor Cursor
		read := func(wantAfresh bool, want ...string) {
			t.Helper()
			chunks, next, err := backend.Read(ctx, feed, cursor)
			rig.Must(t, err)
			check(t, "chunks", chunks, chunksOf(want...))
			check(t, "a new generation", next.Generation != cursor.Generation, wantAfresh)
			cursor = next
		}
		read(false)
		check(t, "appending to no feed is lost", errors.Is(backend.Append(ctx, feed, 0, chunksOf("x")), ErrLost), true)
		read(false)
		rig.Must(t, backend.Replace(ctx, feed, chunksOf("a", "b")))
		read(true, "a", "b")
		read(false)
		rig.Must(t, backend.Append(ctx, feed, 2, chunksOf("c")))
		read(false, "c")
		check(t, "appending at the wrong place is lost", errors.Is(backend.Append(ctx, feed, 2, nil), ErrLost), true)
		rig.Must(t, backend.Replace(ctx, feed, chunksOf("d")))
		read(true, "d")
		rig.Must(t, backend.Leave(ctx, 1))
		read(true)
	})
}

func TestASilentNodeBecomesAbsentUntilRetired(t *testing.T) {
	onBothBackends(t, func(t *testing.T, backend Backend) {
		ctx := t.Context()
		roster := func() [2][]int {
			got, err := backend.Roster(ctx)
			rig.Must(t, err)
			return [2][]int{got.Alive, got.Absent}
		}
		for _, node := range []int{10, 2} {
			rig.Must(t, backend.Announce(ctx, node))
		}
		check(t, "roster", roster(), [2][]int{{2, 10}, nil})
		rig.Until(t, "node 10 expires", func() bool {
			rig.Must(t, backend.Announce(ctx, 2))
			return len(roster()[1]) > 0
		})
		check(t, "roster", roster(), [2][]int{{2}, {10}})
		rig.Must(t, Retire(ctx, backend, 10))
		check(t, "roster", roster(), [2][]int{{2}, nil})
	})
}

func TestQueuesHandEachItemOutOnce(t *testing.T) {
	onBothBackends(t, func(t *testing.T, backend Backend) {
		ctx := t.Context()
		for i := range MaxQueued {
			rig.Must(t, backend.Push(ctx, "q", []byte(strconv.Itoa(i))))
		}
		check(t, "a full queue refuses", errors.Is(backend.Push(ctx, "q", []byte("more")), ErrBusy), true)
		for _, want := range []bool{true, false} {
			withdrawn, err := backend.Withdraw(ctx, "q", []byte("7"))
			rig.Must(t, err)
			check(t, "withdrawn", withdrawn, want)
		}
		taken := make(chan string, 2*MaxQueued)
		var group sync.WaitGroup
		for range 4 {
			group.Go(func() {
				for item, _ := backend.Pop(ctx, "q"); item != nil; item, _ = backend.Pop(ctx, "q") {
					taken <- string(item)
				}
			})
		}
		group.Wait()
		check(t, "items", len(taken), MaxQueued-1)
		seen := map[string]bool{"7": true, "more": true}
		for range len(taken) {
			item := <-taken
			check(t, item+" came twice, or should not have", seen[item], false)
			seen[item] = true
		}
	})
}

func TestLeasesEnd(t *testing.T) {
	onBothBackends(t, func(t *testing.T, backend Backend) {
		held := func() []string {
			names, err := backend.Leases(t.Context())
			rig.Must(t, err)
			return names
		}
		for name, life := range map[string]time.Duration{"long": time.Minute, "short": 50 * time.Millisecond, "ended": time.Minute} {
			rig.Must(t, backend.Lease(t.Context(), name, life))
		}
		rig.Must(t, backend.Lease(t.Context(), "ended", 0))
		rig.Until(t, "the short lease ends", func() bool { return len(held()) < 2 })
		check(t, "leases", held(), []string{"long"})
	})
}

func TestRedisKeysAreTheOrgsOwnAndExpire(t *testing.T) {
	t.Parallel()
	ctx, server := t.Context(), rig.StartRedis(t)
	ours, theirs := openRedis(t, server.URL, "ours"), openRedis(t, server.URL, "theirs")
	rig.Must(t, ours.Announce(ctx, 1))
	rig.Must(t, ours.Replace(ctx, Feed{1, TopicsFeed}, chunksOf("a")))
	rig.Must(t, ours.Push(ctx, "q", []byte("item")))
	rig.Must(t, ours.Lease(ctx, "interest", time.Minute))

	client := redis.NewClient(&redis.Options{Addr: server.Address})
	defer client.Close()
	keys := client.Keys(ctx, "*").Val()
	check(t, "keys", len(keys), 5)
	for _, key := range keys {
		if !strings.HasPrefix(key, "sluice:ours:") || client.TTL(ctx, key).Val() <= 0 {
			t.Errorf("%s lacks the org's prefix or an expiry", key)
		}
	}
	chunks, _, err := theirs.Read(ctx, Feed{1, TopicsFeed}, Cursor{})
	rig.Must(t, err)
	check(t, "the other org's topics", chunks, nil)
	item, err := theirs.Pop(ctx, "q")
	rig.Must(t, err)
	check(t, "the other org's command", item, nil)
}

func TestRedisFaultsNameTheCauseAndNoPassword(t *testing.T) {
	t.Parallel()
	server := rig.StartRedis(t, "--requirepass", "right-secret")
	url := "redis://:wrong-secret@" + server.Address
	backend, err := NewRedis(func() (string, error) { return url, nil }, "org")
	rig.Must(t, err)
	defer backend.Close()
	refused := backend.Ping(t.Context())
	_, malformed := NewRedis(func() (string, error) { return "redis://:wrong-secret@host:port", nil }, "org")
	for want, err := range map[string]error{"refused the login": refused, "URL is not valid": malformed} {
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "-secret") {
			t.Errorf("got %v, want %q and no password", err, want)
		}
	}
	url = "redis://:right-secret@" + server.Address
	rig.Must(t, backend.Ping(t.Context()))
}

// The keys below are those of the first release, as it writes and reads them.
func TestVersionsShareOnlyTheRoster(t *testing.T) {
	t.Parallel()
	ctx, server := t.Context(), rig.StartRedis(t)
	backend, first := openRedis(t, server.URL, "org"), redis.NewClient(&redis.Options{Addr: server.Address})
	defer first.Close()
	rig.Must(t, first.SAdd(ctx, "sluice:org:nodes", 1, 2, 3).Err())
	for _, key := range []string{"node:1:heartbeat", "node:2:heartbeat", "node:2:topics", "queue:q"} {
		rig.Must(t, first.RPush(ctx, "sluice:org:"+key, "generation", "chunk").Err())
	}

	rig.Must(t, backend.Announce(ctx, 1))
	roster, err := backend.Roster(ctx)
	rig.Must(t, err)
	check(t, "the roster", roster, Roster{Alive: []int{1, 2}, Absent: []int{3}, OtherFormat: []int{2}})
	check(t, "what the first release reads of node 1", first.LRange(ctx, "sluice:org:node:1:heartbeat", 0, -1).Val(), []string{Format})
	chunks, _, err := backend.Read(ctx, Feed{2, TopicsFeed}, Cursor{})
	rig.Must(t, err)
	check(t, "the other version's topics", chunks, nil)
	item, err := backend.Pop(ctx, "q")
	rig.Must(t, err)
	check(t, "the other version's command", item, nil)
}

func TestAFeedIsCompactedAndAReplicaFollows(t *testing.T) {
	onBothBackends(t, func(t *testing.T, backend Backend) {
		feed := Feed{1, AccountsFeed}
		writer := NewWriter[int](backend, feed)
		var replica Replica[int]
		post := func(changed []int, all ...int) []int {
			rig.Must(t, writer.Post(t.Context(), Listed(changed), Listed(all)))
			records, err := replica.Read(t.Context(), backend, feed)
			rig.Must(t, err)
			return records
		}
		check(t, "the first post", post(nil, 10, 20), []int{10, 20})
		check(t, "changes are appended", post([]int{11, 21}, 11, 21), []int{10, 20, 11, 21})
		check(t, "until most records are outdated", post([]int{12}, 12, 21), []int{12, 21})
		rig.Must(t, backend.Leave(t.Context(), 1))
		check(t, "a lost feed", post([]int{13}, 13, 21), []int{13, 21})
	})
}
