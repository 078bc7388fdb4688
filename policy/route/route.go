package route

import (
	"time"

	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/template"
)

// Output is a typed output of a row. The sink that publishes it knows the rest.
type Output interface{ Type() string }

// Spec is a rule as it stands on one broker.
type Spec struct {
	*policy.Rule
	// Outputs are the row's typed entries for what comes from the broker or, on an outbound route, from the mesh.
	Outputs []Output
	Entry   *config.Entry
	Pool    int
	// Feed is the epoch of the subscription that keeps the route's cached values current, or zero.
	Feed uint64

	// Subscribed routes get copies that carry SubscriptionID or, where it is zero, that come from Pool.
	SubscriptionID uint32
	Subscribed     bool
	// Refused puts the row in error on this bridge.
	Refused bool
	// Unguarded holds the row back as an error does, since the router has not got its list.
	Unguarded bool
	// Settled says that every copy under a broader route has a twin under this one.
	Settled bool
	// Elsewhere says that another node holds the row, and Standby that another serves its cached values.
	Elsewhere, Standby bool
}

// Route is a Spec with all that follows from it, so that the message path compares no strings.
type Route struct {
	Spec
	Number   int // its place in the table's Routes
	Origin   message.Origin
	Interval time.Duration // between two messages of a topic, under max_hz

	// Fate is that of its messages, unless something about one of them decides otherwise.
	Fate   message.Fate
	High   bool
	Prompt bool    // its messages never wait for others
	Cache  Caching // which of its messages are kept as their topic's last value

	confirms        confirmation
	flag            flagging
	flagMeansReplay bool
	inbound         bool // saves each message a look at the row
	maxPayload      uint32
	expiry, maxAge  time.Duration
	policies        *policy.Table
	localTopic      *template.Template
}

// Caching is which messages a route caches.
type Caching uint8

// The kinds of caching.
const (
	CacheNone Caching = iota
	CacheRetained
	CacheAll
)

// confirmation is which messages a route delivers with confirmation.
type confirmation struct{ all, acknowledged, retained bool }

// flagging is what a route does with the retain flag.
type flagging uint8

const (
	flagPassed flagging = iota
	flagIgnored
	flagSet // an entry with local.retain
)

func newRoute(spec Spec, bridge *Bridge, origin message.Origin, policies *policy.Table) Route {
	r := Route{
		Spec: spec, Origin: origin, High: spec.Priority == policy.High, inbound: spec.Inbound(), policies: policies,
		flagMeansReplay: bridge.FlagMeansReplay, maxPayload: bridge.MaxPayload, expiry: bridge.Expiry, maxAge: time.Duration(spec.MaxAgeMS) * time.Millisecond,
	}
	switch {
	case spec.Problem != nil || spec.Refused || spec.Unguarded:
		r.Fate = message.PolicyError
	case spec.Action == policy.Deny:
		r.Fate = message.Denied
	}
	if spec.MaxHz >= policy.MinHz && r.Fate != message.Denied {
		r.Interval = time.Duration(float64(time.Second) / spec.MaxHz)
	}
	switch {
	case spec.Retained == policy.RetainDrop:
		r.flag = flagIgnored
	case !spec.Inbound():
	case spec.Retained == policy.RetainLast:
		r.Cache = CacheAll
	case spec.Retained == policy.RetainCache && spec.Entry != nil:
		r.Cache, r.flag = CacheAll, flagSet
	case spec.Retained == policy.RetainCache:
		r.Cache = CacheRetained
	}
	qos := spec.QoS
	if entry := spec.Entry; entry != nil {
		r.localTopic = localTopic(entry.Local.Topic)
		if entry.ExpiryInterval != nil {
			r.expiry = entry.ExpiryInterval.Std()
		}
		if entry.Local.QoS != nil {
			qos = [...]string{policy.QoS0, policy.QoS1, policy.QoS1}[*entry.Local.QoS]
		}
	}
	r.Prompt, r.confirms = r.High || qos == policy.QoS0, r.confirmation(qos)
	return r
}

func (r *Route) confirmation(qos string) confirmation {
	caches := r.Cache != CacheNone
	if r.Interval > 0 { // a topic's cap has to see all of its messages in one lane
		return confirmation{all: qos != policy.QoS0 || caches}
	}
	return confirmation{
		all:          qos == policy.QoS1 || r.Cache == CacheAll || caches && r.flagMeansReplay,
		acknowledged: qos != policy.QoS0,
		retained:     r.Ordered || caches,
	}
}

// Confirms reports whether a message is kept until it is confirmed. Otherwise it is best effort.
func (r *Route) Confirms(m *message.Message) bool {
	return r.confirms.all || m.QoS > 0 && r.confirms.acknowledged || m.Retain && r.confirms.retained
}

// Retained reports whether a message is forwarded as a retained one.
func (r *Route) Retained(m *message.Message) bool {
	return r.flag == flagSet || m.Retain && r.flag == flagPassed
}

// Caches reports whether a message replaces its topic's last value. MQTT 3.1.1 does not say which live messages are retained.
func (r *Route) Caches(m *message.Message) bool {
	return r.Cache == CacheAll || r.Cache == CacheRetained && (m.Retain || r.flagMeansReplay)
}

// Replayed reports whether a message is a stored one, which the broker sent unasked on subscribing.
func (r *Route) Replayed(m *message.Message) bool { return m.Retain && r.flagMeansReplay }

// Clears reports whether a message that the route caches leaves its topic with no value.
func (r *Route) Clears(m *message.Message) bool {
	return len(m.Payload) == 0 && (r.Retained(m) || r.flagMeansReplay)
}

// Expired reports whether a message has waited too long to be forwarded.
func (r *Route) Expired(m *message.Message, age time.Duration) bool {
	return r.Outlived(m, age) || m.Expiry == 0 && r.expiry > 0 && age > r.expiry
}

// Outlived reports whether a message is past its own expiry or the row's max_age_ms.
func (r *Route) Outlived(m *message.Message, age time.Duration) bool {
	return m.Expiry > 0 && age > time.Duration(m.Expiry)*time.Second || r.maxAge > 0 && age > r.maxAge
}
