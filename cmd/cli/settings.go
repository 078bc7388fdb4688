package cli

import (
	"cmp"
	"os"

	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/node"
)

// defaultFile is read, if it exists, when no file is named.
const defaultFile = "sluice.toml"

// A settingFlag stands for a key of the configuration.
type settingFlag struct {
	name, path, usage string
	repeats           bool
}

var (
	brokerFlag       = settingFlag{name: "broker", path: "bridges.0.server", usage: "the broker's `address` (default 127.0.0.1:1883)"}
	forwardFlag      = settingFlag{name: "forward", path: "policies.forward", usage: "forward the topics of this `pattern`; may be repeated", repeats: true}
	policiesFlag     = settingFlag{name: "policies", path: "policies.file", usage: "the policy `file`"}
	zenohConnectFlag = settingFlag{name: "zenoh-connect", path: "zenoh.connect", usage: "the Zenoh router's `endpoint` (default tcp/127.0.0.1:7447)", repeats: true}
	zenohListenFlag  = settingFlag{name: "zenoh-listen", path: "zenoh.listen", usage: "be the Zenoh router, on this `endpoint`", repeats: true}
	httpFlag         = settingFlag{name: "http", path: "http.listen", usage: "the `address` of the console, API and probes (default 127.0.0.1:8080)"}
	stateFlag        = settingFlag{name: "state-dir", path: "state_dir", usage: "the state `folder` (default sluice-state)"}
	nodeFlag         = settingFlag{name: "node-id", path: "node_id", usage: "this node's `number` (default 1)"}
)

// settings is a command's --config, and its flags that override the file.
type settings struct {
	command *cobra.Command
	file    string
	flags   []settingFlag
}

func settingsOf(command *cobra.Command, flags ...settingFlag) *settings {
	s := &settings{command: command, flags: flags}
	command.Flags().StringVarP(&s.file, "config", "c", "", "the configuration `file` (default $SLUICE_CONFIG, or "+defaultFile+" if it exists)")
	_ = command.MarkFlagFilename("config", "toml")
	for _, flag := range flags {
		if flag.repeats {
			command.Flags().StringArray(flag.name, nil, flag.usage)
		} else {
			command.Flags().String(flag.name, "", flag.usage)
		}
	}
	return s
}

func (s *settings) load() (*config.Config, error) {
	file := cmp.Or(s.file, os.Getenv("SLUICE_CONFIG"))
	if _, err := os.Stat(defaultFile); file == "" && err == nil {
		file = defaultFile
	}
	var overrides []config.Override
	for _, flag := range s.flags {
		given := s.command.Flags().Lookup(flag.name)
		if !given.Changed {
			continue
		}
		override := config.Override{Origin: "--" + flag.name, Path: flag.path, Value: given.Value.String()}
		if flag.repeats {
			values, _ := s.command.Flags().GetStringArray(flag.name)
			override.Value = values
		}
		overrides = append(overrides, override)
	}
	cfg, err := config.Load(file, os.Environ(), overrides...)
	if err != nil {
		return nil, usageError{err}
	}
	return cfg, nil
}

// openStore loads the configuration and opens its store.
func (s *settings) openStore() (*config.Config, node.Store, error) {
	cfg, err := s.load()
	if err != nil {
		return nil, node.Store{}, err
	}
	store, err := node.OpenStore(cfg, zap.NewNop())
	return cfg, store, err
}

// workspace reads and compiles the policies.
func (s *settings) workspace() (node.Workspace, error) {
	cfg, store, err := s.openStore()
	if err != nil {
		return node.Workspace{}, err
	}
	return node.LoadWorkspace(s.command.Context(), cfg, store)
}
