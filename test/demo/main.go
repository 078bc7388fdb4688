// Command demo runs Mosquitto, Redis, two Sluice nodes with an embedded router, and a simulated fleet, until Ctrl-C.
package main

import (
	"bufio"
	"context"
	"crypto/rand"
	_ "embed"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/sluice-bridge/sluice/internal/nudge"
	"github.com/sluice-bridge/sluice/test/rig"
)

//go:embed policies.json
var policies string

//go:embed fleet.toml
var fleet string

const secondNode = "node_id = 2\nstate_dir = 'second-state'\n"

const configuration = `%s[[bridges]]
server = %q
admin = {kind = "mosquitto-log", kick = "takeover"}

[zenoh]
%s = ["tcp/%s"]

[redis]
url = %q

[http]
listen = %q
token = %q
`

var program = flag.String("sluice", "bin/sluice", "the binary to run")

func main() {
	log.SetFlags(0)
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	if err := rig.Run(func(t rig.T) { run(ctx, t) }); err != nil && ctx.Err() == nil {
		log.Fatal(err)
	}
	fmt.Println("\nThe demo has stopped, and nothing is left running.")
}

// run takes free ports only, so that it works beside whatever else is on the machine.
func run(ctx context.Context, t rig.T) {
	broker, redis := rig.StartMosquitto(t, rig.Roomy, rig.LogTopics), rig.StartRedis(t)
	folder, address, token := t.TempDir(), rig.FreeAddress(t), rand.Text()
	rig.Write(t, folder, "policies.json", policies)
	router := rig.FreeAddress(t)
	file := rig.Write(t, folder, "sluice.toml", fmt.Sprintf(configuration, "", broker.Address, "listen", router, redis.URL, address, token))
	second := rig.Write(t, folder, "second.toml", fmt.Sprintf(configuration, secondNode, broker.Address, "connect", router, redis.URL, rig.FreeAddress(t), token))
	sluice := func(args ...string) *exec.Cmd {
		return exec.Command(*program, append(args, "--config", file)...)
	}
	node := rig.Start(t, sluice("run"))
	node.AwaitListening(t, address)
	rig.Until(t, "Sluice is ready", func() bool { return sluice("healthcheck", "--ready").Run() == nil })

	other := rig.Start(t, exec.Command(*program, "run", "--config", second))
	rig.Until(t, "the second node is ready", func() bool { return exec.Command(*program, "healthcheck", "--ready", "--config", second).Run() == nil })

	next := fmt.Sprintf(`
Console:  http://%s/#token=%s

In another terminal, try:
  export SLUICE_CONFIG=%s
  bin/sluice pub --mesh robots/agv-2/goto '{"x": 5, "y": 4}'  # a command from the mesh; watch the robot drive here
  bin/sluice call robots/agv-2/report                         # ask it, and print its answer
  bin/sluice pub robots/r1/hello 'it works'                   # from the broker; shows up here
  bin/sluice pub robots/r1/debug 'not for you'                # a row denies it
  bin/sluice explain robots/r1/debug
  bin/sluice sub --mesh 'fleet/+/battery'                     # ROS 2 messages, decoded
  bin/sluice policy list
  kill -9 %d  # the second node; the first covers for it
Edits of %s take effect at once. Ctrl-C stops everything.
`, address, token, file, other.PID(), filepath.Join(folder, "policies.json"))
	fmt.Printf("Mosquitto (%s), Redis and two Sluice nodes are running, with three simulated robots.\nEach ordered row has one node, and both share the unordered one through a pool of connections.\n%s\nArriving in Zenoh:\n", broker.Address, next)

	arrivals, output := io.Pipe()
	watcher := sluice("sub", "--mesh", "#")
	watcher.Stdout = output
	watching := rig.Start(t, watcher)
	t.Cleanup(func() { _ = arrivals.Close() })
	go show(arrivals, next)
	rig.Until(t, "the mesh is being watched", func() bool { return watching.Output() != "" })
	robots := rig.Start(t, sluice("emulate", rig.Write(t, folder, "fleet.toml", fleet)))
	rig.Until(t, "the robots are running", func() bool { return strings.Contains(robots.Output(), "running") })
	tour(ctx, sluice)
	select {
	case <-ctx.Done():
	case <-node.Exited():
		t.Fatalf("Sluice has ended")
	}
}

// tour sends a robot off, and asks where it has got to.
func tour(ctx context.Context, sluice func(args ...string) *exec.Cmd) {
	for _, step := range []struct {
		after time.Duration
		args  []string
	}{
		{1500 * time.Millisecond, []string{"pub", "--mesh", "--confirm", "robots/agv-1/goto", `{"x": 2, "y": 3}`}},
		{2700 * time.Millisecond, []string{"call", "robots/agv-1/report"}},
	} {
		if !nudge.Sleep(ctx, step.after) {
			return
		}
		last := len(step.args) - 1
		fmt.Printf("\n$ sluice %s '%s'\n", strings.Join(step.args[:last], " "), step.args[last])
		output, _ := sluice(step.args...).CombinedOutput()
		fmt.Printf("%s", output)
	}
}

// show prints what arrives. So that the advice stays on the screen, a position is shown only when it changes, and the fleet's other topics now and then.
func show(arrivals io.Reader, next string) {
	const width, every = 130, 30 * time.Second
	lines := bufio.NewReader(arrivals)
	shown, positions, advised := map[string]time.Time{}, map[string]string{}, time.Now()
	for {
		line, err := lines.ReadString('\n')
		if err != nil {
			return
		}
		name, _, _ := strings.Cut(line, " ")
		if strings.HasSuffix(name, "/position") {
			if positions[name] == line {
				continue
			}
			positions[name] = line
		}
		if simulated := strings.HasPrefix(name, "uagv/") || strings.HasPrefix(name, "/fleet/"); simulated {
			if time.Since(shown[name]) < every {
				continue
			}
			shown[name] = time.Now()
		}
		if text := []rune(strings.TrimSpace(line)); len(text) > width {
			line = string(text[:width]) + "…\n"
		}
		fmt.Print("  ", line)
		if time.Since(advised) > 4*every {
			advised = time.Now()
			fmt.Println(next)
		}
	}
}
