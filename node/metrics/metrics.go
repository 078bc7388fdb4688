// Package metrics shows a node's report to Prometheus. docs/operations.md lists the series.
package metrics

import (
	"net/http"
	"slices"
	"strconv"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/statepub"
)

type series struct {
	description *prometheus.Desc
	kind        prometheus.ValueType
}

// Names lists Sluice's own series.
var Names []string

func define(kind prometheus.ValueType, name, help string, labels ...string) series {
	Names = append(Names, "sluice_"+name)
	return series{prometheus.NewDesc("sluice_"+name, help, labels, nil), kind}
}

const counter, gauge = prometheus.CounterValue, prometheus.GaugeValue

var (
	received    = define(counter, "messages_received_total", "Messages received: forwarded + dropped + queued.", "policy_id", "pattern")
	forwarded   = define(counter, "messages_forwarded_total", "Messages that a router confirmed, or for commands the broker.", "policy_id", "pattern")
	dropped     = define(counter, "messages_dropped_total", "Messages not forwarded, by reason.", "policy_id", "pattern", "reason")
	queued      = define(gauge, "messages_queued", "Messages in flight, spooled or held by max_hz.", "policy_id", "pattern")
	surplus     = define(counter, "messages_surplus_total", "Further copies of messages, which are not counted as received.", "policy_id", "pattern")
	payload     = define(counter, "payload_bytes_total", "Bytes of payload received.", "policy_id", "pattern")
	lastMessage = define(gauge, "last_message_timestamp_seconds", "When the row's last message arrived.", "policy_id", "pattern")
	stale       = define(gauge, "stale_topics", "Topics that have been silent for the row's stale_after_ms, on every node.", "policy_id", "pattern")
	calls       = define(counter, "calls_total", "Calls, by whether they were answered, timed_out or failed.", "policy_id", "pattern", "result")
	callTime    = define(prometheus.UntypedValue, "call_duration_seconds", "How long the answered calls took.", "policy_id", "pattern")
	direction   = define(gauge, "policy_direction", "Always 1: a row that sends commands, and whether its direction is out or both.", "policy_id", "pattern", "direction")
	published   = define(counter, "ros2_published_total", "Samples that a ROS 2 output gave.", "policy_id", "pattern", "output", "type")
	refused     = define(counter, "ros2_dropped_total", "Messages that a ROS 2 output gave no sample for.", "policy_id", "pattern", "output", "type", "reason")
	policies    = define(gauge, "policies", "Enabled rows, by their worst status on this node.", "status")
	dependency  = define(gauge, "dependency_up", "1 if the broker, mesh, store, disk or Redis is well.", "kind", "name")
	ready       = define(gauge, "ready", "1 once the node is ready.")
	spooled     = define(gauge, "spool_messages", "Messages in the spool.")
	spoolBytes  = define(gauge, "spool_bytes", "Bytes in the spool.")
	spoolParked = define(gauge, "spool_parked_bytes", "Bytes in the spool that wait for a row to be mended, or for a bridge to return.")
	spoolLimit  = define(gauge, "spool_limit_bytes", "The spool's limit.")
	cached      = define(gauge, "cache_values", "Retained values in the cache.")
	peer        = define(gauge, "peer", "Always 1: another node, and how this one sees it.", "node_id", "state")
	losses      = define(counter, "broker_losses_total", "Losses at the broker: messages for queue_full and reordered, and events for the other kinds.", "bridge", "kind")
	lastLoss    = define(gauge, "broker_last_loss_timestamp_seconds", "When that was last noticed, also by an earlier process.", "bridge", "kind")
	counted     = define(gauge, "broker_drops_counted", "1 if the broker's count of drops can be read. If not, queue_full goes unseen.", "bridge")
	build       = define(gauge, "build_info", "Always 1.", "version", "node_id")
)

// Handler serves /metrics. Each scrape reads one report, so its figures add up.
func Handler(read func() statepub.Report, bridges map[string]*bridge.Bridge) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(&collector{read: read, bridges: bridges}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 8})
}

