package admin

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

const (
	logTopics      = "$SYS/broker/log/"
	connectedTopic = "$SYS/broker/clients/connected"
	uptimeTopic    = "$SYS/broker/uptime"
	// maxLeft is how many clients a register knows to have left.
	maxLeft = 10_000
	// maxRemembered bounds the text of all the ids and filters that a register holds.
	maxRemembered = 64 << 20
)

// Mosquitto does not escape client ids, so each pattern is anchored at both ends and the id takes all that it can.
var (
	connectLine     = regexp.MustCompile(`^New client connected from (\S+) as (.*) \(p(\d), c(\d), k\d+(?:, u'(.*)')?\)\.$`)
	connectTail     = regexp.MustCompile(` \(p\d, c\d, k\d+`)
	subscribeLine   = regexp.MustCompile(`^(.*?) [012] (.*)$`)
	disconnectLines = []*regexp.Regexp{
		regexp.MustCompile(`^Client (.*) \[\S+:\d+\] disconnected(?:: .*)?\.$`), // from 2.1 on
		regexp.MustCompile(`^Client (.*) (?:closed its connection|has exceeded timeout, disconnecting|been disconnected by administrative action)\.$`),
		regexp.MustCompile(`^Client (.*) disconnected(?: due to .*|: .*)?\.$`),
		regexp.MustCompile(`^Bad socket read/write on client (.*): [^:]*$`),
		regexp.MustCompile(`^Socket error on client (.*), disconnecting\.$`),
	}
)

// A register is what Mosquitto's log has told of its clients.
type register struct {
	sessions map[string]*session
	left     *simplelru.LRU[string, struct{}] // those that the log has seen go
	total    Count
	readAt   time.Time
	// startedBy is the latest that the broker can have started, or zero until it has told its uptime.
	startedBy  time.Time
	remembered int
	// heard and heardSubscriptions say whether the broker publishes its log, and with subscriptions in it.
	heard, heardSubscriptions bool
}

type session struct {
	Client
	connected, clean bool
	filters          map[string]bool // nil until the log has told of them
}

func newRegister() *register {
	left, _ := simplelru.NewLRU[string, struct{}](maxLeft, nil) // it fails only on a size below 1
	return &register{sessions: map[string]*session{}, left: left, total: Unknown}
}

func (r *register) read(topic, payload string, now time.Time) {
	r.readAt = now
	switch topic {
	case connectedTopic:
		if total, err := strconv.Atoi(payload); err == nil {
			r.total = Count(total)
		}
		return
	case uptimeTopic:
		if seconds, err := strconv.Atoi(strings.TrimSuffix(payload, " seconds")); err == nil {
			r.startedBy = now.Add(-time.Duration(seconds-1) * time.Second) // it counts in whole seconds
		}
		return
	}
	r.heard = true
	line := payload
	if stamp, rest, found := strings.Cut(payload, ": "); found && stamp != "" && stamp[0] >= '0' && stamp[0] <= '9' {
		line = rest
	}
	switch strings.TrimPrefix(topic, logTopics) {
	case "M/subscribe":
		r.heardSubscriptions = true
		if match := subscribeLine.FindStringSubmatch(line); match != nil {
			// A client that came before the log was followed becomes known here, unless spaces leave its id in doubt.
			if r.sessions[match[1]] == nil && strings.Count(line, " ") == 2 {
				r.connect(Client{ID: match[1], InFlight: Unknown}, false)
			}
			r.subscribe(match[1], match[2])
		}
	case "M/unsubscribe":
		r.unsubscribe(line)
	default:
		r.notice(line, now)
	}
}

func (r *register) notice(line string, now time.Time) {
	if match := connectLine.FindStringSubmatch(line); match != nil {
		// An id or user name that mimics the line's tail makes it ambiguous, and a guess could name another client.
		if len(connectTail.FindAllString(line, 2)) == 1 {
			level, _ := strconv.Atoi(match[3])
			if level < 3 { // before 2.1, p1 and p2 stand for MQTT 3.1 and 3.1.1
				level += 2
			}
			r.connect(Client{ID: match[2], Username: match[5], Address: match[1], Protocol: protocolName(level), ConnectedAt: now, InFlight: Unknown}, match[4] == "1")
		}
		return
	}
	var stranger string
	for _, pattern := range disconnectLines {
		switch match := pattern.FindStringSubmatch(line); {
		case match == nil:
		case r.sessions[match[1]] != nil:
			r.disconnect(r.sessions[match[1]])
			return
		default:
			stranger = cmp.Or(stranger, match[1])
		}
	}
	if stranger != "" {
		r.left.Add(stranger, struct{}{})
	}
}

