// Conformance runs Sluice against a broker, and prints which guarantees hold there. It is "make test-broker".
//
// It publishes some ten thousand messages, all under one fresh first level, and removes its sessions and retained values.
package main

import (
	"flag"
	"fmt"
	"os"
	"text/tabwriter"
)

func main() {
	server := flag.String("broker", "", "the broker's address, as for a bridge's server")
	backlog := flag.Int("backlog", usualSizes.backlog, "how many messages are published while Sluice is away")
	retained := flag.Int("retained", usualSizes.retained, "how many retained values are loaded")
	only := flag.String("only", "", "try only the guarantees whose names hold this")
	flag.Parse()
	b, err := reach(*server, os.Environ(), sizes{*backlog, *retained})
	if err != nil {
		fmt.Fprintln(os.Stderr, "conformance:", err)
		os.Exit(2)
	}
	fmt.Printf("%s, over MQTT %s\n\n", b.settings.Server, b.settings.Version)
	table, broken := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0), false
	for _, r := range b.try(*only) {
		fmt.Fprintf(table, "%s\t%s\t%s\n", r.name, r.verdict, r.detail)
		broken = broken || r.verdict == fails
	}
	_ = table.Flush()
	fmt.Printf("\n%q: the broker does not give it, and Sluice says so on the row. %q: it was broken without a word, or could not be tried.\n", reported, fails)
	if broken {
		os.Exit(1)
	}
}
