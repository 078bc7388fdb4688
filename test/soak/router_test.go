package soak

import (
	"bufio"
	"encoding/hex"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/sluice-bridge/sluice/forward/zenoh"
	"github.com/sluice-bridge/sluice/test/rig"
)

// routerVariable makes this test binary a Zenoh router.
const routerVariable = "SOAK_ROUTER"

// The promise ends at the router: one that is killed loses what it had read and not yet sent
// on. So samples are recorded inside it, by a write that is done before it reads on.
func TestMain(m *testing.M) {
	address := os.Getenv(routerVariable)
	if address == "" {
		os.Exit(m.Run())
	}
	session, err := zenoh.OpenRouter("", []string{"tcp/" + address})
	if err == nil {
		err = session.Subscribe("soak/**", zenoh.Live, func(sample zenoh.Received) {
			fmt.Printf("%s %s %x\n", sample.Key, sample.Payload, sample.Attachment)
		})
	}
	fmt.Fprintln(os.Stderr, "started:", err)
	select {}
}

type router struct {
	t       *testing.T
	address string
	receive func(zenoh.Received)
	process *rig.Process
	read    chan struct{}
}

func (r *router) start() {
	output, input, err := os.Pipe()
	rig.Must(r.t, err)
	cmd := exec.Command(os.Args[0])
	cmd.Env, cmd.Stdout = append(os.Environ(), routerVariable+"="+r.address), input
	r.process, r.read = rig.Start(r.t, cmd), make(chan struct{})
	_ = input.Close()
	go func() {
		defer close(r.read)
		defer output.Close()
		for lines := bufio.NewScanner(output); lines.Scan(); {
			fields := strings.Split(lines.Text(), " ")
			attachment, _ := hex.DecodeString(fields[2])
			r.receive(zenoh.Received{Key: []byte(fields[0]), Payload: []byte(fields[1]), Attachment: attachment})
		}
	}()
	rig.Until(r.t, "the router is up", func() bool { return strings.Contains(r.process.Output(), "started: <nil>") })
}

func (r *router) kill() {
	r.process.Kill()
	<-r.read
}

func (r *router) freeze() { r.process.Freeze() }
func (r *router) thaw()   { r.process.Thaw() }
