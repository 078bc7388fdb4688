package rig

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// StartNATS runs a nats-server with MQTT, a short ack_wait and otherwise stock settings, and returns its MQTT address.
func StartNATS(t T) string {
	t.Helper()
	folder, address := t.TempDir(), FreeAddress(t)
	conf := fmt.Sprintf("server_name: test\nlisten: %s\njetstream {store_dir: %q}\nmqtt {listen: %s, ack_wait: \"5s\"}\n", FreeAddress(t), folder, address)
	Start(t, exec.Command(Tool(t, "nats-server"), "-c", Write(t, folder, "nats.conf", conf))).AwaitListening(t, address)
	return address
}

// StartRabbitMQ runs a RabbitMQ with its MQTT plugin and otherwise stock settings, and returns its MQTT address.
func StartRabbitMQ(t T) string {
	t.Helper()
	folder, address, mapper := t.TempDir(), FreeAddress(t), FreeAddress(t)
	server := Tool(t, "rabbitmq-server")
	erlang := filepath.Join(server, "..", "..", "..", "..", "bin")
	// Erlang would start a port mapper of its own, which outlives the test.
	Start(t, exec.Command(filepath.Join(erlang, "epmd"), "-address", "127.0.0.1", "-port", Port(mapper))).AwaitListening(t, mapper)
	cmd := exec.Command(server)
	cmd.Dir = folder
	cmd.Env = []string{
		"PATH=" + erlang + ":" + os.Getenv("PATH"), "HOME=" + folder, "LANG=C.UTF-8", "ERL_EPMD_PORT=" + Port(mapper),
		"RABBITMQ_NODENAME=test@localhost", "RABBITMQ_DIST_PORT=" + Port(FreeAddress(t)), "RABBITMQ_MNESIA_BASE=" + folder, "RABBITMQ_LOG_BASE=" + folder, "RABBITMQ_LOGS=-",
		"RABBITMQ_CONFIG_FILE=" + Write(t, folder, "rabbitmq.conf", "listeners.tcp = none\nmqtt.listeners.tcp.default = "+address+"\n"),
		"RABBITMQ_ENABLED_PLUGINS_FILE=" + Write(t, folder, "plugins", "[rabbitmq_mqtt]."),
		"RABBITMQ_ALLOW_INPUT=1", // under which the script becomes the server, and does not stay as its parent
		"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=-noinput -start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
	}
	p := Start(t, cmd)
	Until(t, "RabbitMQ has begun to start", func() bool { return strings.Contains(p.Output(), "Starting RabbitMQ") })
	p.AwaitListening(t, address)
	Until(t, "RabbitMQ has started", func() bool { return strings.Contains(p.Output(), "Server startup complete") })
	return address
}
