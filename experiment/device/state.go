package device

import (
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/sluice-bridge/sluice/policy/payload"
)

// A variable is one value of a device's state. With a rate it is a number, which takes its time to reach what it is set to.
type variable struct {
	text     string
	rate     float64 // a second
	from, to float64
	since    time.Time
}

func (v *variable) number(now time.Time) float64 {
	reach := v.rate * now.Sub(v.since).Seconds()
	return v.from + max(-reach, min(reach, v.to-v.from))
}

func (v *variable) at(now time.Time) string {
	if v.rate == 0 {
		return v.text
	}
	return strconv.FormatFloat(math.Round(v.number(now)*1e3)/1e3, 'f', -1, 64)
}

func (v *variable) set(value string, now time.Time) error {
	if v.rate == 0 {
		v.text = value
		return nil
	}
	target, isNumber := payload.Value{Kind: payload.Text, Data: []byte(value)}.Float(64)
	if !isNumber || !(math.Abs(target) < payload.ExactFloats) {
		return fmt.Errorf("%.40q is not a number, as a value with a rate has to be", value)
	}
	v.from, v.to, v.since = v.number(now), target, now
	return nil
}
