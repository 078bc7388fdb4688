package rig

import (
	"crypto/rand"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/forward/zenoh"
)

// Router is a real Zenoh router in a process of its own.
type Router struct {
	*Process
	Address string
	Config  string // a Zenoh configuration file, if any
	Runtime string // ZENOH_RUNTIME
	t       T
}

// NewRouter prepares a router that Start then runs.
func NewRouter(t T) *Router { return &Router{Address: FreeAddress(t), Runtime: StockRuntime, t: t} }

// StockRuntime keeps the threads that Zenoh has by default, which Sluice's binding would raise.
const StockRuntime = "()"

// StartRouter runs a router with stock settings.
func StartRouter(t T) *Router {
	t.Helper()
	r := NewRouter(t)
	r.Start()
	return r
}

// Start runs the router, at first or after it has ended.
func (r *Router) Start() {
	r.t.Helper()
	r.Process = startZenoh(r.t, r.Runtime, "-listen", "tcp/"+r.Address, "-config", r.Config)
}

// StartSubscriber runs a process that subscribes and ignores what it gets.
func StartSubscriber(t T, address, expression string) *Process {
	t.Helper()
	return startZenoh(t, StockRuntime, "-connect", "tcp/"+address, "-subscribe", expression)
}

func startZenoh(t T, runtime string, args ...string) *Process {
	t.Helper()
	cmd := exec.Command(BuildAsShipped(t, "./test/rig/router"), args...)
	cmd.Env = append(os.Environ(), "ZENOH_RUNTIME="+runtime)
	p := Start(t, cmd)
	Until(t, "the Zenoh process is up", func() bool { return p.Output() != "" })
	if !strings.HasPrefix(p.Output(), "ready") {
		t.Fatalf("the Zenoh process failed: %s", p.Output())
	}
	return p
}

// Sample is a copy of what a Zenoh client received.
type Sample struct {
	Key, Payload, Encoding, Attachment string
	Time                               uint64
	Deleted                            bool
}

// Samples collects what arrives.
type Samples struct {
	t     T
	mutex sync.Mutex
	list  []Sample
}

func (s *Samples) add(r zenoh.Received) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.list = append(s.list, Sample{string(r.Key), string(r.Payload), string(r.Encoding), string(r.Attachment), r.Time, r.Deleted})
}

// All returns what has arrived so far.
func (s *Samples) All() []Sample {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return slices.Clip(s.list)
}

// Await returns what has arrived, once that is at least count samples.
func (s *Samples) Await(count int) []Sample {
	s.t.Helper()
	for deadline := time.Now().Add(Patience); len(s.All()) < count; time.Sleep(5 * time.Millisecond) {
		if all := s.All(); time.Now().After(deadline) {
			s.t.Fatalf("%d samples arrived, want %d; the last were %q", len(all), count, keysAndPayloads(all[max(0, len(all)-5):]))
		}
	}
	return s.All()
}

// Lines is Await with each sample as "key payload".
func (s *Samples) Lines(count int) []string {
	s.t.Helper()
	return keysAndPayloads(s.Await(count))
}

func keysAndPayloads(samples []Sample) (lines []string) {
	for _, sample := range samples {
		lines = append(lines, sample.Key+" "+sample.Payload)
	}
	return lines
}

// Peer is a Zenoh client in the test's process.
type Peer struct {
	*zenoh.Session
	t      T
	client *zenoh.Client
}

// Join connects to a router once it answers. A login is a user name and a password.
func Join(t T, address string, login ...string) *Peer {
	t.Helper()
	p := &Peer{t: t, client: &zenoh.Client{Endpoints: []string{"tcp/" + address}}}
	if len(login) == 2 {
		p.client.Username, p.client.Password = login[0], login[1]
	}
	p.Session = p.open()
	t.Cleanup(func() { go p.Close() }) // it can block on a router that is frozen
	return p
}

func (p *Peer) open() (session *zenoh.Session) {
	p.t.Helper()
	Until(p.t, "a Zenoh router answers", func() bool {
		session, _ = p.client.Open()
		return session != nil
	})
	return session
}

// Subscribe returns at once.
func (p *Peer) Subscribe(expression string, feed zenoh.Feed) *Samples {
	p.t.Helper()
	samples := &Samples{t: p.t}
	Must(p.t, p.Session.Subscribe(expression, feed, samples.add))
	return samples
}

// Collect subscribes, and returns once the router knows of it.
func (p *Peer) Collect(expression string, feed zenoh.Feed) *Samples {
	p.t.Helper()
	samples := p.Subscribe(expression, feed)
	p.Sync()
	return samples
}

// Sync returns once the router has all that the peer has declared.
func (p *Peer) Sync() {
	p.t.Helper()
	var echoed atomic.Bool
	var probe mesh.Samples
	private := "@sluice/" + rand.Text()
	probe.List = []mesh.Sample{{Key: probe.Extend([]byte(private))}}
	Must(p.t, p.Session.Subscribe(private, zenoh.Live, func(zenoh.Received) { echoed.Store(true) }))
	other := p.open()
	defer other.Close()
	Until(p.t, "the router has the subscription", func() bool {
		_ = other.Put(&probe, zenoh.Manner{Express: true, Slow: time.Minute}, new(uint32))
		return echoed.Load()
	})
}

// Values returns the replies to a get, by key.
func (p *Peer) Values(expression string) map[string]string {
	p.t.Helper()
	replies := &Samples{}
	Must(p.t, p.Get(expression, Patience, replies.add))
	values := map[string]string{}
	for _, sample := range replies.All() {
		values[sample.Key] = sample.Payload
	}
	return values
}
