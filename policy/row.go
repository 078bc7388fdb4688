// Package policy decides, per topic, what is forwarded. It reads and checks
// rows, and compiles them with rewrite rules and access lists into a Table.
package policy

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/sluice-bridge/sluice/internal/text"
	"github.com/sluice-bridge/sluice/internal/topic"
	"github.com/sluice-bridge/sluice/policy/payload"
)

// Values of the fields of a Row.
const (
	QoSUpTo1    = "0/1"
	QoS0        = "0"
	QoS1        = "1"
	QoSUpTo2    = "0/1/2"
	RetainPass  = "pass"
	RetainCache = "cache"
	RetainLast  = "last"
	RetainDrop  = "drop"
	ACLInherit  = "inherit"
	ACLOverride = "override"
	Forward     = "forward"
	Deny        = "deny"
	Normal      = "normal"
	High        = "high"
)

// Limits on what a store may hold.
const (
	MaxRows         = 200_000
	MaxFieldBytes   = 8 << 20 // of one field's JSON, which takes many times that to decode
	MaxListNames    = 10_000
	MaxHz           = 1_000_000
	MinHz           = 0.00001
	MaxAgeMS        = 365 * 24 * 3600 * 1000
	MinStaleAfterMS = 1000 // silence is looked for once a second
)

// Row is one topic policy. Start from NewRow: the zero value lacks the defaults.
type Row struct {
	Stored
	Pattern      string          `json:"pattern"`
	Direction    string          `json:"direction,omitempty"`
	QoS          string          `json:"qos"`
	Retained     string          `json:"retained"`
	ACL          string          `json:"acl"`
	Publishers   List            `json:"publishers"`
	Subscribers  List            `json:"subscribers"`
	Enabled      bool            `json:"enabled"`
	Action       string          `json:"action"`
	Bridge       string          `json:"bridge,omitempty"`
	Ordered      bool            `json:"ordered"`
	Priority     string          `json:"priority"`
	When         json.RawMessage `json:"when,omitempty"`
	MaxHz        float64         `json:"max_hz,omitempty"`
	MaxAgeMS     int64           `json:"max_age_ms,omitempty"`
	StaleAfterMS int64           `json:"stale_after_ms,omitempty"`
	Reply        json.RawMessage `json:"reply,omitempty"`
	ROS2         json.RawMessage `json:"ros2,omitempty"`
	Raw          bool            `json:"raw"`
}

// Stored holds what the server sets on a row, a rewrite rule or the workspace lists.
type Stored struct {
	ID           string `json:"id,omitempty"`
	OrgID        string `json:"org_id,omitempty"`
	Rev          int64  `json:"rev,omitempty"`
	Status       State  `json:"status,omitempty"`
	StatusDetail string `json:"status_detail,omitempty"`
	// Unreadable says what could not be decoded. It is encoded too, so that a
	// row stays in error when it is copied through JSON.
	Unreadable string `json:"unreadable,omitempty"`
	// AsWritten is the JSON of a record that is Unreadable, so that no edit drops what was not understood.
	AsWritten string `json:"as_written,omitempty"`
}

// NewRow returns a row with every default.
func NewRow(pattern string) Row {
	return Row{
		Pattern: pattern, QoS: QoSUpTo1, Retained: RetainPass, ACL: ACLInherit,
		Enabled: true, Action: Forward, Ordered: true, Priority: Normal, Raw: true,
	}
}

// UnmarshalJSON never fails on valid JSON: what it cannot read makes Check fail,
// so that one bad row does not stop the others.
func (r *Row) UnmarshalJSON(data []byte) error {
	*r = NewRow("")
	r.decode(data, r.fields())
	return nil
}

// Kind implements Record.
func (Row) Kind() Kind { return KindPolicy }

