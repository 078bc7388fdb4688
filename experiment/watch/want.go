package watch

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-bridge/sluice/policy/payload"
)

// Want is what a message has to be. The zero value takes any.
type Want struct {
	Payload *string
	Match   *regexp.Regexp
	// JSON is a part of the payload: an object may have more keys. Its numbers may be off by Tolerance.
	JSON        json.RawMessage
	Tolerance   float64
	Type        string // the full name of a ROS 2 message's
	ContentType string
	Properties  [][2]string
	Retain      *bool
	QoS         *int
}

// Miss says how a message falls short, or is "" if it is as wanted.
func (w Want) Miss(s Observation) string {
	content := s.Content()
	lacking := slices.IndexFunc(w.Properties, func(pair [2]string) bool { return !slices.Contains(s.Properties, pair) })
	switch {
	case w.Type != "" && s.Type != w.Type:
		return "it is no " + w.Type
	case w.Payload != nil && content != *w.Payload:
		return difference(*w.Payload, content)
	case w.Match != nil && !w.Match.MatchString(content):
		return "the payload does not match"
	case w.ContentType != "" && s.ContentType != w.ContentType:
		return fmt.Sprintf("its content type is %q", s.ContentType)
	case lacking >= 0:
		return fmt.Sprintf("it lacks %q among its properties %.100q", w.Properties[lacking], s.Properties)
	case w.Retain != nil && s.Retain != *w.Retain:
		return fmt.Sprint("retain is ", s.Retain)
	case w.QoS != nil && s.QoS != nil && int(*s.QoS) != *w.QoS:
		return fmt.Sprint("its QoS is ", *s.QoS)
	case w.JSON == nil:
		return ""
	}
	data := payload.Trim([]byte(content))
	if !json.Valid(data) {
		return "the payload is not JSON"
	}
	return w.compare("", parse(w.JSON), parse(data))
}

// difference shows in ASCII where two payloads part, since a line break or an accent may not show otherwise.
func difference(want, got string) string {
	same := 0
	for same < min(len(want), len(got)) && want[same] == got[same] {
		same++
	}
	return fmt.Sprintf("the payload differs from byte %d on: %+.20q, not %+.20q", same+1, got[same:], want[same:])
}

// parse keeps the digits of numbers.
func parse(valid []byte) (value any) {
	decoder := json.NewDecoder(bytes.NewReader(valid))
	decoder.UseNumber()
	_ = decoder.Decode(&value)
	return value
}

// compare names the first place at which a value lacks the wanted part.
func (w Want) compare(path string, want, got any) string {
	switch want := want.(type) {
	case map[string]any:
		members, isObject := got.(map[string]any)
		if !isObject {
			break
		}
		for _, name := range slices.Sorted(maps.Keys(want)) {
			member, found := members[name]
			if !found {
				return (path + "." + name)[1:] + " is missing"
			}
			if miss := w.compare(path+"."+name, want[name], member); miss != "" {
				return miss
			}
		}
		return ""
	case []any:
		items, isArray := got.([]any)
		if !isArray || len(items) != len(want) {
			break
		}
		for i := range want {
			if miss := w.compare(path+"."+strconv.Itoa(i), want[i], items[i]); miss != "" {
				return miss
			}
		}
		return ""
	case json.Number:
		if number, isNumber := got.(json.Number); isNumber && w.near(want, number) {
			return ""
		}
	default:
		if want == got {
			return ""
		}
	}
	if path == "" {
		path = "the payload"
	}
	gotText, _ := json.Marshal(got)
	wantText, _ := json.Marshal(want)
	return fmt.Sprintf("%s is %.80s, not %.80s", strings.TrimPrefix(path, "."), gotText, wantText)
}

func (w Want) near(want, got json.Number) bool {
	exact, isWhole := new(big.Int).SetString(string(want), 10)
	if other, alsoWhole := new(big.Int).SetString(string(got), 10); isWhole && alsoWhole && w.Tolerance == 0 {
		return exact.Cmp(other) == 0 // a float64 cannot tell large ones apart
	}
	a, _ := want.Float64()
	b, _ := got.Float64()
	return math.Abs(a-b) <= w.Tolerance
}

// String lists the conditions, each after a comma.
func (w Want) String() string {
	var words strings.Builder
	if w.Type != "" {
		fmt.Fprintf(&words, ", a %s", w.Type)
	}
	if w.Payload != nil {
		fmt.Fprintf(&words, ", with the payload %.200q", *w.Payload)
	}
	if w.Match != nil {
		fmt.Fprintf(&words, ", that matches %.200s", w.Match)
	}
	if w.JSON != nil {
		fmt.Fprintf(&words, ", with %.400s", w.JSON)
	}
	if w.ContentType != "" {
		fmt.Fprintf(&words, ", of the content type %s", w.ContentType)
	}
	if w.Properties != nil {
		fmt.Fprintf(&words, ", with the properties %.100q", w.Properties)
	}
	if w.Retain != nil {
		fmt.Fprintf(&words, ", with retain %v", *w.Retain)
	}
	if w.QoS != nil {
		fmt.Fprintf(&words, ", at QoS %d", *w.QoS)
	}
	return words.String()
}
