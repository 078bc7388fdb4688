package cli

import (
	"cmp"
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/internal/topic"
)

// client is the flags that pub, sub and wait share: which broker, and as whom.
type client struct {
	*settings
	bridge, clientID string
	qos              int
	will             config.Will
	willPayload      string
}

var loginFlags = []settingFlag{
	{name: "username", path: "bridges.0.username", usage: "log in with this `name`"},
	{name: "password", path: "bridges.0.password", usage: "and this `password`, which other users of the machine can see"},
	{name: "password-file", path: "bridges.0.password_file", usage: "or the password in this `file`"},
}

var clientFlags = append([]settingFlag{
	brokerFlag,
	{name: "mqtt-version", path: "bridges.0.mqtt_ver", usage: "the protocol `version`: 5 or 3.1.1 (default 5)"},
	{name: "root-cert", path: "bridges.0.root_cert", usage: "trust the CA in this PEM `file`"},
	{name: "client-cert", path: "bridges.0.client_cert", usage: "show the certificate in this PEM `file`"},
	{name: "client-key", path: "bridges.0.client_key", usage: "whose key is in this PEM `file`"},
}, loginFlags...)

func clientOf(command *cobra.Command, more ...settingFlag) *client {
	c := &client{settings: settingsOf(command, append(more, clientFlags...)...)}
	flags := command.Flags()
	flags.StringVar(&c.bridge, "bridge", "", "use the configured bridge of this `name` (default: the first)")
	flags.StringVar(&c.clientID, "client-id", "", "the client `id` (default: a random one)")
	flags.IntVarP(&c.qos, "qos", "q", 1, "the QoS `level`: 0, 1 or 2")
	flags.StringVar(&c.will.Topic, "will-topic", "", "leave a last will on this `topic`")
	flags.StringVar(&c.willPayload, "will-payload", "", "the last will's `payload`")
	flags.IntVar(&c.will.QoS, "will-qos", 1, "the last will's QoS `level`")
	flags.BoolVar(&c.will.Retain, "will-retain", false, "retain the last will")
	for _, flag := range clientFlags {
		command.MarkFlagsMutuallyExclusive("bridge", flag.name)
	}
	return c
}

func (c *client) connect(ctx context.Context, receive func(*message.Batch)) (*bridge.Conn, error) {
	cfg, err := c.load()
	if err != nil {
		return nil, err
	}
	settings, err := cfg.Bridges.Find(c.bridge)
	switch {
	case err != nil:
		return nil, usageError{err}
	case c.qos < 0 || c.qos > 2 || c.will.QoS < 0 || c.will.QoS > 2:
		return nil, usagef("a QoS is 0, 1 or 2")
	}
	session := bridge.Session{ClientID: cmp.Or(c.clientID, bridge.VisitorID(settings, c.command.Name())), Clean: true}
	if c.will.Topic != "" || c.willPayload != "" {
		if err := topic.CheckName(c.will.Topic); err != nil {
			return nil, usagef("--will-topic %w", err)
		}
		session.Will, c.will.Payload = &c.will, []byte(c.willPayload)
	}
	return bridge.Connect(ctx, settings, session, receive)
}

// checkFilters allows a sharing prefix, which a policy's pattern does not.
func checkFilters(filters []string) error {
	for _, filter := range filters {
		_, rest := topic.SplitPrefix([]byte(filter))
		if err := topic.CheckFilter(string(rest)); err != nil {
			return usagef("the filter %q %w", filter, err)
		}
	}
	return nil
}

func splitPair(flag, pair string) ([2]string, error) {
	name, value, found := strings.Cut(pair, "=")
	if !found {
		return [2]string{}, usagef("--%s takes NAME=VALUE, not %q", flag, pair)
	}
	return [2]string{name, value}, nil
}
