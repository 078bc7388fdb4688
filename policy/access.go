package policy

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Anyone in a List admits every user.
const Anyone = "*"

// List names users. Nil is "not set", and an empty list admits nobody.
type List []string

// Open reports whether the list restricts nothing.
func (l List) Open() bool { return l == nil || slices.Contains(l, Anyone) }

// Trimmed returns the list without spaces around its names.
func (l List) Trimmed() List {
	trimmed := slices.Clone(l)
	for i, name := range trimmed {
		trimmed[i] = strings.TrimSpace(name)
	}
	return trimmed
}

func (l List) check(field string) error {
	if len(l) > MaxListNames {
		return fmt.Errorf("%s has more than %d names", field, MaxListNames)
	}
	for _, name := range l {
		if name == "" || name != Anyone && strings.Contains(name, Anyone) {
			return fmt.Errorf(`%s cannot hold %q: give whole user names, or "*" for anyone`, field, name)
		}
	}
	return nil
}

// Access holds the workspace's lists, which rows inherit.
type Access struct {
	Stored
	Publishers  List `json:"publishers"`
	Subscribers List `json:"subscribers"`
}

// UnmarshalJSON reads the lists as Row.UnmarshalJSON reads a row.
func (a *Access) UnmarshalJSON(data []byte) error {
	*a = Access{}
	a.decode(data, a.fields())
	return nil
}

// Kind implements Record.
func (Access) Kind() Kind { return KindAccess }

// Name implements Record.
func (Access) Name() string { return "workspace lists" }

func (a *Access) fields() []field {
	return []field{{"publishers", list(&a.Publishers)}, {"subscribers", list(&a.Subscribers)}}
}

// Check says what is wrong with the lists on their own.
func (a Access) Check() error {
	if a.Unreadable != "" {
		return errors.New(a.Unreadable)
	}
	return cmp.Or(a.Publishers.check("publishers"), a.Subscribers.check("subscribers"))
}

// Identity says where a publisher's user name and client id are found in a message.
type Identity struct{ Username, ClientID Source }

// Source is a topic level, counted from 1, or a user property. The zero value is no source.
type Source struct {
	Level    int
	Property string
}

// Sender is what a message says of its publisher. Nil is unknown.
type Sender struct{ Username, ClientID []byte }

// Known reports whether a source is set.
func (s Source) Known() bool { return s != Source{} }

// Read finds the value in a message, whose last user property of a name is given by property.
func (s Source) Read(name []byte, property func(string) []byte) []byte {
	if s.Property != "" {
		return property(s.Property)
	}
	var level []byte
	for range s.Level {
		level, name, _ = bytes.Cut(name, []byte("/"))
	}
	return level
}

// enforceable says why this node cannot enforce the lists, if it cannot.
func (c Capabilities) enforceable(publishers, subscribers List) error {
	switch {
	case len(publishers) > 0 && !publishers.Open() && !c.Identity.Username.Known():
		return errors.New("the publishers list cannot be enforced, because MQTT does not tell a subscriber who published: " +
			"set username_level or username_property under [identity]")
	case !subscribers.Open() && c.SubscriberACL == "":
		return errors.New("the subscribers list cannot be enforced, because " + needsRouter)
	}
	return nil
}

const needsRouter = "only a Zenoh router with logins can do that: " +
	`set listen and users_file under [zenoh], or load the output of "sluice acl export" into your router and set subscriber_acl = "external"`
