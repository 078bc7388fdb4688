package cdr

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
	_ "time/tzdata" // the container image has no zone files

	"github.com/sluice-bridge/sluice/policy/payload"
)

const (
	timeType       = "builtin_interfaces/msg/Time"
	durationType   = "builtin_interfaces/msg/Duration"
	quaternionType = "geometry_msgs/msg/Quaternion"
)

// writeNanoseconds appends a Time or a Duration. Its nanosec part is never negative.
func (e *encoding) writeNanoseconds(total int64) {
	moment := time.Unix(0, total)
	e.writeBits(4, uint64(moment.Unix()))
	e.writeBits(4, uint64(moment.Nanosecond()))
}

func (e *encoding) writeDuration(v payload.Value, how *conversion) error {
	total, ok := nanoseconds(v, how.scale)
	if !ok {
		return numberError("a duration in seconds", v, how.scale)
	}
	e.writeNanoseconds(total)
	return nil
}

func (e *encoding) writeTime(v payload.Value, how *conversion) error {
	if payload.Decimal(v.Digits()) {
		total, ok := nanoseconds(v, how.scale)
		if !ok || total < 0 {
			return fmt.Errorf("%s is not in Unix seconds from 1970 to 2038; milliseconds need `scale` 0.001", v)
		}
		e.writeNanoseconds(total)
		return nil
	}
	moment, err := parseTime(v, how.zone, e.Arrived)
	if err != nil {
		return err
	}
	if moment.Unix() < 0 || moment.Unix() > math.MaxInt32 {
		return fmt.Errorf("%s is outside the years 1970 to 2038 that a ROS time can hold", v)
	}
	e.writeNanoseconds(moment.UnixNano())
	return nil
}

// nanoseconds reads seconds that fit an int32. It takes the whole part and the fraction apart,
// because one float64 holds today's date only to a quarter of a microsecond.
func nanoseconds(v payload.Value, factor scale) (int64, bool) {
	number, ok := v.Float(64)
	seconds := factor.apply(number)
	if inRange := seconds >= math.MinInt32 && seconds < math.MaxInt32+1; !ok || !inRange {
		return 0, false
	}
	digits, rest := payload.WholePart(v.Digits())
	unit, wholeUnit := nearestWhole(factor.apply(1e9))
	if digits == "" || !wholeUnit || strings.ContainsAny(rest, "eE") {
		return int64(math.Round(seconds * 1e9)), true
	}
	whole, err := strconv.ParseInt(digits, 10, 64)
	total := whole * int64(unit)
	if len(rest) > 1 {
		fraction, _ := strconv.ParseFloat(rest, 64) // a point and digits, as v.float has shown
		total += int64(math.Round(fraction * unit))
	}
	if number < 0 {
		total = -total
	}
	return total, err == nil
}

// parseTime reads RFC 3339, with a space allowed for the T and the colon of the offset optional.
// The offset is applied here because time.Parse allocates a Location for it.
func parseTime(v payload.Value, zone *time.Location, arrived time.Time) (time.Time, error) {
	const dateLength = len(time.DateOnly)
	clock, offset, hasOffset := cutOffset(v.Digits())
	var space [64]byte
	utc := append(append(space[:0], clock[:min(len(clock), len(space))]...), 'Z')
	if len(utc) > dateLength && (utc[dateLength] == ' ' || utc[dateLength] == 't') {
		utc[dateLength] = 'T'
	}
	wall, err := time.Parse(time.RFC3339, payload.Value{Data: utc}.Word())
	switch {
	case err != nil || len(clock) >= len(space):
		return wall, fmt.Errorf("%s is neither an RFC 3339 time nor Unix seconds", v)
	case hasOffset:
		return wall.Add(-offset), nil
	case zone == nil:
		return wall, fmt.Errorf("%s has no time zone; give the field a `zone` such as \"Europe/Berlin\" or \"UTC\"", v)
	}
	moment, exists := inZone(wall, zone, arrived)
	if !exists {
		return wall, fmt.Errorf("%s does not exist in %s, where the clocks skipped it", v, zone)
	}
	return moment, nil
}

func cutOffset(s string) (clock string, offset time.Duration, found bool) {
	if strings.HasSuffix(s, "Z") || strings.HasSuffix(s, "z") {
		return s[:len(s)-1], 0, true
	}
	i := strings.LastIndexAny(s, "+-")
	if i < len(time.DateTime) || len(s)-i < len("+hhmm") {
		return s, 0, false
	}
	hours, hoursErr := strconv.ParseUint(s[i+1:i+3], 10, 8)
	tail := strings.TrimPrefix(s[i+3:], ":")
	minutes, minutesErr := strconv.ParseUint(tail, 10, 8)
	if hoursErr != nil || minutesErr != nil || len(tail) != 2 || hours > 23 || minutes > 59 {
		return s, 0, false
	}
	offset = time.Duration(hours)*time.Hour + time.Duration(minutes)*time.Minute
	if s[i] == '-' {
		offset = -offset
	}
	return s[:i], offset, true
}

// inZone finds the moment at which the zone's clocks showed wall. In the hour that autumn
// repeats there are two, and the one nearer to the arrival is meant.
func inZone(wall time.Time, zone *time.Location, arrived time.Time) (best time.Time, exists bool) {
	for _, around := range [...]time.Duration{-24 * time.Hour, 24 * time.Hour} {
		_, offset := wall.Add(around).In(zone).Zone()
		moment := wall.Add(-time.Duration(offset) * time.Second)
		if _, actual := moment.In(zone).Zone(); actual != offset {
			continue
		}
		if !exists || moment.Sub(arrived).Abs() < best.Sub(arrived).Abs() {
			best, exists = moment, true
		}
	}
	return best, exists
}
