package config

import (
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/xhit/go-str2duration/v2"
)

// Text is a string whose spaces count. Other strings are trimmed.
type Text string

// UnmarshalText implements encoding.TextUnmarshaler.
func (t *Text) UnmarshalText(data []byte) error {
	*t = Text(data)
	return nil
}

// Word is one of a few choices, in any letter case.
type Word string

// UnmarshalText implements encoding.TextUnmarshaler.
func (w *Word) UnmarshalText(data []byte) error {
	*w = Word(squeeze(data))
	return nil
}

func squeeze(data []byte) string { return strings.ToLower(strings.TrimSpace(string(data))) }

// Duration is written as "500ms", "20s", "5m" or "1d".
type Duration time.Duration

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(data []byte) error {
	parsed, err := str2duration.ParseDuration(strings.ReplaceAll(squeeze(data), " ", ""))
	if err != nil || parsed < 0 {
		return fmt.Errorf(`%q is not a duration: give a number with its unit, such as "500ms", "20s" or "5m"`, data)
	}
	*d = Duration(parsed)
	return nil
}

// Std is the duration as the standard library takes it.
func (d Duration) Std() time.Duration { return time.Duration(d) }

// Size is a number of bytes, written as 4096, "1M" or "16 MiB". K, M and G count in 1024s, as in rmqtt.
type Size int64

var decimalUnit = regexp.MustCompile(`([kmgt])b?$`)

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Size) UnmarshalText(data []byte) error {
	parsed, err := humanize.ParseBytes(decimalUnit.ReplaceAllString(squeeze(data), "${1}ib"))
	if err != nil || parsed > 1<<50 || strings.Contains(string(data), ",") {
		return fmt.Errorf(`%q is not a size: write it as 4096, "1.5M" or "16MiB"`, data)
	}
	*s = Size(parsed)
	return nil
}
