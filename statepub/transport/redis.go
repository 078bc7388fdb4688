package transport

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
)

// Failures are reported through Health. The client would also print each of them, and its logger is global.
func init() { logging.Disable() }

// A feed is a Redis list whose first element is its generation.
type redisBackend struct {
	client *redis.Client
	shared string // the start of the keys that every format uses
	prefix string // the start of the other keys
}

// NewRedis returns a backend in Redis, without connecting. It calls url again at each connect, for the password.
func NewRedis(url func() (string, error), org string) (Backend, error) {
	read := func() (*redis.Options, error) {
		address, err := url()
		if err != nil {
			return nil, err
		}
		options, err := redis.ParseURL(strings.TrimSpace(address))
		if err != nil { // its text may hold the password
			return nil, errors.New("the Redis URL is not valid: write it as redis://[user:password@]host:port[/database], or rediss:// for TLS")
		}
		return options, nil
	}
	options, err := read()
	if err != nil {
		return nil, err
	}
	options.CredentialsProviderContext = func(context.Context) (string, string, error) {
		now, err := read()
		if err != nil {
			return "", "", err
		}
		return now.Username, now.Password, nil
	}
	options.MaxRetries = -1 // a repeated push would carry out a command twice
	options.DialerRetries = 1
	options.ContextTimeoutEnabled = true
	options.PoolSize = max(options.PoolSize, 64) // each waiting Pop holds a connection
	shared := "sluice:" + org + ":"              // an org's Redis user may be limited to this
	return &redisBackend{client: redis.NewClient(options), shared: shared, prefix: shared + Format + ":"}, nil
}

func (r *redisBackend) feedKey(feed Feed) string {
	return r.prefix + "node:" + strconv.Itoa(feed.Node) + ":" + feed.Name
}
func (r *redisBackend) queueKey(queue string) string { return r.prefix + "queue:" + queue }
func (r *redisBackend) leasesKey() string            { return r.prefix + "leases" }

// The roster and the announcements must keep their keys and types in every format. During a rolling
// upgrade they are how a process knows that a node of another version is running, and is not to be retired.
func (r *redisBackend) rosterKey() string { return r.shared + "nodes" }

// announcementKey is a list whose first element is the node's Format. The first release keeps its
// heartbeat feed there, so it reads an announcement as a live node's empty feed.
func (r *redisBackend) announcementKey(node int) string {
	return r.shared + "node:" + strconv.Itoa(node) + ":heartbeat"
}

// explain gives an error its cause and next step.
func (r *redisBackend) explain(err error) error {
	address := r.client.Options().Addr
	switch {
	case err == nil:
		return nil
	case redis.IsAuthError(err) || redis.IsPermissionError(err):
		return fmt.Errorf("live state is away, because Redis at %s refused the login: check the user and password in its URL (%w)", address, err)
	}
	return fmt.Errorf("live state is away, because Redis at %s failed: check that it runs and can be reached (%w)", address, err)
}

func (r *redisBackend) atomically(ctx context.Context, queue func(redis.Pipeliner)) error {
	pipe := r.client.TxPipeline()
	queue(pipe)
	_, err := pipe.Exec(ctx)
	return r.explain(err)
}

func (r *redisBackend) Replace(ctx context.Context, feed Feed, chunks [][]byte) error {
	key := r.feedKey(feed)
	return r.atomically(ctx, func(pipe redis.Pipeliner) {
		pipe.Del(ctx, key)
		pipe.RPush(ctx, key, rand.Text())
		for _, chunk := range chunks {
			pipe.RPush(ctx, key, chunk)
		}
		pipe.Expire(ctx, key, feed.life())
	})
}

func (r *redisBackend) Append(ctx context.Context, feed Feed, held int, chunks [][]byte) error {
	key := r.feedKey(feed)
	var length *redis.IntCmd
	err := r.atomically(ctx, func(pipe redis.Pipeliner) {
		length = pipe.LLen(ctx, key)
		for _, chunk := range chunks {
			pipe.RPushX(ctx, key, chunk)
		}
		pipe.Expire(ctx, key, feed.life())
	})
	if err == nil && length.Val() != int64(held)+1 {
		return ErrLost
	}
	return err
}

func (r *redisBackend) Read(ctx context.Context, feed Feed, after Cursor) ([][]byte, Cursor, error) {
	key := r.feedKey(feed)
	var head, rest *redis.StringSliceCmd
	err := r.atomically(ctx, func(pipe redis.Pipeliner) {
		head, rest = pipe.LRange(ctx, key, 0, 0), pipe.LRange(ctx, key, int64(after.Chunks)+1, -1)
	})
	if err != nil || len(head.Val()) == 0 {
		return nil, Cursor{}, err
	}
	generation := head.Val()[0]
	if generation != after.Generation && after.Chunks > 0 {
		return r.Read(ctx, feed, Cursor{})
	}
	chunks := make([][]byte, len(rest.Val()))
	for i, chunk := range rest.Val() {
		chunks[i] = []byte(chunk)
	}
	return chunks, Cursor{generation, after.Chunks + len(chunks)}, nil
}

