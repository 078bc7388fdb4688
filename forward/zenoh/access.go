package zenoh

import (
	"encoding/json"
	"strconv"

	"github.com/sluice-bridge/sluice/forward/key"
	"github.com/sluice-bridge/sluice/policy"
)

type accessControl struct {
	Enabled           bool           `json:"enabled"`
	DefaultPermission string         `json:"default_permission"`
	Rules             []accessRule   `json:"rules"`
	Subjects          []subject      `json:"subjects"`
	Policies          []accessPolicy `json:"policies"`
}

type accessRule struct {
	ID         string   `json:"id"`
	Permission string   `json:"permission"`
	Flows      []string `json:"flows"`
	Messages   []string `json:"messages"`
	Keys       []string `json:"key_exprs"`
}

type subject struct {
	ID            string   `json:"id"`
	Usernames     []string `json:"usernames,omitempty"`
	LinkProtocols []string `json:"link_protocols,omitempty"`
}

type accessPolicy struct {
	Rules    []string `json:"rules"`
	Subjects []string `json:"subjects"`
}

var (
	dataMessages = []string{"put", "delete", "reply"}
	allMessages  = append([]string{
		"declare_subscriber", "query", "declare_queryable", "liveliness_token", "liveliness_query", "declare_liveliness_subscriber",
	}, dataMessages...)
	// No wildcard matches a level that starts with @, so those that Zenoh and ROS 2 use are listed.
	allKeys      = []string{"**", ConfirmationKeys, "**/@adv/**", "@ros2_lv/**", "@/**", "@/*/@ros2_lv/**"}
	allProtocols = []string{"tcp", "udp", "tls", "quic", "ws", "serial", "unixsock-stream", "unixpipe", "vsock"}
)

// AccessControl returns a router's access_control block for the subscriber lists.
//
// A router lets a message out if any subject that the peer belongs to allows it,
// and within a subject a denial wins. So everyone is allowed all but the restricted
// keys, and each user has a subject of their own that gives some of those back.
func AccessControl(scope string, audiences policy.Audiences) json.RawMessage {
	block := accessControl{Enabled: true, DefaultPermission: "deny"}
	addRule := func(id, permission string, filters []string) {
		if len(filters) == 0 {
			return
		}
		rule := accessRule{ID: id, Permission: permission, Flows: []string{"egress"}, Messages: dataMessages}
		for _, filter := range filters {
			rule.Keys = append(rule.Keys, key.Expression(scope, filter))
		}
		block.Rules = append(block.Rules, rule)
		last := &block.Policies[len(block.Policies)-1]
		last.Rules = append(last.Rules, id)
	}
	addSubject := func(s subject, rules ...string) {
		block.Subjects = append(block.Subjects, s)
		block.Policies = append(block.Policies, accessPolicy{Rules: rules, Subjects: []string{s.ID}})
	}

	block.Rules = []accessRule{{ID: "sluice-all", Permission: "allow", Flows: []string{"ingress", "egress"}, Messages: allMessages, Keys: allKeys}}
	addSubject(subject{ID: "sluice-everyone"}, "sluice-all")
	addRule("sluice-restricted", "deny", audiences.Restricted)
	for i, grant := range audiences.Grants {
		s := subject{ID: "sluice-user-" + strconv.Itoa(i), Usernames: []string{grant.User}}
		if grant.User == policy.Anyone { // it has to differ from sluice-everyone, or the router merges the two
			s.Usernames, s.LinkProtocols = nil, allProtocols
		}
		addSubject(s)
		addRule(s.ID+"-allow", "allow", grant.Allow)
		addRule(s.ID+"-except", "deny", grant.Except)
	}
	encoded, _ := json.MarshalIndent(block, "", "  ")
	return encoded
}
