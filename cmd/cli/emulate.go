package cli

import (
	"context"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice-bridge/sluice/experiment/device"
	"github.com/sluice-bridge/sluice/experiment/private"
	"github.com/sluice-bridge/sluice/experiment/spec"
	"github.com/sluice-bridge/sluice/internal/config"
)

func emulateCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "emulate FILE", Short: "Run the devices of an experiment's file, until Ctrl-C", Args: cobra.ExactArgs(1),
		Long: "They use the configured broker or, with --listen, a private Mosquitto. The file's steps are not run.",
		Example: `  sluice emulate fleet.toml --broker 127.0.0.1:1883
  sluice emulate fleet.toml --listen 0.0.0.0:1883 --username bench --password-file password`,
	}
	s, mosquitto := settingsOf(command, clientFlags...), mosquittoFlag(command)
	listen := command.Flags().String("listen", "", "bring a broker, at this `address`; --username and its password are then its login")
	command.MarkFlagsMutuallyExclusive("listen", brokerFlag.name)
	command.RunE = does(func(ctx context.Context, args []string) error {
		ctx, stop := untilHangup(ctx)
		defer stop()
		cfg, err := s.load()
		if err != nil {
			return err
		}
		fleet, err := loadFleet(args[0], cfg.Bridges)
		if err != nil {
			return usageError{err}
		}
		var broker private.Broker
		defer broker.Stop()
		if *listen != "" {
			if err := s.bringBroker(ctx, &broker, cfg.Bridges, *listen, *mosquitto); err != nil {
				return err
			}
		}
		defer fleet.Stop()
		if err := fleet.Start(ctx, cfg.Bridges, func(warning string) { say(os.Stderr, "%s", warning) }); err != nil {
			return err
		}
		say(os.Stderr, "Devices running: %s. Ctrl-C stops them.", strconv.Itoa(fleet.Count))
		select {
		case <-ctx.Done():
			return nil
		case <-broker.Done():
			return broker.Err()
		}
	})
	return command
}

func loadFleet(name string, bridges config.Bridges) (*device.Fleet, error) {
	file, err := spec.Read(name)
	if err != nil {
		return nil, err
	}
	if len(file.Devices) == 0 {
		return nil, fmt.Errorf(`%s has no [[devices]]: add one, or run its steps with "sluice test"`, name)
	}
	return device.Compile(file, bridges)
}

// bringBroker starts a broker, and points every bridge at it.
func (s *settings) bringBroker(ctx context.Context, broker *private.Broker, bridges config.Bridges, address, program string) (err error) {
	if _, err := strconv.Atoi(address); err == nil {
		address = ":" + address
	}
	var server config.Server
	if err := server.UnmarshalText([]byte(address)); err != nil || server.Transport != config.TCP {
		return usagef("--listen takes HOST:PORT for plain MQTT, such as 127.0.0.1:1883, or 0.0.0.0:1883 for other machines")
	}
	// The configured login is another broker's, and must not be offered here.
	broker.Address, broker.Username = server.Address, s.loginName()
	hasPassword := slices.ContainsFunc([]string{"password", "password-file"}, s.command.Flags().Changed)
	if hasPassword != (broker.Username != "") || strings.ContainsAny(broker.Username, ":\r\n") {
		return usagef("the broker's login needs --username, without a colon, and --password-file or --password")
	}
	if hasPassword {
		broker.Password, err = bridges[0].Password.Read()
	}
	if err == nil {
		broker.Program, err = private.FindMosquitto(program)
	}
	if err == nil {
		err = broker.Start(ctx)
	}
	if err != nil {
		return err
	}
	for i, b := range bridges {
		plain := config.NewBridge()
		plain.Name, plain.Version, plain.ClientIDPrefix, plain.Server = b.Name, b.Version, b.ClientIDPrefix, server
		plain.Username, plain.Password = config.NewSecret(broker.Username), config.NewSecret(broker.Password)
		bridges[i] = plain
	}
	say(os.Stderr, "A broker listens on %s.", broker.Address)
	if host, _, _ := net.SplitHostPort(broker.Address); !hasPassword && host != "localhost" && !net.ParseIP(host).IsLoopback() {
		say(os.Stderr, "Anyone who can reach it may use it: to ask for a login, add --username and --password-file.")
	}
	return nil
}
