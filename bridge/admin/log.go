package admin

import (
	"regexp"
	"strconv"
	"strings"
	"time"
)

const (
	logTopics      = "$SYS/broker/log/"
	connectedTopic = "$SYS/broker/clients/connected"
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
	sessions   map[string]*session
	total      Count
	remembered int
	// heard and heardSubscriptions say whether the broker publishes its log, and with subscriptions in it.
	heard, heardSubscriptions bool
}

type session struct {
	Client
	connected, clean bool
	filters          map[string]bool // nil until the log has told of them
}

func newRegister() *register { return &register{sessions: map[string]*session{}, total: Unknown} }

func (r *register) read(topic, payload string, now time.Time) {
	if topic == connectedTopic {
		if total, err := strconv.Atoi(payload); err == nil {
			r.total = Count(total)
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
	for _, pattern := range disconnectLines {
		if match := pattern.FindStringSubmatch(line); match != nil && r.sessions[match[1]] != nil {
			r.disconnect(r.sessions[match[1]])
			return
		}
	}
}

func (r *register) connect(client Client, clean bool) {
	var filters map[string]bool
	if earlier := r.sessions[client.ID]; earlier != nil && !clean && !earlier.clean {
		filters = earlier.filters
	}
	r.forget(client.ID)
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
	if s == nil || s.filters[filter] || r.remembered >= maxRemembered {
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

func (r *register) list() List {
	list := List{Total: r.total}
	for _, s := range r.sessions {
		if !s.connected {
			continue
		}
		client := s.Client
		client.Subscriptions = Unknown
		if s.filters != nil && r.heardSubscriptions {
			client.Subscriptions = Count(len(s.filters))
		}
		list.Clients = append(list.Clients, client)
	}
	if list.Total != Unknown { // the broker's count is up to sys_interval old
		list.Total = max(list.Total, Count(len(list.Clients)))
	}
	switch {
	case !r.heard:
		list.Note = `No log line has come from Mosquitto. It needs "log_dest topic", and a "log_type" line each for error, notice, subscribe and unsubscribe; Sluice needs read access to $SYS/#.`
	case int(list.Total) != len(list.Clients):
		list.Note = "Mosquitto tells of a client only as it connects or subscribes, so those that connected before Sluice did are unknown, as are some of Sluice's own."
	}
	return list
}
