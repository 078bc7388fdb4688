package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/forward/meshclient"
	"github.com/sluice-bridge/sluice/forward/ros2"
	"github.com/sluice-bridge/sluice/internal/report"
	"github.com/sluice-bridge/sluice/internal/topic"
	"github.com/sluice-bridge/sluice/node"
)

// maxPayload leaves room for the header in MQTT's largest packet.
const maxPayload = 255 << 20

// draft is the flags that describe a message, for pub and call.
type draft struct {
	bridge.Publication
	file, rosType string
	properties    []string
}

func draftOf(command *cobra.Command) *draft {
	d, flags := new(draft), command.Flags()
	flags.StringVar(&d.ContentType, "content-type", "", "the payload's media `type`")
	flags.StringArrayVarP(&d.properties, "property", "p", nil, "a user property, as `NAME=VALUE`; may be repeated")
	flags.StringVarP(&d.file, "file", "f", "", "read the payload from this `file`, or from standard input with -")
	flags.StringVar(&d.rosType, "type", "", "a ROS 2 `type`: TOPIC is then a ROS name, and the payload its JSON")
	return d
}

// complete takes the topic and the payload from a command's arguments.
func (d *draft) complete(args []string) (err error) {
	d.Topic = args[0]
	if err := topic.CheckName(d.Topic); err != nil {
		return usagef("the topic %w", err)
	}
	for _, property := range d.properties {
		pair, err := splitPair("property", property)
		if err != nil {
			return err
		}
		d.UserProperties = append(d.UserProperties, pair)
	}
	if err := d.CheckProperties(); err != nil {
		return usagef("the %w: put anything else in the payload", err)
	}
	d.Payload, err = readPayload(args[1:], d.file)
	return err
}

// inMesh returns the message as it is sent in the mesh.
func (d *draft) inMesh(workspace node.Workspace) (meshclient.Message, error) {
	if d.rosType != "" {
		return d.forROS(workspace.Catalog)
	}
	key, err := meshclient.Key(workspace.Publish, workspace.Config.Zenoh.Scope, d.Topic)
	if err != nil {
		return meshclient.Message{}, usageError{err}
	}
	return meshclient.Message{
		Key: key, Payload: d.Payload, Retain: d.Retain, ContentType: d.ContentType,
		ResponseTopic: d.ResponseTopic, CorrelationData: d.CorrelationData, UserProperties: d.UserProperties,
	}, nil
}

func (d *draft) forROS(catalog *ros2.Catalog) (meshclient.Message, error) {
	if d.Retain || d.ContentType+d.ResponseTopic != "" || len(d.CorrelationData)+len(d.UserProperties) > 0 {
		return meshclient.Message{}, usagef("a ROS 2 message has no retain flag and no MQTT properties: leave those out, or --type")
	}
	sample, err := catalog.Sample(d.Topic, d.rosType, d.Payload)
	if err != nil {
		return meshclient.Message{}, usageError{err}
	}
	return meshclient.OfROS(sample), nil
}

// isService reports whether a message is a request to a ROS 2 service.
func isService(m meshclient.Message) bool {
	key, _ := ros2.ParseKey(m.Key)
	return m.Attachment != nil && key.IsService()
}

func pubCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "pub TOPIC [PAYLOAD]", Short: "Publish one message on the broker, or in the mesh", Args: cobra.RangeArgs(1, 2),
		Long: "The payload is the argument, or --file, or else standard input. An empty retained payload clears the stored value.",
		Example: `  sluice pub robots/r1/mode auto --retain
  sluice pub robots/r1/mode '' --retain
  sluice pub robots/r1/map --file map.png --content-type image/png --property floor=2
  sluice pub --mesh robots/r1/cmd stop --confirm
  sluice pub --mesh /robots/r1/cmd_vel '{"linear": {"x": 0.5}}' --type geometry_msgs/msg/Twist
  date | sluice pub clock --qos 0`,
	}
	c, d, asJSON, flags := clientOf(command, zenohConnectFlag, policiesFlag), draftOf(command), jsonFlag(command), command.Flags()
	flags.BoolVarP(&d.Retain, "retain", "r", false, "have the broker store the message")
	flags.StringVar(&d.ResponseTopic, "response-topic", "", "the `topic` to answer on")
	flags.DurationVar(&d.Expiry, "expiry", 0, "drop the message after this long")
	correlation := flags.String("correlation-data", "", "the `text` that an answer should carry")
	inMesh := flags.Bool("mesh", false, "publish in Zenoh, on the topic's key")
	confirm := flags.Bool("confirm", false, "with --mesh, wait until the broker has the message")
	command.RunE = does(func(ctx context.Context, args []string) error {
		if err := topic.CheckName(d.ResponseTopic); err != nil && d.ResponseTopic != "" {
			return usagef("--response-topic %w", err)
		}
		brokerOnly := slices.IndexFunc(brokerOnlyFlags, flags.Changed)
		switch {
		case d.Expiry < 0:
			return usagef("--expiry must not be negative")
		case *confirm && !*inMesh:
			return usagef("--confirm is for --mesh: add that, or leave it out, since the broker confirms QoS 1 and 2 anyway")
		case d.rosType != "" && !*inMesh:
			return usagef("--type is for --mesh, where ROS 2 is: add that")
		case d.rosType != "" && *confirm:
			return usagef(`a ROS 2 topic has no confirmation: leave out --confirm, or ask a service with "sluice call --type"`)
		case *inMesh && brokerOnly >= 0:
			return usagef("--%s has no meaning with --mesh, where the topic's row decides how it is published: leave it out", brokerOnlyFlags[brokerOnly])
		}
		d.QoS, d.CorrelationData = byte(c.qos), []byte(*correlation)
		if err := d.complete(args); err != nil {
			return err
		}
		result := published{Topic: d.Topic, Bytes: len(d.Payload), Retain: d.Retain}
		var err error
		if *inMesh {
			result.Key, result.Confirmed, err = c.publishInMesh(ctx, d, *confirm)
		} else {
			result.QoS, err = &d.QoS, c.publishOnBroker(ctx, d.Publication)
		}
		if err != nil || !*asJSON {
			return err
		}
		return printJSON(os.Stdout, result)
	})
	return command
}