func (r *Row) fields() []field {
	return []field{
		{"pattern", trimmed(&r.Pattern)},
		{"direction", wordOr(&r.Direction, In)},
		{"qos", word(&r.QoS)},
		{"retained", word(&r.Retained)},
		{"acl", word(&r.ACL)},
		{"publishers", list(&r.Publishers)},
		{"subscribers", list(&r.Subscribers)},
		{"enabled", boolean(&r.Enabled)},
		{"action", word(&r.Action)},
		{"bridge", trimmed(&r.Bridge)},
		{"ordered", boolean(&r.Ordered)},
		{"priority", word(&r.Priority)},
		{"when", conditions(&r.When)},
		{"max_hz", positive(&r.MaxHz)},
		{"max_age_ms", positive(&r.MaxAgeMS)},
		{"stale_after_ms", positive(&r.StaleAfterMS)},
		{"reply", object(&r.Reply)},
		{"ros2", outputs(&r.ROS2)},
		{"raw", boolean(&r.Raw)},
	}
}

// Check says what is wrong with the row on its own, whatever node it runs on.
func (r Row) Check() error {
	if r.Unreadable != "" {
		return errors.New(r.Unreadable)
	}
	if err := topic.CheckFilter(r.Pattern); err != nil {
		return fmt.Errorf("pattern %w", err)
	}
	switch {
	case r.MaxHz != 0 && !(r.MaxHz >= MinHz && r.MaxHz <= MaxHz):
		return fmt.Errorf("max_hz must be between %.5f and %d, or left out for no cap", MinHz, MaxHz)
	case r.MaxAgeMS < 0 || r.MaxAgeMS > MaxAgeMS:
		return errors.New("max_age_ms must be between 1 and a year, or left out for no limit")
	case r.ACL == ACLInherit && (r.Publishers != nil || r.Subscribers != nil):
		return errors.New(`publishers and subscribers count only when acl is "override": set that, or remove the lists`)
	case !r.Raw && r.ROS2 == nil:
		return errors.New("raw is false and there is no ros2 output, so nothing would be published: add an output or set raw to true")
	case r.When != nil && r.Action == Deny:
		return errors.New("when cannot stand on a deny, which closes its topics whatever they carry: put it on the row that forwards them")
	case r.StaleAfterMS != 0 && (r.StaleAfterMS < MinStaleAfterMS || r.StaleAfterMS > MaxAgeMS):
		return errors.New("stale_after_ms must be between 1000 and a year, or left out to let topics fall silent")
	case r.StaleAfterMS != 0 && r.Action == Deny:
		return errors.New("stale_after_ms cannot stand on a deny, which subscribes to nothing: put it on the row that forwards the topics")
	}
	_, badWhen := r.filter()
	return cmp.Or(
		badWhen,
		r.checkDirection(),
		oneOf("qos", r.QoS, QoSUpTo1, QoS0, QoS1, QoSUpTo2),
		oneOf("retained", r.Retained, RetainPass, RetainCache, RetainLast, RetainDrop),
		oneOf("acl", r.ACL, ACLInherit, ACLOverride),
		oneOf("action", r.Action, Forward, Deny),
		oneOf("priority", r.Priority, Normal, High),
		r.Publishers.check("publishers"),
		r.Subscribers.check("subscribers"),
	)
}

// filter compiles the row's when. It is nil if there is none.
func (r Row) filter() (*payload.Filter, error) {
	if r.When == nil {
		return nil, nil
	}
	filter, err := payload.CompileFilter(r.When)
	if err != nil {
		return nil, fmt.Errorf("when is not valid: %w", err)
	}
	return filter, nil
}

// SubscribeQoS is the level at which the row's filter is subscribed.
func (r Row) SubscribeQoS() byte {
	switch r.QoS {
	case QoS0:
		return 0
	case QoSUpTo2:
		return 2
	}
	return 1
}

// Caches reports whether the row keeps last values.
func (r Row) Caches() bool { return r.Retained == RetainCache || r.Retained == RetainLast }

// Name is the row's pattern, with its bridge if it names one. It is unique in an org.
func (r Row) Name() string {
	if r.Bridge == "" {
		return r.Pattern
	}
	return r.Pattern + " on " + r.Bridge
}

// identity is Name as a map key.
type identity struct{ pattern, bridge string }

func (r *Row) identity() identity { return identity{r.Pattern, r.Bridge} }

func oneOf(name, value string, allowed ...string) error {
	if slices.Contains(allowed, value) {
		return nil
	}
	return fmt.Errorf("%s cannot be %q: %s", name, value, text.Choices(allowed))
}
