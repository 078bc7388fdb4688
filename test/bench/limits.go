package main

import (
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-bridge/sluice/bridge"
	api "github.com/sluice-bridge/sluice/console"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/statepub/traffic"
	"github.com/sluice-bridge/sluice/test/rig"
)

// The caps, in MiB: that of the Kubernetes manifest, and half of that.
const manifestCap, halfCap = 1024, 512

// limits takes a node to each limit of the manual, under a cap.
func limits(r *results) {
	for _, c := range []struct {
		name  string
		limit int
		run   func(*capped)
	}{
		{"100,000 rows", halfCap, func(c *capped) { manyRows(c, policy.MaxRows/2) }},
		{"200,000 rows", manifestCap, func(c *capped) { manyRows(c, policy.MaxRows) }},
		{"200,000 busy rows", manifestCap, busyRows},
		{"one write", manifestCap, largestWrites},
		{"max_hz", manifestCap, mostCappedTopics},
	} {
		if strings.Contains(c.name, *caseName) {
			scoped(func(t rig.T) {
				s := rig.NewStack(t, rig.StackOptions{Broker: []string{rig.Roomy}})
				s.Cap(c.limit)
				c.run(&capped{s, t, r, c.name, c.limit})
			})
		}
	}
}

type capped struct {
	*rig.Stack
	t       rig.T
	results *results
	name    string
	limit   int
}

// step reports how long some work takes, and the node's peak so far.
func (c *capped) step(name string, work func()) {
	took := timed(1, work)
	peak, verdict := c.Memory("VmHWM"), "within"
	if peak > float64(c.limit) {
		verdict = "**over**"
	}
	c.results.add(c.name+": "+name, "%s s; %s MiB at most so far, %s the cap of %d", round(took[0]/1000), round(peak), verdict, c.limit)
}

func (c *capped) ask(method, path, body string, want int) string {
	status, answer := c.Request(method, path, body)
	if status != want {
		c.t.Fatalf("%s %s: %d %.200s", method, path, status, answer)
	}
	return answer
}

func (c *capped) start(rows int) {
	c.Launch()
	c.AwaitActive(rows)
}

// browse asks for what the console's screens do.
func (c *capped) browse() {
	for _, path := range []string{"/overview", "/status", "/policies/summary", "/policies?limit=100", "/topics/tree?limit=100", "/clients?limit=100"} {
		c.ask(http.MethodGet, "/api/v1"+path, "", http.StatusOK)
	}
}

// flood sends one message on each of some topics, and waits until the node has received a total.
func (c *capped) flood(count int, topic func(int) string, total float64) {
	device, value := c.Device(), payload(230)
	for n := range count {
		device.Post(bridge.Publication{Topic: topic(n), Payload: value})
	}
	for deadline := time.Now().Add(4 * rig.Patience); c.received() < total; time.Sleep(500 * time.Millisecond) {
		if time.Now().After(deadline) {
			c.t.Fatalf("%.0f of %.0f messages are in", c.received(), total)
		}
	}
}

var receivedSeries = regexp.MustCompile(`(?m)^sluice_messages_received_total\{.*\} (\S+)$`)

func (c *capped) received() (sum float64) {
	for _, found := range receivedSeries.FindAllStringSubmatch(c.ask(http.MethodGet, "/metrics", "", http.StatusOK), -1) {
		count, _ := strconv.ParseFloat(found[1], 64)
		sum += count
	}
	return sum
}

func pose(n int) string { return rig.DeviceTopic(n, "pose") }

func manyRows(c *capped, count int) {
	rows := rig.DeviceRows(count)
	c.SetPolicies(rows[1:]...)
	c.step("the first start", func() { c.start(len(rows) - 1) })
	c.step("the console, with messages on 2,000 rows", func() {
		c.flood(2000, pose, 1999)
		c.browse()
	})
	c.step("the whole list, beside four stalled readers", func() {
		for range 4 {
			c.Stall("/policies")
		}
		c.ask(http.MethodGet, "/api/v1/policies", "", http.StatusOK)
	})
	c.step("a row added by the API", func() {
		c.ask(http.MethodPost, "/api/v1/policies?report=true", fmt.Sprintf(`{"pattern": %q}`, rows[0]), http.StatusOK)
		c.AwaitActive(len(rows))
		c.browse()
	})
	c.Stop()
	c.step("a restart", func() { c.start(len(rows)) })
	c.step("a row removed from the file", func() {
		c.browse()
		c.SetPolicies(rows[1:]...)
		c.AwaitActive(len(rows) - 1)
	})
}

func busyRows(c *capped) {
	rows := rig.DeviceRows(policy.MaxRows)
	c.SetPolicies(rows...)
	c.start(len(rows))
	c.step("a message on each, and the console", func() {
		c.flood(len(rows), pose, policy.MaxRows)
		c.browse()
	})
	var scraped string
	took := timed(1, func() { scraped = c.ask(http.MethodGet, "/metrics", "", http.StatusOK) })
	c.results.add(c.name+": one scrape", "%s ms, for %s lines", round(took[0]), round(float64(strings.Count(scraped, "\n"))))
	c.step("eight stalled readers of "+round(traffic.MaxTopics)+" topics", func() {
		for range 8 {
			c.Stall("/topics")
		}
	})
	c.step("a row removed from the file", func() {
		c.SetPolicies(rows[1:]...)
		c.AwaitActive(len(rows) - 1)
		c.browse()
	})
}

func largestWrites(c *capped) {
	c.start(0)
	array := func(count int) string {
		return `[{"pattern":"` + strings.Join(rig.DeviceRows(count), `"},{"pattern":"`) + `"}]`
	}
	tooMany := array(1_600_000)
	c.step("1,600,000 rows are refused by the API", func() { c.ask(http.MethodPost, "/api/v1/policies", tooMany, http.StatusBadRequest) })
	c.step("150,000 rows are written into the file", func() {
		c.SetPolicies(rig.DeviceRows(policy.MaxRows)[api.MaxSaves:]...)
		c.AwaitActive(policy.MaxRows - api.MaxSaves)
	})
	c.step("50,000 more are added by the API", func() {
		c.ask(http.MethodPost, "/api/v1/policies?report=true", array(api.MaxSaves), http.StatusOK)
		c.AwaitActive(policy.MaxRows)
	})
}

func mostCappedTopics(c *capped) {
	const each = 250_000
	var rows []string
	for lane, settings := range []string{`"qos": "1"`, `"qos": "0"`, `"qos": "1", "priority": "high"`, `"qos": "0", "priority": "high"`} {
		rows = append(rows, fmt.Sprintf(`{"pattern": "lane%d/#", "max_hz": 0.001, %s}`, lane, settings))
	}
	c.SetPolicies(rows...)
	c.start(len(rows))
	c.step("two messages on each of 1,000,000 topics, over the four lanes", func() {
		for turn := range 2 * len(rows) {
			c.flood(each, func(n int) string { return fmt.Sprintf("lane%d/%s", turn/2, pose(n)) }, float64(each*(turn+1)))
		}
	})
}
