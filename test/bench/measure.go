package main

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"github.com/sluice-bridge/sluice/test/rig"
)

const (
	warmUp     = 400 * time.Millisecond
	sampleTime = 700 * time.Millisecond
	repeats    = 3
)

// series is the repeats of one figure.
type series []float64

func (s series) quantile(q float64) float64 {
	if len(s) == 0 {
		return math.NaN()
	}
	return slices.Sorted(slices.Values(s))[int(q*float64(len(s)-1)+0.5)]
}

func (s series) median() float64 { return s.quantile(0.5) }

// in words the median in a unit, with half the range as a share of it.
func (s series) in(unit string) string {
	if len(s) == 1 || s.median() == 0 {
		return round(s.median()) + " " + unit
	}
	return fmt.Sprintf("%s %s ±%.0f%%", round(s.median()), unit, 50*(slices.Max(s)-slices.Min(s))/s.median())
}

// round keeps three digits.
func round(value float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(value, 'g', 3, 64), 64)
	return humanize.Commaf(rounded)
}

// throughput is how fast messages were delivered, and what each cost the processes measured.
type throughput struct {
	rate, cpu series // messages a second, and microseconds a message
	peak      float64
}

func (t throughput) String() string { return t.rate.in("msg/s") + ", " + t.cpu.in("µs CPU") }

func (t *throughput) add(more throughput) {
	t.rate, t.cpu, t.peak = append(t.rate, more.rate...), append(t.cpu, more.cpu...), max(t.peak, more.peak)
}

// watch samples a counter of deliveries while it runs.
func watch(t rig.T, delivered func() uint64, processes ...*rig.Process) (result throughput) {
	rig.Until(t, "messages are delivered", func() bool { return delivered() > 0 })
	time.Sleep(warmUp)
	for range repeats {
		began, count, used := time.Now(), delivered(), cpuTime(processes...)
		time.Sleep(sampleTime)
		count, used = delivered()-count, cpuTime(processes...)-used
		result.rate = append(result.rate, float64(count)/time.Since(began).Seconds())
		result.cpu = append(result.cpu, used.Seconds()*1e6/float64(count))
	}
	result.peak = processes[0].Memory("VmHWM")
	return result
}

func cpuTime(processes ...*rig.Process) (total time.Duration) {
	for _, p := range processes {
		var used unix.Timespec
		_ = unix.ClockGettime(int32(^p.PID()<<3|2), &used) // the clock of that process's CPU time
		total += time.Duration(used.Nano())
	}
	return total
}

// number finds the number that follows a pattern at the start of a line.
func number(text, pattern string) float64 {
	found := regexp.MustCompile(`(?m)^` + pattern + `([\d.e+]+)`).FindStringSubmatch(text)
	if found == nil {
		return math.NaN()
	}
	value, _ := strconv.ParseFloat(found[1], 64)
	return value
}

// timed repeats an action, in milliseconds.
func timed(count int, action func()) (s series) {
	for range count {
		began := time.Now()
		action()
		s = append(s, time.Since(began).Seconds()*1000)
	}
	return s
}

// latencies collects the ages of stamped payloads, in microseconds.
type latencies struct {
	mutex sync.Mutex
	ages  series
}

func (l *latencies) add(payload []byte) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.ages = append(l.ages, age(payload).Seconds()*1e6)
}

// take returns the ages since the last call.
func (l *latencies) take() series {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	ages := l.ages
	l.ages = make(series, 0, 2*len(ages))
	return ages
}

// sample returns the p50 and p99 of each of some periods.
func (l *latencies) sample(period time.Duration) (p50, p99 series) {
	for i := range repeats + 1 {
		time.Sleep(period)
		ages := l.take()
		if i > 0 { // the first is the warm-up
			p50, p99 = append(p50, ages.median()), append(p99, ages.quantile(0.99))
		}
	}
	return p50, p99
}
