package zenoh

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/sluice-bridge/sluice/forward/key"
	"github.com/sluice-bridge/sluice/forward/mesh"
	"github.com/sluice-bridge/sluice/policy"
)

type accessControl struct {
	Enabled           bool           `json:"enabled"`
	DefaultPermission string         `json:"default_permission"`
	Rules             []accessRule   `json:"rules"`
	Subjects          []subject      `json:"subjects"`
	Policies          []accessPolicy `json:"policies"`

	users map[string]int // see policyOf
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
	commandMessages = []string{"put", "delete", "query"}
	dataMessages    = []string{"put", "delete", "reply"}
	allMessages     = append([]string{
		"declare_subscriber", "query", "declare_queryable", "liveliness_token", "liveliness_query", "declare_liveliness_subscriber",
	}, dataMessages...)
	// No wildcard matches a level that starts with @, so those that Zenoh and ROS 2 use are listed.
	allKeys      = []string{"**", ConfirmationKeys, "**/@adv/**", "@ros2_lv/**", "@/**", "@/*/@ros2_lv/**"}
	allProtocols = []string{"tcp", "udp", "tls", "quic", "ws", "serial", "unixsock-stream", "unixpipe", "vsock"}
)

// AccessControl returns a router's access_control block for the lists of a table, and its digest.
// Self is the user that Sluice logs in as, if any, who may put on every key.
//
// A router lets a message pass if any subject that the peer belongs to allows it,
// and within a subject a denial wins. So everyone is allowed all but the restricted
// keys, and each user has a subject of their own that gives some of those back.
func AccessControl(scope, self string, table *policy.Table) (block json.RawMessage, digest string) {
	b := accessControl{Enabled: true, DefaultPermission: "deny", users: map[string]int{}}
	b.Rules = []accessRule{{ID: "sluice-all", Permission: "allow", Flows: []string{"ingress", "egress"}, Messages: allMessages, Keys: allKeys}}
	addRule := func(user string, rule accessRule) {
		if len(rule.Keys) > 0 {
			at := b.policyOf(user)
			rule.ID = fmt.Sprintf("%s-%s-%s", b.Subjects[at].ID, rule.Permission, strings.Join(rule.Flows, ""))
			if slices.Contains(b.Policies[at].Rules, rule.ID) {
				rule.ID += "-more"
			}
			b.Rules, b.Policies[at].Rules = append(b.Rules, rule), append(b.Policies[at].Rules, rule.ID)
		}
	}
	b.Subjects, b.Policies = []subject{{ID: "sluice-everyone"}}, []accessPolicy{{Rules: []string{"sluice-all"}, Subjects: []string{"sluice-everyone"}}}
	restrict := func(flow string, messages []string, audiences policy.Audiences) {
		rule := func(permission string, filters []string) accessRule {
			r := accessRule{Permission: permission, Flows: []string{flow}, Messages: messages}
			for _, filter := range filters {
				r.Keys = append(r.Keys, key.Expression(scope, filter))
			}
			return r
		}
		addRule(everyone, rule("deny", audiences.Restricted))
		for _, grant := range audiences.Grants {
			addRule(grant.User, rule("allow", grant.Allow))
			addRule(grant.User, rule("deny", grant.Except))
		}
	}
	commanders := table.Commanders
	if self != "" {
		others := slices.DeleteFunc(slices.Clone(commanders.Grants), func(grant policy.Grant) bool { return grant.User == self })
		commanders.Grants = append(others, policy.Grant{User: self, Allow: commanders.Restricted})
	}
	restrict("egress", dataMessages, table.Audiences)
	restrict("ingress", commandMessages, commanders)

	block, _ = json.Marshal(b)
	digest = fmt.Sprintf("%016x", xxh3.Hash(block))
	addRule(everyone, accessRule{Permission: "deny", Flows: []string{"ingress"}, Messages: []string{"query"}, Keys: []string{mesh.DigestKey(digest) + "/*"}})
	block, _ = json.MarshalIndent(b, "", "  ")
	return block, digest
}

// everyone stands for the subject that every peer belongs to. No user has an empty name.
const everyone = ""

// policyOf returns the position of a user's subject and policy, which it adds if need be.
func (b *accessControl) policyOf(user string) int {
	if user == everyone {
		return 0
	}
	if at, found := b.users[user]; found {
		return at
	}
	s := subject{ID: "sluice-user-" + strconv.Itoa(len(b.users)), Usernames: []string{user}}
	if user == policy.Anyone { // it has to differ from sluice-everyone, or the router merges the two
		s.Usernames, s.LinkProtocols = nil, allProtocols
	}
	b.users[user], b.Subjects, b.Policies = len(b.Subjects), append(b.Subjects, s), append(b.Policies, accessPolicy{Subjects: []string{s.ID}})
	return b.users[user]
}

// User returns the name that a configuration file logs in under, or "".
func User(file string) (name string) {
	_ = json.Unmarshal([]byte(setting(file, "transport/auth/usrpwd/user")), &name)
	return name
}
