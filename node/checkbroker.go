package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/nudge"
	"github.com/sluice-bridge/sluice/internal/topic"
)

const (
	listenTime   = 1500 * time.Millisecond
	filtersTried = 100
	versionTopic = "$SYS/broker/version"
)

// listener notes which filters a message came under, and what the broker says of itself.
type listener struct {
	mutex  sync.Mutex
	index  *topic.Index
	heard  []bool
	system map[string]string
}

func (l *listener) receive(batch *message.Batch) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	for _, m := range batch.Messages {
		if name := string(m.Topic); name == versionTopic || name == bridge.DroppedTopic {
			l.system[name] = string(m.Payload)
		}
		l.index.First(m.Topic, func(position int) bool {
			l.heard[position] = true
			return false
		})
	}
}

// checkBroker listens under the rows' plain filters, which get copies of their own and so take nobody's share.
func checkBroker(ctx context.Context, settings config.Bridge, workspace Workspace) []Finding {
	var filters []string
	for _, rule := range slices.Concat(workspace.Entries[settings.Name], workspace.Scopes[settings.Name].Rules) {
		if rule.Forwards() && len(filters) < filtersTried && !slices.Contains(filters, rule.Pattern) {
			filters = append(filters, rule.Pattern)
		}
	}
	subject := "broker " + settings.Name
	l := &listener{index: topic.NewIndex(filters), heard: make([]bool, len(filters)), system: map[string]string{}}
	conn, err := bridge.Visit(ctx, settings, "check", l.receive)
	if err != nil {
		return []Finding{{Failure, subject, err.Error()}}
	}
	findings := []Finding{{OK, subject, settings.Server.String() + " takes our login"}}
	warn := func(format string, args ...any) {
		findings = append(findings, Finding{Warning, subject, fmt.Sprintf(format, args...)})
	}
	refused := map[string]bool{}
	for _, filter := range append(slices.Clone(filters), versionTopic, bridge.DroppedTopic) {
		_, err := conn.Subscribe(ctx, bridge.Filter{Text: filter, Replay: true})
		refused[filter] = errors.As(err, new(*bridge.Refusal))
		if refused[filter] && slices.Contains(filters, filter) {
			warn("%v; the row itself may work if $share/%s/%s is allowed", err, settings.Group, filter)
		}
	}
	nudge.Sleep(ctx, listenTime)
	conn.Close()

	var silent []string
	for i, filter := range filters {
		if !l.heard[i] && !refused[filter] {
			silent = append(silent, filter)
		}
	}
	if len(silent) > 0 {
		warn("nothing came in %v on %s: either nobody is publishing there, or the broker's ACL bars this user, which Mosquitto's acl_file does without a word", listenTime, abridge(silent))
	}
	if conn.NoSharing && settings.Shared != config.ShareNever {
		warn("it has no shared subscriptions, so an unordered row is not split between nodes")
	}
	if dropped := l.system[bridge.DroppedTopic]; dropped != "" && dropped != "0" {
		warn("it has dropped %s messages since it started, because a subscriber's queue was full: raise max_queued_messages", dropped)
	}
	if strings.Contains(l.system[versionTopic], "mosquitto") {
		warn("Mosquitto does not show its settings, and its defaults lose data: set max_queued_messages well above 1000, persistence true and, for QoS 2, max_inflight_messages 65534")
	} else {
		warn("a broker does not show its queue limit, and the defaults lose data: on EMQX raise mqtt.max_mqueue_len and mqtt.max_inflight")
	}
	return findings
}

func abridge(names []string) string {
	const shown = 5
	if len(names) <= shown {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
}
