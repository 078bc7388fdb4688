package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/bridge/admin"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/nudge"
	"github.com/sluice-bridge/sluice/internal/state"
	"github.com/sluice-bridge/sluice/internal/text"
	"github.com/sluice-bridge/sluice/internal/topic"
	"github.com/sluice-bridge/sluice/node/reconcile"
)

const (
	listenTime   = 1500 * time.Millisecond
	filtersTried = 100
)

// A brokerCheck tries on one broker what a node does there.
type brokerCheck struct {
	settings config.Bridge
	terms    bridge.Terms
	findings []Finding
}

func (c *brokerCheck) add(level, format string, args ...any) {
	c.findings = append(c.findings, Finding{level, "broker " + c.settings.Name, fmt.Sprintf(format, args...)})
}

// checkBroker subscribes to plain filters, and to shares in a group of its own. Both get copies, and so take nobody's share.
func checkBroker(ctx context.Context, cfg *config.Config, settings config.Bridge, workspace Workspace) []Finding {
	c := &brokerCheck{settings: settings}
	clientID := bridge.VisitorID(settings, "check")
	if settings.SingleConnection {
		if _, err := state.ReadLocalAPI(cfg.StateDir); err == nil {
			c.add(Warning, `not tried, since that would end the one connection of the node on %s: see "sluice status"`, cfg.StateDir)
			return c.findings
		}
		clientID = bridge.ClientID(settings, cfg.NodeID, bridge.SingleMember)
	}
	var err error
	c.terms, err = bridge.TrySession(ctx, settings, clientID)
	if err == nil && !settings.SingleConnection {
		err = bridge.TryTwo(ctx, settings)
	}
	if err != nil {
		c.add(Failure, "%v", err)
		return c.findings
	}
	c.add(OK, "%s takes our login", settings.Server)
	c.checkSession()
	if settings.SingleConnection {
		c.add(Warning, "no filter was tried, since that would change the one session: the rows' statuses will tell")
	} else {
		c.checkSystem(ctx)
		c.checkSubscriptions(ctx, workspace)
	}
	c.add(Warning, "%s", settingsAdvice(c.terms.Brand))
	return c.findings
}

func (c *brokerCheck) checkSession() {
	switch short := c.terms.ShortExpiry(c.settings); {
	case c.settings.Clean():
	case c.settings.Version == "v3":
		c.add(Warning, `MQTT 3.1 does not say whether a session was kept, so a lost one goes unseen: set mqtt_ver = "v4" or "v5"`)
	case !c.terms.SessionPresent:
		c.add(Warning, "it keeps no session, so what is sent while Sluice is away is lost: %s", c.terms.Brand.SessionAdvice())
	case short != "":
		c.add(Warning, "%s", short)
	}
}

// checkSystem reads what the broker says of itself. Each filter has a connection of its own, since a broker may hang up on it.
func (c *brokerCheck) checkSystem(ctx context.Context) {
	filters := slices.Concat(bridge.VersionFilters, []string{bridge.DroppedTopic, bridge.EMQXDropped})
	var (
		readers sync.WaitGroup
		mutex   sync.Mutex
		dropped string
		granted = map[string]bool{}
	)
	for _, filter := range filters {
		readers.Go(func() {
			conn, err := bridge.Visit(ctx, c.settings, "check", func(batch *message.Batch) {
				mutex.Lock()
				defer mutex.Unlock()
				for _, m := range batch.Messages {
					c.terms.Brand = cmp.Or(bridge.BrandOfVersion(string(m.Topic), string(m.Payload)), c.terms.Brand)
					if bridge.CounterBrand(m.Topic) != "" {
						dropped = string(m.Payload)
					}
				}
			})
			if err != nil {
				return
			}
			defer conn.Close()
			if _, err := conn.Subscribe(ctx, bridge.Filter{Text: filter, Replay: true}); err == nil {
				nudge.Sleep(ctx, listenTime/3)
				mutex.Lock()
				defer mutex.Unlock()
				granted[filter] = true
			}
		})
	}
	readers.Wait()
	const unseen = "messages that it drops go unseen"
	switch brand := c.terms.Brand; {
	case c.settings.Admin.Kind == "emqx":
		c.terms.Brand = bridge.EMQX
		if drops, err := admin.Drops(ctx, c.settings); err != nil {
			c.add(Warning, "%s, because %v", unseen, err)
		} else if len(drops) > 0 {
			c.add(Warning, "it has dropped messages for %d of Sluice's sessions: %s", len(drops), bridge.EMQX.QueueAdvice())
		}
	case dropped == "0":
	case dropped != "":
		c.add(Warning, "it has dropped %.20s messages since it started, because a subscriber's queue was full: %s", text.Printable(dropped), brand.QueueAdvice())
	case brand == bridge.Mosquitto:
		c.add(Warning, "%s, unless it has only just started: let this user read %s", unseen, bridge.DroppedTopic)
	case brand == bridge.EMQX && granted[bridge.EMQXDropped]:
		c.add(Warning, `its drops show up to a minute late, and for all clients together: set admin.kind = "emqx" with an API key`)
	case brand == bridge.EMQX:
		c.add(Warning, `%s: set admin.kind = "emqx" with an API key`, unseen)
	default:
		c.add(Warning, "%s, since it has no count that Sluice can read: watch its own metrics", unseen)
	}
}

