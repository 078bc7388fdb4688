package rig

import (
	"fmt"
	"net/http"
	"regexp"
)

// Stack is a broker, a router and a Sluice between them, with a link that can fail on either side.
type Stack struct {
	*Sluice
	Broker               *Mosquitto
	Router               *Router
	BrokerLink, MeshLink *Proxy
}

// StackOptions changes a Stack from the defaults. Each field but Broker is a piece of sluice.toml.
type StackOptions struct {
	Broker   []string // Mosquitto's settings
	Top      string   // keys above the first section
	Bridge   string   // further keys of [[bridges]]
	Zenoh    string   // further keys of [zenoh]
	Sections string
}

// NewStack starts the broker and the router, and prepares Sluice with some policies.
func NewStack(t T, options StackOptions, rows ...string) *Stack {
	t.Helper()
	s := &Stack{Broker: StartMosquitto(t, options.Broker...), Router: StartRouter(t)}
	s.BrokerLink, s.MeshLink = StartProxy(t, s.Broker.Address), StartProxy(t, s.Router.Address)
	s.Sluice = NewSluice(t, "%s", s.Configuration(options))
	s.SetPolicies(rows...)
	return s
}

// StartStack is NewStack with Sluice ready.
func StartStack(t T, options StackOptions, rows ...string) *Stack {
	t.Helper()
	s := NewStack(t, options, rows...)
	s.Start()
	return s
}

// AddNode prepares another Sluice on the stack's broker and router, with links of its own.
func (s *Stack) AddNode(id int, options StackOptions, rows ...string) *Stack {
	s.t.Helper()
	other := &Stack{Broker: s.Broker, Router: s.Router, BrokerLink: StartProxy(s.t, s.Broker.Address), MeshLink: StartProxy(s.t, s.MeshLink.target)}
	other.Sluice = NewSluice(s.t, "node_id = %d\n%s", id, other.Configuration(options))
	other.SetPolicies(rows...)
	return other
}

// Peers returns how a node sees the others, by id.
func (s *Sluice) Peers() map[string]string {
	_, metrics := s.Request(http.MethodGet, "/metrics", "")
	states := map[string]string{}
	for _, found := range peerSeries.FindAllStringSubmatch(metrics, -1) {
		states[found[1]] = found[2]
	}
	return states
}

var peerSeries = regexp.MustCompile(`sluice_peer\{node_id="(\d+)",state="(\w+)"\}`)

// Configuration is the text of a sluice.toml for a node on the stack.
func (s *Stack) Configuration(options StackOptions) string {
	return fmt.Sprintf("%s\n[[bridges]]\nserver = %q\n%s\n[zenoh]\nconnect = [\"tcp/%s\"]\n%s\n%s\n",
		options.Top, s.BrokerLink.Address, options.Bridge, s.MeshLink.Address, options.Zenoh, options.Sections)
}

// Device connects a publisher straight to the broker.
func (s *Stack) Device(pairs ...string) *Device {
	s.t.Helper()
	return NewDevice(s.t, s.Broker.Address, pairs...)
}

// Peer connects a Zenoh client straight to the router.
func (s *Stack) Peer() *Peer {
	s.t.Helper()
	return Join(s.t, s.Router.Address)
}
