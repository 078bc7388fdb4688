package cli

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/internal/topic"
)

// maxPayload leaves room for the header in MQTT's largest packet.
const maxPayload = 255 << 20

func pubCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "pub TOPIC [PAYLOAD]", Short: "Publish one message on the broker", Args: cobra.RangeArgs(1, 2),
		Long: "The payload is the argument, or --file, or else standard input. An empty retained payload clears the stored value.",
		Example: `  sluice pub robots/r1/mode auto --retain
  sluice pub robots/r1/mode '' --retain
  sluice pub robots/r1/map --file map.png --content-type image/png --property floor=2
  date | sluice pub clock --qos 0`,
	}
	c, asJSON, flags := clientOf(command), jsonFlag(command), command.Flags()
	var p bridge.Publication
	flags.BoolVarP(&p.Retain, "retain", "r", false, "have the broker store the message")
	flags.StringVar(&p.ContentType, "content-type", "", "the payload's media `type`")
	flags.StringVar(&p.ResponseTopic, "response-topic", "", "the `topic` to answer on")
	flags.DurationVar(&p.Expiry, "expiry", 0, "drop the message after this long")
	correlation := flags.String("correlation-data", "", "the `text` that an answer should carry")
	properties := flags.StringArrayP("property", "p", nil, "a user property, as `NAME=VALUE`; may be repeated")
	file := flags.StringP("file", "f", "", "read the payload from this `file`, or from standard input with -")
	command.RunE = does(func(ctx context.Context, args []string) (err error) {
		if err := topic.CheckName(args[0]); err != nil {
			return usagef("the topic %w", err)
		}
		if err := topic.CheckName(p.ResponseTopic); err != nil && p.ResponseTopic != "" {
			return usagef("--response-topic %w", err)
		}
		if p.Expiry < 0 {
			return usagef("--expiry must not be negative")
		}
		for _, property := range *properties {
			pair, err := splitPair("property", property)
			if err != nil {
				return err
			}
			p.UserProperties = append(p.UserProperties, pair)
		}
		p.Payload, err = readPayload(args[1:], *file)
		if err != nil {
			return err
		}
		conn, err := c.connect(ctx, nil)
		if err != nil {
			return err
		}
		defer conn.Close()
		p.Topic, p.QoS, p.CorrelationData = args[0], byte(c.qos), []byte(*correlation)
		if conn.MaxPacket > 0 && len(p.Payload) >= conn.MaxPacket {
			return fmt.Errorf("the payload has %d bytes, and the broker takes packets of at most %d", len(p.Payload), conn.MaxPacket)
		}
		if err := conn.Publish(ctx, p); err != nil || !*asJSON {
			return err
		}
		return printJSON(os.Stdout, struct {
			Topic  string `json:"topic"`
			Bytes  int    `json:"bytes"`
			QoS    byte   `json:"qos"`
			Retain bool   `json:"retain"`
		}{p.Topic, len(p.Payload), p.QoS, p.Retain})
	})
	return command
}

func readPayload(args []string, file string) (_ []byte, err error) {
	source := os.Stdin
	switch info, _ := source.Stat(); {
	case len(args) > 0 && file != "":
		return nil, usagef("give a payload or --file, not both")
	case len(args) > 0:
		return []byte(args[0]), nil
	case file == "" && (info == nil || info.Mode()&os.ModeCharDevice != 0):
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