func (r *redisBackend) Announce(ctx context.Context, node int) error {
	key := r.announcementKey(node)
	return r.atomically(ctx, func(pipe redis.Pipeliner) {
		pipe.Del(ctx, key)
		pipe.RPush(ctx, key, Format)
		pipe.Expire(ctx, key, feedLife)
		pipe.SAdd(ctx, r.rosterKey(), node)
		pipe.Expire(ctx, r.rosterKey(), rosterLife)
	})
}

func (r *redisBackend) Roster(ctx context.Context) (roster Roster, err error) {
	var nodes []int
	members := r.client.SMembers(ctx, r.rosterKey())
	if err := errors.Join(members.Err(), members.ScanSlice(&nodes)); err != nil {
		return Roster{}, r.explain(err)
	}
	slices.Sort(nodes)
	announcements := make([]*redis.StringSliceCmd, len(nodes))
	err = r.atomically(ctx, func(pipe redis.Pipeliner) {
		for i, node := range nodes {
			announcements[i] = pipe.LRange(ctx, r.announcementKey(node), 0, 0)
		}
	})
	if err != nil {
		return Roster{}, err
	}
	for i, node := range nodes {
		format := announcements[i].Val()
		if len(format) == 0 {
			roster.Absent = append(roster.Absent, node)
			continue
		}
		roster.Alive = append(roster.Alive, node)
		if format[0] != Format {
			roster.OtherFormat = append(roster.OtherFormat, node)
		}
	}
	return roster, nil
}

func (r *redisBackend) Leave(ctx context.Context, node int) error {
	return r.atomically(ctx, func(pipe redis.Pipeliner) {
		pipe.Del(ctx, r.announcementKey(node))
		for _, name := range leavingFeeds {
			pipe.Del(ctx, r.feedKey(Feed{node, name}))
		}
	})
}

func (r *redisBackend) Forget(ctx context.Context, node int) error {
	return r.explain(r.client.SRem(ctx, r.rosterKey(), node).Err())
}

func (r *redisBackend) Push(ctx context.Context, queue string, item []byte) error {
	key := r.queueKey(queue)
	var length *redis.IntCmd
	err := r.atomically(ctx, func(pipe redis.Pipeliner) {
		length = pipe.RPush(ctx, key, item)
		pipe.LTrim(ctx, key, 0, MaxQueued-1)
		pipe.Expire(ctx, key, QueueLife)
	})
	if err == nil && length.Val() > MaxQueued {
		return ErrBusy
	}
	return err
}

func (r *redisBackend) Pop(ctx context.Context, queue string) ([]byte, error) {
	popped, err := r.client.BLPop(ctx, time.Second, r.queueKey(queue)).Result()
	switch {
	case errors.Is(err, redis.Nil):
		return nil, nil
	case err != nil:
		return nil, r.explain(err)
	}
	return []byte(popped[1]), nil
}

func (r *redisBackend) Withdraw(ctx context.Context, queue string, item []byte) (bool, error) {
	removed, err := r.client.LRem(ctx, r.queueKey(queue), 1, item).Result()
	return removed > 0, r.explain(err)
}

func (r *redisBackend) Now(ctx context.Context) (time.Time, error) {
	now, err := r.client.Time(ctx).Result()
	return now, r.explain(err)
}

// Leases are a sorted set, scored by when each ends on Redis's clock, since those of a console and a node may differ.
func (r *redisBackend) Lease(ctx context.Context, name string, life time.Duration) error {
	now, err := r.Now(ctx)
	if err != nil {
		return err
	}
	return r.atomically(ctx, func(pipe redis.Pipeliner) {
		pipe.ZAdd(ctx, r.leasesKey(), redis.Z{Score: float64(now.Add(life).UnixMilli()), Member: name})
		pipe.ZRemRangeByScore(ctx, r.leasesKey(), "-inf", strconv.FormatInt(now.UnixMilli(), 10))
		pipe.Expire(ctx, r.leasesKey(), 2*MaxLease)
	})
}

func (r *redisBackend) Leases(ctx context.Context) ([]string, error) {
	var now *redis.TimeCmd
	var all *redis.ZSliceCmd
	err := r.atomically(ctx, func(pipe redis.Pipeliner) {
		now, all = pipe.Time(ctx), pipe.ZRangeWithScores(ctx, r.leasesKey(), 0, -1)
	})
	var names []string
	for _, lease := range all.Val() {
		if int64(lease.Score) > now.Val().UnixMilli() {
			names = append(names, fmt.Sprint(lease.Member))
		}
	}
	slices.Sort(names)
	return names, err
}

func (*redisBackend) Shared() bool                     { return true }
func (r *redisBackend) Ping(ctx context.Context) error { return r.explain(r.client.Ping(ctx).Err()) }
func (r *redisBackend) Close() error                   { return r.client.Close() }
