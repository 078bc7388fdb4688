package rig

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/forward/ros2"
	"github.com/sluice-bridge/sluice/forward/zenoh"
)

// ROSNode is a peer that sends what a node under rmw_zenoh would. Messages are written as JSON.
type ROSNode struct {
	*Peer
	catalog *ros2.Catalog
	tokens  *Samples
	zid     string
	ids     atomic.Int64
}

// ROSNode joins the stack's mesh, in domain 0.
func (s *Stack) ROSNode(msgPaths ...string) *ROSNode {
	s.t.Helper()
	catalog, err := ros2.NewCatalog(ros2.Options{MsgPaths: msgPaths})
	Must(s.t, err)
	peer := s.Peer()
	return &ROSNode{Peer: peer, catalog: catalog, tokens: peer.Collect("@ros2_lv/0/**", zenoh.Tokens), zid: fmt.Sprintf("%x", rand.Uint64())}
}

// Message returns a message, or a request, as a command.
func (n *ROSNode) Message(name, typeName, message string) mesh.Command {
	n.t.Helper()
	sample, err := n.catalog.Sample(name, typeName, []byte(message))
	Must(n.t, err)
	return mesh.Command{Key: sample.Key, Payload: sample.Payload, Attachment: sample.Attachment}
}

// Publish sends a message.
func (n *ROSNode) Publish(name, typeName, message string) {
	n.t.Helper()
	Must(n.t, n.Send(n.Message(name, typeName, message)))
}

// Advertise holds the token of an entity on a data key. Its qos is as a token writes it.
func (n *ROSNode) Advertise(kind ros2.Kind, key, qos string) (withdraw func()) {
	n.t.Helper()
	parsed, _ := ros2.ParseKey(key)
	withdraw, err := n.Announce(fmt.Sprintf("@ros2_lv/0/%s/0/%d/%s/%%/%%/tester/%s%s/%s",
		n.zid, n.ids.Add(1), kind, strings.ReplaceAll(parsed.Name, "/", "%"), strings.TrimPrefix(key, "0"+parsed.Name), qos))
	Must(n.t, err)
	return withdraw
}

// Offered returns the sorted names under which Sluice's nodes show an entity of some kind, once for each.
func (n *ROSNode) Offered(kind ros2.Kind) (names []string) {
	held := map[string]bool{}
	for _, token := range n.tokens.All() {
		held[token.Key] = !token.Deleted
	}
	for token := range held {
		if chunks := strings.Split(token, "/"); held[token] && chunks[5] == string(kind) && chunks[8] != "tester" {
			names = append(names, strings.ReplaceAll(chunks[9], "%", "/"))
		}
	}
	slices.Sort(names)
	return names
}

// AwaitOffers waits until Offered gives just some names.
func (n *ROSNode) AwaitOffers(kind ros2.Kind, names ...string) {
	n.t.Helper()
	for deadline := time.Now().Add(Patience); !slices.Equal(n.Offered(kind), names); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			n.t.Fatalf("the graph offers %q as %s, want %q", n.Offered(kind), kind, names)
		}
	}
}

// CallService returns the response as JSON. If there is not just one that a ROS client would take, it says what came instead.
func (n *ROSNode) CallService(name, typeName, request string) string {
	return n.Invoke(n.Message(name, typeName, request))
}

// Invoke is CallService for a request that is made already.
func (n *ROSNode) Invoke(query mesh.Command) string {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	asked, _ := ros2.ReadAttachment(query.Attachment)
	var responses []string
	err := n.Call(ctx, query, func(reply mesh.Received) {
		decoded, err := n.catalog.Decode(string(reply.Key), reply.Payload)
		if given, _ := ros2.ReadAttachment(reply.Attachment); err != nil || given.GID != asked.GID || given.Sequence != asked.Sequence {
			decoded.Message = fmt.Appendf(nil, "a reply that is no response: %q", reply.Payload)
		}
		responses = append(responses, string(decoded.Message))
	})
	if err != nil || len(responses) != 1 {
		return fmt.Sprintf("%d responses (%v)", len(responses), err)
	}
	return responses[0]
}
