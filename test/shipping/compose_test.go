package shipping

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/forward/zenoh"
	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/test/rig"
)

type service struct {
	Command     []string
	Environment map[string]string
	Ports       []struct {
		HostIP string `json:"host_ip"`
	}
}

func (s service) variables() (list []string) {
	for name, value := range s.Environment {
		list = append(list, name+"="+value)
	}
	return list
}

// composeFolder is a copy of docker/ as it is committed.
func composeFolder(t *testing.T) string {
	folder := filepath.Join(t.TempDir(), "docker")
	rig.Must(t, os.CopyFS(folder, os.DirFS(source("docker"))))
	rig.Must(t, os.RemoveAll(filepath.Join(folder, ".env")))
	return folder
}

func composeConfig(t *testing.T, folder, file string) *exec.Cmd {
	cmd := command(folder, rig.Tool(t, "docker-compose"), "--file", file, "config", "--format", "json")
	cmd.Env = []string{"HOME=" + folder}
	return cmd
}

func services(t *testing.T, folder, file string) map[string]service {
	var project struct{ Services map[string]service }
	rig.Must(t, json.Unmarshal([]byte(output(t, composeConfig(t, folder, file))), &project))
	return project.Services
}

func TestComposeFiles(t *testing.T) {
	t.Parallel()
	for file, admin := range map[string]config.Word{"compose.yaml": "mosquitto-log", "compose.emqx.yaml": "emqx"} {
		t.Run(file, func(t *testing.T) {
			folder := composeFolder(t)
			rig.Write(t, folder, ".env", read(t, filepath.Join(folder, ".env.example")))
			refusal(t, composeConfig(t, folder, file), "run ./new-env.sh")

			rig.Must(t, os.Remove(filepath.Join(folder, ".env")))
			output(t, command(folder, "./new-env.sh"))
			secrets := read(t, filepath.Join(folder, ".env"))
			output(t, command(folder, "./new-env.sh"))
			if read(t, filepath.Join(folder, ".env")) != secrets {
				t.Error("a second run of new-env.sh changed the secrets")
			}

			rig.Write(t, folder, ".env", strings.ReplaceAll(secrets, "#SLUICE_", "SLUICE_"))
			stack, published := services(t, folder, file), 0
			for name, each := range stack {
				for _, port := range each.Ports {
					published++
					if port.HostIP != "127.0.0.1" {
						t.Errorf("%s publishes a port on %q, want loopback", name, port.HostIP)
					}
				}
			}
			if len(stack) != 4 || published < 3 {
				t.Errorf("%d services publish %d ports, want 4 and at least 3", len(stack), published)
			}
			settings, err := config.Load("", stack["sluice"].variables())
			rig.Must(t, err)
			if got := settings.Bridges[0].Admin.Kind; got != admin || settings.Supabase.URL == "" {
				t.Errorf("the adapter is %q and Supabase %q, want %q and the example's", got, settings.Supabase.URL, admin)
			}
		})
	}
}

// The services run as plain processes here, on the stack's own scripts, settings and variables.
func TestTheComposeStackDropsNothingWhileSluiceIsAway(t *testing.T) {
	t.Parallel()
	folder := composeFolder(t)
	output(t, command(folder, "./new-env.sh"))
	stack := services(t, folder, "compose.yaml")
	broker, router, redis := startComposeBroker(t, stack["broker"]), rig.StartRouter(t), rig.StartRedis(t, stack["redis"].Command[1:]...)
	node := containerized(t, stack["sluice"].Environment, strings.NewReplacer("broker:1883", broker, "router:7447", router.Address, "redis:6379", redis.Address))
	node.Start()
	node.AwaitHealth("redis", "")
	if check := node.Run("check"); check.Code != 0 {
		t.Errorf("sluice check exits with %d:\n%s%s", check.Code, check.Stdout, check.Stderr)
	}
	if stranger, err := bridge.Visit(context.Background(), rig.Settings(t, broker), "test", nil); err == nil {
		stranger.Close()
		t.Error("the broker admits a client with no password")
	}

	const pastTheStockQueue = 1500
	samples := rig.Join(t, router.Address).Collect("robots/**", zenoh.Live)
	device := rig.NewDevice(t, broker, "username", "device", "password", stack["broker"].Environment["DEVICE_PASSWORD"])
	node.Stop()
	device.Count("robots/r1/n", 1, 0, pastTheStockQueue)
	node.Start()
	samples.Await(pastTheStockQueue)
}

func startComposeBroker(t *testing.T, broker service) (address string) {
	folder, address := t.TempDir(), rig.FreeAddress(t)
	self, err := user.Current()
	rig.Must(t, err)
	local := strings.NewReplacer("/mosquitto/data", folder, "/mosquitto/config", folder,
		"listener 1883", "user "+self.Username+"\nlistener "+rig.Port(address)+" 127.0.0.1")
	for _, name := range []string{"mosquitto.conf", "start.sh"} {
		rig.Write(t, folder, name, local.Replace(read(t, source("docker/mosquitto/"+name))))
	}
	cmd := command(folder, "sh", "start.sh")
	cmd.Env = append(broker.variables(), "PATH="+source(".deps/bin")+":"+os.Getenv("PATH"))
	rig.Start(t, cmd).AwaitListening(t, address)
	return address
}
