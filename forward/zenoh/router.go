package zenoh

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sluice-bridge/sluice/forward/mesh"
)

// Router is the embedded router. It starts at the first Dial after Enforce.
type Router struct {
	Listen    []string
	Connect   []string // other routers to join
	File      string
	UsersFile string

	starting sync.Mutex // held while the session opens or closes; taken before mutex
	mutex    sync.Mutex
	session  *Session
	running  json.RawMessage // the access control that session has
	wanted   json.RawMessage
	known    chan struct{} // closed by the first Enforce
	links    map[*local]bool
}

func (r *Router) init() {
	if r.known == nil {
		r.known, r.links = make(chan struct{}), map[*local]bool{}
	}
}

// Enforce sets the access_control block, or none. An open session cannot change
// it, so on a change every link is put in doubt at once, and the next Dial restarts the router.
func (r *Router) Enforce(accessControl json.RawMessage) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.init()
	select {
	case <-r.known:
	default:
		close(r.known)
	}
	if !bytes.Equal(accessControl, r.wanted) {
		r.wanted = accessControl
		for l := range r.links {
			l.distrust(errors.New("the embedded router is restarting with new subscriber lists"))
		}
	}
}

// Dial implements mesh.Dialer. A put here waits only for subscribers, and the router has its own limits on that.
func (r *Router) Dial(ctx context.Context, class mesh.Class, _ time.Duration, wake func()) (mesh.Link, error) {
	r.mutex.Lock()
	r.init()
	r.mutex.Unlock()
	select {
	case <-r.known:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	r.starting.Lock()
	defer r.starting.Unlock()
	for ctx.Err() == nil {
		r.mutex.Lock()
		wanted := r.wanted
		if r.session != nil && bytes.Equal(wanted, r.running) {
			l := &local{link: newLink(class, time.Hour, wake)}
			l.release = func() { r.forget(l) }
			l.session, l.router, r.links[l] = r.session, r.session.ID(), true
			r.mutex.Unlock()
			return l, nil
		}
		r.mutex.Unlock()
		if err := r.restart(wanted); err != nil {
			return nil, err
		}
	}
	return nil, ctx.Err()
}

// Borrow lends the router's own session, which needs no login. Closing it does nothing.
func (r *Router) Borrow() (mesh.Session, error) {
	r.starting.Lock()
	defer r.starting.Unlock()
	if r.session == nil {
		return nil, errors.New("the embedded router is not running: see the mesh's health")
	}
	return borrowed{r.session}, nil
}

type borrowed struct{ *Session }

func (borrowed) Close() {}

// OpenRouter starts a session that routes for whoever connects to its endpoints.
func OpenRouter(file string, listen []string, settings ...Setting) (*Session, error) {
	return Open(file, slices.Concat([]Setting{{Key: "mode", Value: "router"}, {Key: "listen/endpoints", Value: listen}}, quiet, settings)...)
}

func (r *Router) restart(accessControl json.RawMessage) (err error) {
	r.stop()
	settings := []Setting{
		// A subscriber that takes nothing for this long, with its buffers full, is disconnected. Until then it holds up reliable traffic.
		{Key: congestion + "block/wait_before_close", Value: (500 * time.Millisecond).Microseconds(), Default: true},
		// Zenoh's 1 ms would lose QoS 0 whenever a healthy subscriber misses one time slice.
		{Key: congestion + "drop/wait_before_drop", Value: (50 * time.Millisecond).Microseconds(), Default: true},
	}
	if len(r.Connect) > 0 {
		settings = append(settings, Setting{Key: "connect/endpoints", Value: r.Connect})
	}
	if r.UsersFile != "" {
		settings = append(settings, Setting{Key: "transport/auth/usrpwd/dictionary_file", Value: r.UsersFile})
	}
	if accessControl != nil {
		settings = append(settings, Setting{Key: "access_control", Value: accessControl})
	}
	r.running = accessControl
	r.session, err = OpenRouter(r.File, r.Listen, settings...)
	switch {
	case err == nil || errors.As(err, new(ConfigError)):
		return err
	case strings.Contains(err.Error(), "in use"):
		return fmt.Errorf("the embedded router cannot listen on %s, which is in use: pick another port, or connect to the router that is there", withoutOptions(r.Listen[0]))
	}
	return fmt.Errorf("the embedded router cannot start (%w): check the [zenoh] section", err)
}

func (r *Router) stop() {
	if r.session != nil {
		r.session.Close()
		r.session = nil
	}
}

func (r *Router) forget(l *local) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	delete(r.links, l)
}

// Close stops the router.
func (r *Router) Close() {
	r.starting.Lock()
	defer r.starting.Unlock()
	r.stop()
}
