package main

import (
	"fmt"
	"os/exec"
	"strings"
	"sync"
	"time"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/forward/zenoh"
	"github.com/sluice-bridge/sluice/internal/topic"
	"github.com/sluice-bridge/sluice/test/rig"
)

func spool(r *results) {
	scoped(func(t rig.T) {
		c := usual(1)
		source, keys := c.openSource(t)
		router, endpoint := openRouter(t)
		link := rig.StartProxy(t, strings.TrimPrefix(endpoint, "tcp/"))
		delivered, sluice := count(t, router), c.startNode(t, 1, keys, connectTo("tcp/"+link.Address))
		link.Silence()
		source.start()
		var resident []string
		began := time.Now()
		for _, size := range []int64{100 << 20, 500 << 20, 950 << 20} {
			for sluice.Status().Spool.Bytes < size {
				time.Sleep(50 * time.Millisecond)
			}
			resident = append(resident, round(sluice.Memory("VmRSS")))
		}
		source.stopped.Store(true)
		spooled := sluice.Status().Spool.Messages
		r.add("into the spool, up to its 1 GiB", "%s msg/s; %s MiB resident at 100, 500 and 950 MiB", round(float64(spooled)/time.Since(began).Seconds()), strings.Join(resident, ", "))
		link.Cut()
		link.Restore()
		out := watch(t, delivered, sluice.Process)
		rig.Until(t, "the spool is empty", func() bool { return delivered() >= source.sent.Load() })
		r.add("out of the spool", "%s; %s MiB at most, in and out", out, round(sluice.Memory("VmHWM")))
	})
	scoped(func(t rig.T) {
		c := usual(1)
		source, keys := c.openSource(t)
		router, endpoint := openRouter(t)
		delivered, sluice := count(t, router), c.startNode(t, 1, keys, connectTo(endpoint))
		// A subscriber that dawdles over one topic's first message holds up the router.
		stall := sync.OnceFunc(func() { time.Sleep(200 * time.Millisecond) })
		rig.Must(t, router.Subscribe(c.topic(c.topics-1), zenoh.Live, func(zenoh.Received) { stall() }))
		source.start()
		through := watch(t, delivered, sluice.Process)
		r.add("through the spool, at full load after a stall of 0.2 s", "%s; %s MiB spooled by then", through, round(float64(sluice.Status().Spool.Bytes>>20)))
	})
}

func cache(r *results) {
	for _, values := range []int{10_000, 100_000} {
		scoped(func(t rig.T) {
			s := rig.StartStack(t, rig.StackOptions{Broker: []string{rig.Roomy}})
			device, value := s.Device(), payload(120)
			for n := range values {
				device.Post(bridge.Publication{Topic: fleetTopic(n), Payload: value, Retain: true})
			}
			device.Send("flush", "")
			loading := timed(1, func() { s.Edit(`{"pattern": "fleet/#", "retained": "cache"}`) })
			peer := s.Peer()
			one := timed(200, func() {
				if len(peer.Values(fleetTopic(random.IntN(values)))) != 1 {
					t.Fatalf("a cached value is missing")
				}
			})
			got := 0
			all := timed(1, func() { got = len(peer.Values("fleet/**")) })
			r.add(fmt.Sprintf("%s retained values", round(float64(values))), "loaded in %s; a get of one takes %s ms, and of all %s in %s; %s MiB",
				loading.in("ms"), round(one.median()), round(float64(got)), all.in("ms"), round(s.Memory("VmRSS")))
		})
	}
}

// goBenchmark runs one of a package's own benchmarks, and returns its figures in a unit.
func goBenchmark(pkg, name, unit string) (s series) {
	cmd := exec.Command("go", "test", pkg, "-run", "^$", "-bench", "^Benchmark"+name+"$", "-benchtime", "500ms", "-count", fmt.Sprint(repeats))
	cmd.Dir = rig.Root()
	for line := range strings.Lines(string(must(cmd.Output()))) {
		if before, _, found := strings.Cut(line, " "+unit); found {
			s = append(s, number(before, `.*\s`))
		}
	}
	return s
}

// match times the trie. The filters are one a robot, half of them with a wildcard in the middle.
func match(r *results) {
	cost := func(filters, active int) (s series) {
		list, names := make([]string, filters), make([][]byte, active)
		for n := range list {
			if levels := strings.Split(fleetTopic(n), "/"); n%2 == 0 {
				list[n] = strings.Join(levels[:3], "/") + "/#"
			} else {
				list[n] = "fleet/+/" + strings.Join(levels[2:], "/")
			}
		}
		for i := range names {
			names[i] = []byte(fleetTopic(random.IntN(filters)))
		}
		index := topic.NewIndex(list)
		const matches = 1_000_000
		return timed(5, func() { // a million in some milliseconds is one in as many nanoseconds
			for i := range matches {
				if index.Best(names[i%active]) == topic.None {
					panic("a topic has no filter")
				}
			}
		})
	}
	for _, active := range []int{5000, 1_000_000} {
		few, many := cost(1000, active), cost(1_000_000, active)
		r.add(fmt.Sprintf("a match, with %s random topics in turn", round(float64(active))), "%s among 1,000 filters, and %s among 1,000,000: %.1fx",
			few.in("ns"), many.in("ns"), many.median()/few.median())
	}
}

func footprint(r *results) {
	scoped(func(t rig.T) {
		s := rig.NewStack(t, rig.StackOptions{}, rowsOver(100)...)
		var starts series
		for i := range 5 {
			starts = append(starts, timed(1, func() { s.Start() })...)
			if i < 4 {
				s.Stop()
			}
		}
		const idle = 10 * time.Second
		before := cpuTime(s.Process)
		time.Sleep(idle)
		r.add("100 rows", "ready in %s; when idle, %s MiB resident and %.2f%% of a core",
			starts.in("ms"), round(s.Memory("VmRSS")), 100*(cpuTime(s.Process)-before).Seconds()/idle.Seconds())
	})
	r.add("live state", "%s of a core at 1,200,000 msg/s", liveStateShare().in("%"))
}

func liveStateShare() series {
	shares := goBenchmark("./statepub/view", "LiveState", "ns/op") // each op is one second's traffic
	for i := range shares {
		shares[i] /= 1e7
	}
	return shares
}

// endurance sends topics that never repeat.
func endurance(r *results) {
	scoped(func(t rig.T) {
		c := usual(1)
		c.topics, c.everNew, c.pause = 65535, true, 3*time.Millisecond
		source, keys := c.openSource(t)
		router, endpoint := openRouter(t)
		delivered, sluice := count(t, router), c.startNode(t, 1, keys, connectTo(endpoint))
		source.start()
		var resident []string
		for range 5 {
			time.Sleep(4 * time.Minute)
			resident = append(resident, round(sluice.Memory("VmRSS")))
		}
		r.add("20 minutes of ever-new topics", "%s messages; %s MiB resident, every 4 minutes", round(float64(delivered())), strings.Join(resident, ", "))
	})
}
