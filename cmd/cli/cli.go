// Package cli is the commands: their flags, their output and their exit codes.
package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"runtime"
	"strings"
	"text/tabwriter"
	"unicode/utf16"

	"github.com/spf13/cobra"

	"github.com/sluice-bridge/sluice/forward/meshclient"
	"github.com/sluice-bridge/sluice/forward/zenoh"
	"github.com/sluice-bridge/sluice/internal/text"
	"github.com/sluice-bridge/sluice/node"
)

// Exit codes, besides 0.
const (
	exitFailed  = 1
	exitUsage   = 2
	exitUnheard = 3 // nobody listens to a call or a confirmed publish
)

// failure is an error of a command that was called correctly. Any other is one of usage.
type failure struct{ error }

func (f failure) Unwrap() error { return f.error }

// usageError is a bad argument or setting that only the running command finds.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// Main runs a command line, and returns its exit code.
func Main(ctx context.Context, args []string) int {
	root := &cobra.Command{
		Use:   "sluice",
		Short: "Bridge MQTT with Zenoh and ROS 2",
		Long: `Sluice runs beside an MQTT broker and forwards the topics that its policies name into Zenoh and ROS 2, and commands back.

Exit codes: 0 done, 1 failed or timed out, 2 bad usage or configuration, 3 nobody listens.`,
		Example: `  sluice run --broker 127.0.0.1:1883 --forward 'robots/#' --zenoh-listen tcp/127.0.0.1:7447
  sluice sub --mesh 'robots/#'
  sluice pub robots/r1/hello hi`,
		Version: node.Version, SilenceUsage: true, SilenceErrors: true,
	}
	root.AddCommand(runCommand(), consoleCommand(), checkCommand(), statusCommand(), traceCommand(), explainCommand(), policyCommand(),
		pubCommand(), subCommand(), waitCommand(), callCommand(), testCommand(), emulateCommand(),
		aclCommand(), retireCommand(), backupCommand(), healthcheckCommand(), versionCommand())
	root.SetArgs(args)
	command, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	for line := range strings.Lines("sluice: " + err.Error()) {
		fmt.Fprintln(os.Stderr, text.Printable(strings.ReplaceAll(strings.TrimSuffix(line, "\n"), "\t", "  ")))
	}
	if errors.Is(err, meshclient.ErrUnheard) {
		return exitUnheard
	}
	if errors.As(err, new(failure)) {
		return exitFailed
	}
	if !errors.As(err, new(usageError)) {
		fmt.Fprintf(os.Stderr, "See \"%s --help\".\n", command.CommandPath())
	}
	return exitUsage
}

// does makes a function the command's work.
func does(work func(ctx context.Context, args []string) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		err := work(command.Context(), args)
		if err == nil || errors.As(err, new(usageError)) {
			return err
		}
		return failure{err}
	}
}

// group returns a command that only holds others.
func group(use, short string, commands ...*cobra.Command) *cobra.Command {
	command := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(command *cobra.Command, _ []string) error { return command.Help() }}
	command.AddCommand(commands...)
	return command
}

func jsonFlag(command *cobra.Command) *bool { return command.Flags().Bool("json", false, "print JSON") }

// encoding/json leaves these alone, and a terminal acts on some.
var unescaped = regexp.MustCompile(`[\x{7f}-\x{9f}\p{Cf}]`)

// printJSON writes a value as one line.
func printJSON[T any](out io.Writer, value T) error {
	var line strings.Builder
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	_, err := io.WriteString(out, unescaped.ReplaceAllStringFunc(line.String(), func(char string) (escaped string) {
		for _, unit := range utf16.Encode([]rune(char)) {
			escaped += fmt.Sprintf(`\u%04x`, unit)
		}
		return escaped
	}))
	return err
}

func newTable() *tabwriter.Writer { return tableOn(os.Stdout) }

func tableOn(out io.Writer) *tabwriter.Writer { return tabwriter.NewWriter(out, 0, 0, 2, ' ', 0) }

// say prints a line. Every argument is treated as text from users.
func say(out io.Writer, format string, args ...string) {
	safe := make([]any, len(args))
	for i, arg := range args {
		safe[i] = text.Printable(arg)
	}
	fmt.Fprintf(out, format+"\n", safe...)
}

func versionCommand() *cobra.Command {
	command := &cobra.Command{Use: "version", Short: "Print the version", Example: "  sluice version --json", Args: cobra.NoArgs}
	asJSON := jsonFlag(command)
	command.RunE = does(func(context.Context, []string) error {
		if *asJSON {
			return printJSON(os.Stdout, map[string]string{"version": node.Version, "zenoh": zenoh.Version, "go": runtime.Version()})
		}
		say(os.Stdout, "sluice %s (zenoh-c %s, %s)", node.Version, zenoh.Version, runtime.Version())
		return nil
	})
	return command
}