func (r *register) connect(client Client, clean bool) {
	var filters map[string]bool
	if earlier := r.sessions[client.ID]; earlier != nil && !clean && !earlier.clean {
		filters = earlier.filters
	}
	r.forget(client.ID)
	r.left.Remove(client.ID)
	if r.crowded() {
		for id, s := range r.sessions {
			if !s.connected {
				r.forget(id)
			}
		}
	}
	if r.crowded() {
		return
	}
	if clean {
		filters = map[string]bool{}
	}
	s := &session{Client: client, connected: true, clean: clean, filters: filters}
	r.sessions[client.ID], r.remembered = s, r.remembered+s.size()
}

func (r *register) crowded() bool {
	return len(r.sessions) >= MaxClients || r.remembered >= maxRemembered
}

func (s *session) size() int {
	size := len(s.ID) + len(s.Username)
	for filter := range s.filters {
		size += filterSize(filter)
	}
	return size
}

func filterSize(filter string) int { return len(filter) + 64 }

// disconnect keeps a persistent session, whose subscriptions are not logged again when it is resumed.
func (r *register) disconnect(s *session) {
	s.connected = false
	r.left.Add(s.ID, struct{}{})
	if s.clean || s.filters == nil {
		r.forget(s.ID)
	}
}

func (r *register) forget(id string) {
	if s := r.sessions[id]; s != nil {
		r.remembered -= s.size()
		delete(r.sessions, id)
	}
}

func (r *register) subscribe(id, filter string) {
	s := r.sessions[id]
	if s == nil {
		return
	}
	s.Unconfirmed = false
	if s.filters[filter] || r.remembered >= maxRemembered {
		return
	}
	if s.filters == nil {
		s.filters = map[string]bool{}
	}
	s.filters[filter], r.remembered = true, r.remembered+filterSize(filter)
}

// unsubscribe reads "<id> <filter>", either of which may hold spaces.
func (r *register) unsubscribe(line string) {
	for i := range len(line) {
		if line[i] != ' ' {
			continue
		}
		if s, filter := r.sessions[line[:i]], line[i+1:]; s != nil && s.filters[filter] {
			delete(s.filters, filter)
			r.remembered -= filterSize(filter)
			return
		}
	}
}

// checkConnected says why a client cannot be taken for connected, if it cannot.
func (r *register) checkConnected(id string) error {
	switch s := r.sessions[id]; {
	case s != nil && s.connected && !s.Unconfirmed:
		return nil
	case s != nil && !s.connected, r.left.Contains(id):
		return ErrGone
	}
	return ErrUnconfirmed
}

func (r *register) list() List {
	list, unconfirmed := List{Total: r.total}, 0
	for _, s := range r.sessions {
		if !s.connected {
			continue
		}
		client := s.Client
		client.Subscriptions = Unknown
		if s.filters != nil && r.heardSubscriptions {
			client.Subscriptions = Count(len(s.filters))
		}
		if client.Unconfirmed {
			unconfirmed++
		}
		list.Clients = append(list.Clients, client)
	}
	if list.Total != Unknown { // the broker's count is up to sys_interval old
		list.Total = max(list.Total, Count(len(list.Clients)-unconfirmed))
	}
	switch {
	case !r.heard:
		list.Note = `No log line has come from Mosquitto. It needs "log_dest topic", and a "log_type" line each for error, notice, subscribe and unsubscribe; Sluice needs read access to $SYS/#.`
	case unconfirmed > 0:
		list.Note = "Unconfirmed clients were connected before a gap in the log that Sluice reads, and may have left during it. Any that came during it are unknown."
	case int(list.Total) != len(list.Clients):
		list.Note = "Mosquitto tells of a client only as it connects or subscribes, so those that connected before Sluice did are unknown, as are some of Sluice's own."
	}
	return list
}
