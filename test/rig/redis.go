package rig

import "os/exec"

// Redis is a real Redis that keeps nothing on disk.
type Redis struct {
	*Process
	Address string
	URL     string

	t T
}

// StartRedis runs a Redis, with any further command-line settings.
func StartRedis(t T, settings ...string) *Redis {
	t.Helper()
	address := FreeAddress(t)
	r := &Redis{Address: address, URL: "redis://" + address, t: t}
	r.Start(settings...)
	return r
}

// Start runs the server again, empty, after it has ended.
func (r *Redis) Start(settings ...string) {
	r.t.Helper()
	stock := []string{"--bind", "127.0.0.1", "--port", Port(r.Address), "--save", "", "--dir", r.t.TempDir()}
	r.Process = Start(r.t, exec.Command(Tool(r.t, "redis-server"), append(stock, settings...)...))
	r.AwaitListening(r.t, r.Address)
}
