package rig

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"
)

// Cap has the node's next start collect its garbage as it would under a cgroup limit. Nothing enforces that, so check VmHWM.
func (s *Sluice) Cap(mebibytes int) {
	s.Env = append(s.Env, fmt.Sprintf("GOMEMLIMIT=%dMiB", mebibytes*7/10))
}

// DeviceTopic is a topic of one of a fleet's devices.
func DeviceTopic(n int, leaf string) string {
	return fmt.Sprintf("fleet/site%d/r%06x/%s", n%1000, n*2654435761%(1<<24), leaf)
}

// DeviceRows returns a pattern for each device of a fleet.
func DeviceRows(count int) []string {
	rows := make([]string, count)
	for n := range rows {
		rows[n] = DeviceTopic(n, "+")
	}
	return rows
}

// AwaitActive waits until the node is ready with so many rows active. It asks seldom, and has patience for the most that a store holds.
func (s *Sluice) AwaitActive(rows int) {
	s.t.Helper()
	want := fmt.Sprintf("sluice_policies{status=\"active\"} %d\n", rows)
	for deadline := time.Now().Add(6 * Patience); ; time.Sleep(250 * time.Millisecond) {
		if s.Ready() {
			if _, metrics := s.Request(http.MethodGet, "/metrics", ""); strings.Contains(metrics, want) {
				return
			}
		}
		if time.Now().After(deadline) {
			s.t.Fatalf("gave up waiting until %d rows are active", rows)
		}
	}
}

// Stall asks the API for a path, and reads no more than the head of the answer until the test ends.
func (s *Sluice) Stall(path string) {
	s.t.Helper()
	conn, err := net.Dial("tcp", s.Address)
	Must(s.t, err)
	s.t.Cleanup(func() { _ = conn.Close() })
	_, err = fmt.Fprintf(conn, "GET /api/v1%s HTTP/1.1\r\nHost: %s\r\nAuthorization: Bearer %s\r\n\r\n", path, s.Address, Token)
	Must(s.t, err)
	status, err := bufio.NewReader(conn).ReadString('\n')
	if err != nil || !strings.Contains(status, "200") {
		s.t.Fatalf("GET %s: %q, %v", path, status, err)
	}
}
