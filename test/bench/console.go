package main

import (
	"fmt"
	"net/url"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/test/rig"
)

const (
	consoleTopics = 100_000
	// outcomeRounds is how often each build is started. They take turns, since the difference is smaller than the machine's drift.
	outcomeRounds = 7
)

// outcomes sets Sluice with stale_after_ms against a build that keeps no outcomes, on a row without it.
func outcomes(r *results) {
	scoped(func(t rig.T) {
		without := filepath.Join(t.TempDir(), "sluice")
		build := exec.Command("go", "build", "-o", without, "-ldflags", "-X github.com/sluice-bridge/sluice/delivery/tally.withoutOutcomes=yes", "./cmd/sluice")
		build.Dir = rig.Root()
		if output, err := build.CombinedOutput(); err != nil {
			t.Fatalf("go build: %v: %s", err, output)
		}
		for _, topics := range []int{5000, consoleTopics} {
			var on, off throughput
			plain := with(usual(1), func(c *trial) { c.topics, c.settling = topics, time.Duration(topics)*20*time.Microsecond })
			for range outcomeRounds {
				result, _ := with(plain, func(c *trial) { c.rows = []string{`{"pattern": "fleet/#", "qos": "0/1/2", "stale_after_ms": 60000}`} }).viaSluice()
				on.add(result)
				result, _ = with(plain, func(c *trial) { c.program = without }).viaSluice()
				off.add(result)
			}
			r.add("outcomes and staleness on, at "+round(float64(topics))+" topics", "%s; %.1f%% of the rate and %.1f%% of the CPU time with them off", on,
				100*on.rate.median()/off.rate.median(), 100*on.cpu.median()/off.cpu.median())
		}
	})
}

// stopwatch is a script that notes in window.took when a selector has been drawn with some text, in milliseconds from a start.
const stopwatch = `((start, selector, text) => {
	window.took = undefined;
	const look = () => [...document.querySelectorAll(selector)].some(e => e.textContent.includes(text))
		? (window.took = performance.now() - start) : requestAnimationFrame(look);
	look();
})(%s, %q, %q)`

// timeInPage waits for a stopwatch by the page's own clock.
func timeInPage(t rig.T, browser *rig.Browser, start, selector, text string) (took float64) {
	browser.Evaluate(fmt.Sprintf(stopwatch, start, selector, text))
	rig.Until(t, selector+" is drawn", func() bool {
		var err error
		time.Sleep(100 * time.Millisecond)
		took, err = strconv.ParseFloat(browser.Evaluate("window.took"), 64)
		return err == nil
	})
	return took
}

// console times the screens from the start of their navigation, and a search from its keystroke.
func console(r *results) {
	scoped(func(t rig.T) {
		s := rig.StartStack(t, rig.StackOptions{
			Broker: []string{rig.Roomy}, Sections: fmt.Sprintf("[redis]\nurl = %q", rig.StartRedis(t).URL),
			Bridge: fmt.Sprintf(`admin = {kind = "emqx", url = %q, key = "k", secret = "s"}`, serveClients(t, 10_000)),
		}, append(rowsOver(999)[10:], `{"pattern": "fleet/#", "qos": "1", "stale_after_ms": 1000}`)...)
		device, value := s.Device(), string(payload(222))
		for n := range consoleTopics {
			device.Post(bridge.Publication{Topic: fleetTopic(n), Payload: fmt.Appendf(nil, "%s#%06d#", value, n)})
		}
		rig.Until(t, "every topic is stale", func() bool {
			time.Sleep(time.Second)
			return metric(s.Sluice, `sluice_stale_topics\{.*\}`) == consoleTopics
		})
		browser, site := rig.StartBrowser(t), "http://"+s.Address
		browser.Open(site + "/#token=" + rig.Token)
		browser.Await(".health", "")
		for _, screen := range []struct{ name, path, drawn string }{
			{"Overview", "/", ".health"}, {"Topics", "/topics", ".tree .row"}, {"a topic", "/topics?topic=" + url.QueryEscape(fleetTopic(77)), ".payload"},
			{"the stale topics", "/topics?only=stale", ".tree .row"}, {"Policies", "/policies", ".policies .pattern"}, {"Clients", "/clients", ".clients .mono"},
		} {
			var took series
			for range 1 + repeats {
				browser.Open(site + screen.path)
				took = append(took, timeInPage(t, browser, "0", screen.drawn, ""))
			}
			r.add("opening "+screen.name+" at 100,000 topics", "%s; the first time %s", took[1:].in("ms"), took[:1].in("ms"))
		}
		browser.Open(site + "/topics")
		browser.Await(".tree .row", "")
		for name, wanted := range [...]func(n int) string{fleetTopic, func(n int) string { return fmt.Sprintf("#%06d#", n) }} {
			var took series
			for i := range 2 * repeats {
				n := 1000*name + 17*i + 50_000
				typing := fmt.Sprintf(`(e => (e.value = %q, e.dispatchEvent(new Event("input")), performance.now()))(document.querySelector("[type=search]"))`, wanted(n))
				took = append(took, timeInPage(t, browser, typing, ".tree .name", strings.Split(fleetTopic(n), "/")[2]))
			}
			r.add("searching them for "+[...]string{"a name", "the end of a 230-byte value"}[name], "%s", took.in("ms"))
		}
	})
}
