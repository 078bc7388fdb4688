package route

import (
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/template"
)

// localTopic compiles an entry's local.topic, in which all but one variable is text. An empty one gives nil.
func localTopic(source string) *template.Template {
	if source == "" {
		return nil
	}
	compiled, _ := template.Compile(source, func(reference template.Reference) (template.Binding, error) {
		if reference.Text == config.RemoteTopic {
			return template.Binding{}, nil
		}
		return template.Literal, nil
	})
	return compiled
}

// Renamer gives messages the names that they are forwarded under. One goroutine uses it.
type Renamer struct{ local, renamed []byte }

// Rename returns a message's name, which is valid until the next call, and the rewrite rule that was tried.
func (n *Renamer) Rename(r *Route, m *message.Message) (name []byte, rule *policy.Renaming, err error) {
	name = m.Topic
	if r.localTopic != nil {
		n.local = r.localTopic.Expand(n.local[:0], m.Topic)
		name = n.local
	}
	rule = r.policies.Publish.Find(name)
	if rule == nil {
		return name, nil, nil
	}
	var sender policy.Sender
	if rule.UsesSender() {
		sender = policy.Sender{Username: r.Username(m), ClientID: r.policies.Identity.ClientID.Read(m.Topic, m.Properties.User)}
	}
	n.renamed, err = rule.Apply(n.renamed[:0], name, sender)
	return n.renamed, rule, err
}
