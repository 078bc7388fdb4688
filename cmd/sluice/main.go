// Command sluice forwards MQTT topics into Zenoh and ROS 2.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/sluice-bridge/sluice/cmd/cli"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	os.Exit(cli.Main(ctx, os.Args[1:]))
}
