package statepub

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
type redisBoard struct {
	client *redis.Client
	prefix string
}

// NewRedis returns a board in Redis, without connecting. It calls url again at each connect, for the password.
func NewRedis(url func() (string, error), org string) (Board, error) {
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
	return &redisBoard{client: redis.NewClient(options), prefix: "sluice:" + org + ":"}, nil
}

func (r *redisBoard) feedKey(feed Feed) string {
	return r.prefix + "node:" + strconv.Itoa(feed.Node) + ":" + feed.Name
}
func (r *redisBoard) queueKey(queue string) string { return r.prefix + "queue:" + queue }
func (r *redisBoard) rosterKey() string            { return r.prefix + "nodes" }
func (r *redisBoard) leasesKey() string            { return r.prefix + "leases" }

// explain gives an error its cause and next step.
func (r *redisBoard) explain(err error) error {
	address := r.client.Options().Addr
	switch {
	case err == nil:
		return nil
	case redis.IsAuthError(err) || redis.IsPermissionError(err):
		return fmt.Errorf("live state is away, because Redis at %s refused the login: check the user and password in its URL (%w)", address, err)
	}
	return fmt.Errorf("live state is away, because Redis at %s failed: check that it runs and can be reached (%w)", address, err)
}

func (r *redisBoard) atomically(ctx context.Context, queue func(redis.Pipeliner)) error {
	pipe := r.client.TxPipeline()
	queue(pipe)
	_, err := pipe.Exec(ctx)
	return r.explain(err)
}

func (r *redisBoard) Replace(ctx context.Context, feed Feed, chunks [][]byte) error {
	key := r.feedKey(feed)
	return r.atomically(ctx, func(pipe redis.Pipeliner) {
		pipe.Del(ctx, key)
		pipe.RPush(ctx, key, rand.Text())
		for _, chunk := range chunks {
			pipe.RPush(ctx, key, chunk)
		}
		pipe.Expire(ctx, key, feedLife)
		pipe.SAdd(ctx, r.rosterKey(), feed.Node)
		pipe.Expire(ctx, r.rosterKey(), rosterLife)
	})
}

func (r *redisBoard) Append(ctx context.Context, feed Feed, held int, chunks [][]byte) error {
	key := r.feedKey(feed)
	var length *redis.IntCmd
	err := r.atomically(ctx, func(pipe redis.Pipeliner) {
		length = pipe.LLen(ctx, key)
		for _, chunk := range chunks {
			pipe.RPushX(ctx, key, chunk)
		}
		pipe.Expire(ctx, key, feedLife)
	})
	if err == nil && length.Val() != int64(held)+1 {
		return ErrLost
	}
	return err
}

func (r *redisBoard) Read(ctx context.Context, feed Feed, after Cursor) ([][]byte, Cursor, error) {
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

func (r *redisBoard) Nodes(ctx context.Context) (alive, absent []int, err error) {
	var roster []int
	members := r.client.SMembers(ctx, r.rosterKey())
	if err := errors.Join(members.Err(), members.ScanSlice(&roster)); err != nil {
		return nil, nil, r.explain(err)
	}
	slices.Sort(roster)
	beats := make([]*redis.IntCmd, len(roster))
	err = r.atomically(ctx, func(pipe redis.Pipeliner) {
		for i, node := range roster {
			beats[i] = pipe.Exists(ctx, r.feedKey(Feed{node, heartbeatFeed}))
		}
	})
	if err != nil {
		return nil, nil, err
	}
	for i, node := range roster {
		if beats[i].Val() > 0 {
			alive = append(alive, node)
		} else {
			absent = append(absent, node)
		}
	}
	return alive, absent, nil
}

func (r *redisBoard) Leave(ctx context.Context, node int) error {
	return r.atomically(ctx, func(pipe redis.Pipeliner) {
		for _, name := range feedNames {
			pipe.Del(ctx, r.feedKey(Feed{node, name}))
		}
	})
}

func (r *redisBoard) Forget(ctx context.Context, node int) error {
	return r.explain(r.client.SRem(ctx, r.rosterKey(), node).Err())
}

func (r *redisBoard) Push(ctx context.Context, queue string, item []byte) error {
	key := r.queueKey(queue)
	var length *redis.IntCmd
	err := r.atomically(ctx, func(pipe redis.Pipeliner) {
		length = pipe.RPush(ctx, key, item)
		pipe.LTrim(ctx, key, 0, maxQueued-1)
		pipe.Expire(ctx, key, queueLife)
	})
	if err == nil && length.Val() > maxQueued {
		return ErrBusy
	}
	return err
}

func (r *redisBoard) Pop(ctx context.Context, queue string) ([]byte, error) {
	popped, err := r.client.BLPop(ctx, time.Second, r.queueKey(queue)).Result()
	switch {
	case errors.Is(err, redis.Nil):
		return nil, nil
	case err != nil:
		return nil, r.explain(err)
	}
	return []byte(popped[1]), nil
}

func (r *redisBoard) Withdraw(ctx context.Context, queue string, item []byte) (bool, error) {
	removed, err := r.client.LRem(ctx, r.queueKey(queue), 1, item).Result()
	return removed > 0, r.explain(err)
}

// Leases are a sorted set, scored by when each ends on Redis's clock, since those of a console and a node may differ.
func (r *redisBoard) Lease(ctx context.Context, name string, life time.Duration) error {
	now, err := r.client.Time(ctx).Result()
	if err != nil {
		return r.explain(err)
	}
	return r.atomically(ctx, func(pipe redis.Pipeliner) {
		pipe.ZAdd(ctx, r.leasesKey(), redis.Z{Score: float64(now.Add(life).UnixMilli()), Member: name})
		pipe.ZRemRangeByScore(ctx, r.leasesKey(), "-inf", strconv.FormatInt(now.UnixMilli(), 10))
		pipe.Expire(ctx, r.leasesKey(), 2*scanLease)
	})
}

func (r *redisBoard) Leases(ctx context.Context) ([]string, error) {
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

func (*redisBoard) Shared() bool                     { return true }
func (r *redisBoard) Ping(ctx context.Context) error { return r.explain(r.client.Ping(ctx).Err()) }
func (r *redisBoard) Close() error                   { return r.client.Close() }