var brokerOnlyFlags = []string{"qos", "expiry", "bridge", "broker", "will-topic", "will-payload"}

// published is what pub prints with --json.
type published struct {
	Topic     string         `json:"topic"`
	Key       string         `json:"key,omitempty"`
	Bytes     int            `json:"bytes"`
	QoS       *byte          `json:"qos,omitempty"`
	Retain    bool           `json:"retain"`
	Confirmed []report.Topic `json:"confirmed,omitempty"`
}

func (c *client) publishOnBroker(ctx context.Context, p bridge.Publication) error {
	conn, err := c.connect(ctx, nil)
	if err != nil {
		return err
	}
	defer conn.Close()
	if conn.MaxPacket > 0 && len(p.Payload) >= conn.MaxPacket {
		return fmt.Errorf("the payload has %d bytes, and the broker takes packets of at most %d", len(p.Payload), conn.MaxPacket)
	}
	return conn.Publish(ctx, p)
}

func (c *client) publishInMesh(ctx context.Context, d *draft, confirm bool) (key string, confirmed []report.Topic, err error) {
	workspace, err := c.meshWorkspace(ctx)
	if err != nil {
		return "", nil, err
	}
	m, err := d.inMesh(workspace)
	if err != nil {
		return "", nil, err
	}
	if isService(m) {
		return "", nil, usagef(`%s is a service: use "sluice call"`, d.rosType)
	}
	session, err := c.joinMesh(workspace.Config)
	if err != nil {
		return "", nil, err
	}
	defer session.Close()
	if confirm {
		confirmed, err = meshclient.Confirm(ctx, session, m)
		return m.Key, confirmed, err
	}
	if why := whyNoCommand(workspace, d); why != "" {
		say(os.Stderr, "By the policies here this reaches no broker: %s is %s", d.Topic, why)
	}
	return m.Key, nil, meshclient.Put(session, m)
}

// whyNoCommand gives the verdict on a message that no bridge would publish, since a put itself tells nothing. It is "" if no row is known.
func whyNoCommand(workspace node.Workspace, d *draft) (why string) {
	if len(workspace.Rules) == 0 || d.rosType != "" { // a ROS name may well be meant for ROS nodes alone
		return ""
	}
	for _, name := range workspace.Config.Bridges.Names() {
		x, err := workspace.Explain(report.Question{Bridge: name, Topic: d.Topic, Payload: new(string(d.Payload))})
		switch {
		case err != nil, x.Forwarded && x.Direction != "":
			return ""
		case x.Forwarded:
			why = x.Why + `, whose direction is "in"`
		default:
			why = cmp.Or(why, x.Why)
		}
	}
	return why
}

// piped reports whether standard input is a pipe or a file.
func piped() bool {
	info, err := os.Stdin.Stat()
	return err == nil && info.Mode()&os.ModeCharDevice == 0
}

func readPayload(args []string, file string) (_ []byte, err error) {
	source := os.Stdin
	switch {
	case len(args) > 0 && file != "":
		return nil, usagef("give a payload or --file, not both")
	case len(args) > 0:
		return []byte(args[0]), nil
	case file == "" && !piped():
		// A forgotten payload must neither hang on the terminal nor clear a retained value.
		return nil, usagef("there is no payload: give one, or '' for an empty one, or --file, or pipe it in")
	case file != "" && file != "-":
		source, err = os.Open(file)
		if err != nil {
			return nil, err
		}
		defer source.Close()
	}
	payload, err := io.ReadAll(io.LimitReader(source, maxPayload+1))
	if len(payload) > maxPayload {
		return nil, usagef("the payload is larger than the %d MiB that MQTT allows", maxPayload>>20)
	}
	return payload, err
}