type collector struct {
	read    func() statepub.Report
	bridges map[string]*bridge.Bridge

	mutex sync.Mutex // scrapes take turns, since each reads every row's counters
	rows  rowLimit
}

// Describe says nothing, which leaves the series unchecked: which exist depends on the rows.
func (*collector) Describe(chan<- *prometheus.Desc) {}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	emit := func(s series, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(s.description, s.kind, value, labels...)
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	node := c.read()
	emit(build, 1, node.Version, strconv.Itoa(node.NodeID))
	emit(ready, oneIf(node.Ready))
	emit(spooled, float64(node.Spool.Messages))
	emit(spoolBytes, float64(node.Spool.Bytes))
	emit(spoolParked, float64(node.Spool.Parked))
	emit(spoolLimit, float64(node.Spool.Limit))
	emit(cached, float64(node.Cached))
	for _, health := range node.Health {
		emit(dependency, oneIf(health.OK), health.Kind, health.Name)
	}
	for name, b := range c.bridges {
		known := b.Losses()
		emit(counted, oneIf(known.Counted), name)
		for _, kind := range bridge.LossKinds {
			loss := known.ByKind[kind]
			emit(losses, float64(loss.Count), name, string(kind))
			if !loss.Last.IsZero() {
				emit(lastLoss, float64(loss.Last.Unix()), name, string(kind))
			}
		}
	}
	for _, other := range node.Peers {
		if other.State != report.Gone {
			emit(peer, 1, strconv.Itoa(other.NodeID), string(other.State))
		}
	}
	for state, count := range countPolicies(node) {
		emit(policies, float64(count), string(state))
	}
	for _, a := range c.rows.apply(node.Accounts) {
		row := []string{a.PolicyID, a.Pattern}
		emit(received, float64(a.Received), row...)
		emit(forwarded, float64(a.Forwarded), row...)
		emit(queued, float64(a.Queued), row...)
		emit(surplus, float64(a.Surplus), row...)
		emit(payload, float64(a.Bytes), row...)
		if !a.LastMessage.IsZero() {
			emit(lastMessage, float64(a.LastMessage.UnixMilli())/1000, row...)
		}
		if a.Watched > 0 {
			emit(stale, float64(a.Stale), row...)
		}
		if a.Direction != "" {
			emit(direction, 1, a.PolicyID, a.Pattern, a.Direction)
		}
		if a.Calls != nil {
			for result, count := range map[string]uint64{"answered": a.Calls.Answered, "timed_out": a.Calls.TimedOut, "failed": a.Calls.Failed} {
				emit(calls, float64(count), a.PolicyID, a.Pattern, result)
			}
			buckets := map[float64]uint64{}
			for i, count := range a.Calls.Within {
				buckets[report.CallBuckets[i]] = count
			}
			out <- prometheus.MustNewConstHistogram(callTime.description, a.Calls.Answered, a.Calls.Seconds, buckets, row...)
		}
		for reason, count := range a.Dropped {
			emit(dropped, float64(count), a.PolicyID, a.Pattern, reason)
		}
		for position, output := range a.Outputs {
			labels := slices.Concat(row, []string{strconv.Itoa(position), output.Type})
			emit(published, float64(output.Published), labels...)
			for reason, count := range output.Dropped {
				emit(refused, float64(count), append(slices.Clip(labels), reason)...)
			}
		}
	}
}

func countPolicies(node statepub.Report) map[policy.State]int {
	states := []policy.State{policy.Active, policy.Pending, policy.Error}
	worst := make(map[string]int, len(node.Statuses))
	for _, status := range node.Statuses {
		if status.Kind == policy.KindPolicy {
			worst[status.ID] = max(worst[status.ID], slices.Index(states, status.State))
		}
	}
	counts := map[policy.State]int{policy.Active: 0, policy.Pending: 0, policy.Error: 0}
	for _, state := range worst {
		counts[states[state]]++
	}
	return counts
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