// checkSubscriptions tries those that a node would plan for this broker.
func (c *brokerCheck) checkSubscriptions(ctx context.Context, workspace Workspace) {
	plan := reconcile.Plan(reconcile.Inputs{Compiled: workspace.Compiled, Bridges: map[string]bridge.State{c.settings.Name: {Features: c.terms.Features}}})
	var patterns, shared, cached []string
	qos := map[string]byte{}
	for _, s := range plan.Subscriptions[c.settings.Name] {
		prefix, rest := topic.SplitPrefix([]byte(s.Text))
		pattern := string(rest)
		if _, listed := qos[pattern]; !listed && len(patterns) < filtersTried {
			patterns, qos[pattern] = append(patterns, pattern), s.QoS
		}
		if len(prefix) > 0 && len(shared) < bridge.MaxTried && !slices.Contains(shared, pattern) {
			shared = append(shared, pattern)
		}
		if s.Pool == bridge.FeedPool && topic.Wildcards(pattern) > 0 {
			cached = append(cached, pattern)
		}
	}
	var trial sync.WaitGroup
	var verdict bridge.Verdict
	listened := make(chan struct{})
	if len(shared) > 0 {
		trial.Go(func() { verdict, _ = bridge.TryShares(ctx, c.settings, shared, listened) })
	}
	stored := c.listen(ctx, patterns, qos)
	close(listened)
	trial.Wait()

	switch {
	case verdict == bridge.Served:
		c.add(OK, "it serves shared subscriptions")
	case verdict == bridge.Unserved:
		c.add(Failure, "it grants shared subscriptions and sends nothing under them, so a node loses messages until it has found that out: set shared = false")
	case verdict == bridge.Rejected, c.terms.NoSharing && c.settings.Shared != config.ShareNever:
		c.add(Warning, "it has no shared subscriptions, so an unordered row is not split between nodes")
	case len(shared) > 0 && !c.terms.Brand.Proven():
		c.add(Warning, "nothing came to show that it serves shared subscriptions: try again under traffic, or set shared = false")
	}
	cached = slices.DeleteFunc(cached, func(pattern string) bool { return stored[pattern] })
	if len(cached) > 0 && !c.terms.Brand.Proven() {
		c.add(Warning, "it replayed no retained value under %s: it has none or, like RabbitMQ, it replays only to exact topics, so give each cached topic a row", abridge(cached))
	}
}

// listen subscribes to some patterns for a moment, and returns those under which a stored value came.
func (c *brokerCheck) listen(ctx context.Context, patterns []string, qos map[string]byte) (stored map[string]bool) {
	index, heard, stored := topic.NewIndex(patterns), map[string]bool{}, map[string]bool{}
	var conn *bridge.Conn
	var granted, lowered []string
	for _, pattern := range patterns {
		var err error
		if conn == nil {
			conn, err = bridge.Visit(ctx, c.settings, "check", func(batch *message.Batch) {
				for _, m := range batch.Messages {
					index.First(m.Topic, func(position int) bool {
						heard[patterns[position]], stored[patterns[position]] = true, stored[patterns[position]] || m.Retain
						return false
					})
				}
			})
			if err != nil {
				c.add(Failure, "%v", err)
				return stored
			}
		}
		level, err := conn.Subscribe(ctx, bridge.Filter{Text: pattern, QoS: qos[pattern], Replay: true})
		switch {
		case errors.As(err, new(*bridge.Refusal)):
			c.add(Warning, "%v; the row itself may work if $share/%s/%s is allowed", err, c.settings.Group, pattern)
		case err != nil:
			c.add(Warning, "it gave no answer to the filter %s (%v), which is how some brokers deny access: allow that filter in its ACL", pattern, err)
			conn.Close()
			conn, granted = nil, nil // nothing is known of their silence now
		case level < qos[pattern]:
			lowered = append(lowered, pattern)
			fallthrough
		default:
			granted = append(granted, pattern)
		}
	}
	if conn != nil {
		nudge.Sleep(ctx, listenTime)
		conn.Close() // after which the receiver no longer runs
	}
	if len(lowered) > 0 {
		c.add(Warning, "it grants a lower QoS than is asked for on %s: lower their qos, or allow it at the broker", abridge(lowered))
	}
	if silent := slices.DeleteFunc(granted, func(pattern string) bool { return heard[pattern] }); len(silent) > 0 {
		c.add(Warning, "nothing came in %v on %s: either nobody is publishing there, or the broker's ACL bars this user without a word", listenTime, abridge(silent))
	}
	return stored
}

// settingsAdvice names the defaults that lose data. No broker shows its settings over MQTT.
func settingsAdvice(brand bridge.Brand) string {
	switch brand {
	case bridge.Mosquitto:
		return "Mosquitto does not show its settings, and its defaults lose data: set max_queued_messages well above 1000, persistence true and, for QoS 2, max_inflight_messages 65534"
	case bridge.EMQX:
		return "EMQX does not show its settings, and its defaults lose data: set force_shutdown.enable = false, mqtt.max_mqueue_len well above 1000, mqtt.max_inflight = 4096 and retainer.max_publish_rate = infinity"
	case bridge.RabbitMQ:
		return "RabbitMQ does not show its settings: " + brand.QueueAdvice()
	}
	return `this broker does not show how many messages it queues for a client that is away: see that it is enough, and run "make test-broker" on a test instance`
}

func abridge(names []string) string {
	const shown = 5
	if len(names) <= shown {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
}
