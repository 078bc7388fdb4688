package policy

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
	"unique"

	"github.com/go-faster/jx"

	"github.com/sluice-bridge/sluice/internal/text"
)

// A field reads one key of a stored object. Letter case, stray spaces and quotes
// around a number or a boolean do not change what is read. Null keeps the default.
type field struct {
	name string
	read reader
}

type reader func(json.RawMessage) error

func fieldName(key string) string { return strings.ToLower(strings.TrimSpace(key)) }

func (s *Stored) serverFields() []field {
	return []field{
		{"id", trimmed(&s.ID)}, {"org_id", trimmed(&s.OrgID)}, {"rev", number(&s.Rev)},
		{"status", word((*string)(&s.Status))}, {"status_detail", trimmed(&s.StatusDetail)},
		{"unreadable", trimmed(&s.Unreadable)}, {"as_written", verbatim(&s.AsWritten)},
	}
}

// decode reads an object into its own fields and into s. After a fault, s holds the first, and the text.
func (s *Stored) decode(data []byte, own []field) {
	s.read(data, own)
	if s.Unreadable == "" {
		s.AsWritten = ""
	} else if s.AsWritten == "" {
		s.AsWritten = string(data)
	}
}

func (s *Stored) read(data []byte, own []field) {
	fields := append(own, s.serverFields()...)
	fault := func(format string, args ...any) {
		if s.Unreadable == "" {
			s.Unreadable = fmt.Sprintf(format, args...)
		}
	}
	decoder := jx.DecodeBytes(data)
	members, err := decoder.ObjIter()
	if err != nil {
		fault(`it must be an object, such as {"%s": "robots/#"}`, fields[0].name)
		return
	}
	seen := make([]bool, len(fields))
	for members.Next() {
		key := string(members.Key())
		raw, err := decoder.Raw()
		if err != nil {
			fault("%v", err)
			return
		}
		value, name := json.RawMessage(raw), fieldName(key)
		i := slices.IndexFunc(fields, func(f field) bool { return f.name == name })
		switch {
		case i < 0:
			fault("unknown field %q: %s", key, text.Suggest(name, names(own)))
		case seen[i]:
			fault("%s is given twice: keep one", name)
		case len(value) > MaxFieldBytes:
			fault("%s is larger than the limit of %d MiB: split it over several rows", name, MaxFieldBytes>>20)
		case string(value) != "null":
			seen[i] = true
			if err := fields[i].read(value); err != nil {
				fault("%s must be %v, not %.60s", name, err, text.Printable(string(value)))
			}
		}
	}
}

func names(fields []field) []string {
	all := make([]string, len(fields))
	for i, f := range fields {
		all[i] = f.name
	}
	return all
}

// scalar returns a string's content, or a number or boolean as it is written.
func scalar(value json.RawMessage) (string, error) {
	switch {
	case value[0] == '{' || value[0] == '[':
		return "", errors.New("text")
	case value[0] != '"':
	case bytes.IndexByte(value, '\\') < 0 && utf8.Valid(value): // most strings, which need no decoder
		value = value[1 : len(value)-1]
	default:
		var s string
		if json.Unmarshal(value, &s) != nil {
			return "", errors.New("text")
		}
		return strings.TrimSpace(s), nil
	}
	return string(bytes.TrimSpace(value)), nil
}

func trimmed(into *string) reader {
	return func(value json.RawMessage) (err error) {
		*into, err = scalar(value)
		return err
	}
}

func verbatim(into *string) reader {
	return func(value json.RawMessage) error {
		if json.Unmarshal(value, into) != nil {
			return errors.New("text")
		}
		return nil
	}
}

func word(into *string) reader {
	return func(value json.RawMessage) error {
		s, err := scalar(value)
		if whole, notNumber := strconv.ParseFloat(s, 64); notNumber == nil {
			s = strconv.FormatFloat(whole, 'f', -1, 64)
		}
		*into = unique.Make(strings.ToLower(s)).Value() // rows repeat a few words, so they share them
		return err
	}
}

// wordOr reads a word whose default is kept as "", so that a row which names it equals one that does not.
func wordOr(into *string, standard string) reader {
	return func(value json.RawMessage) error {
		err := word(into)(value)
		if *into == standard {
			*into = ""
		}
		return err
	}
}

func object(into *json.RawMessage) reader {
	return func(value json.RawMessage) (err error) {
		if value[0] != '{' {
			return errors.New("an object, such as {}")
		}
		*into, err = json.Marshal(value)
		return err
	}
}

func boolean(into *bool) reader {
	return func(value json.RawMessage) error {
		s, _ := scalar(value)
		parsed, err := strconv.ParseBool(strings.ToLower(s))
		if err != nil {
			return errors.New("true or false")
		}
		*into = parsed
		return nil
	}
}

func number[N int64 | float64](into *N) reader {
	return func(value json.RawMessage) error {
		s, _ := scalar(value)
		parsed, err := strconv.ParseFloat(s, 64)
		switch {
		case err != nil || !(parsed >= -1<<53 && parsed <= 1<<53):
			return errors.New("a number")
		case float64(N(parsed)) != parsed:
			return errors.New("a whole number")
		}
		*into = N(parsed)
		return nil
	}
}

func positive[N int64 | float64](into *N) reader {
	return func(value json.RawMessage) error {
		err := number(into)(value)
		if err == nil && *into <= 0 {
			return errors.New("above zero, or left out")
		}
		return err
	}
}

func list(into *List) reader {
	return func(value json.RawMessage) error {
		if json.Unmarshal(value, into) != nil {
			*into = List{}
			return errors.New(`a list of user names, such as ["alice"]`)
		}
		*into = into.Trimmed()
		return nil
	}
}

func outputs(into *json.RawMessage) reader {
	return func(value json.RawMessage) error {
		var each []json.RawMessage
		if json.Unmarshal(value, &each) != nil {
			return errors.New("a list of outputs")
		}
		if len(each) == 0 {
			return nil
		}
		var err error
		*into, err = json.Marshal(each)
		return err
	}
}

func conditions(into *json.RawMessage) reader {
	return func(value json.RawMessage) error {
		var byPath map[string]json.RawMessage
		if json.Unmarshal(value, &byPath) != nil {
			return errors.New(`an object of paths and values, such as {"mode": "auto"}`)
		}
		if len(byPath) == 0 {
			return nil
		}
		var err error
		*into, err = json.Marshal(value)
		return err
	}
}

// ErrTooManyRows is worded to follow the name of what holds them.
var ErrTooManyRows = fmt.Errorf("has more than %d rows, which is all that a store holds: use wildcards to merge some", MaxRows)

// SplitRows returns the elements of a JSON array as parts of its text. It decodes none, and gives up at the first past MaxRows.
func SplitRows(data []byte) (texts []json.RawMessage, err error) {
	err = jx.DecodeBytes(data).Arr(func(decoder *jx.Decoder) error {
		if len(texts) == MaxRows {
			return ErrTooManyRows
		}
		text, err := decoder.Raw()
		texts = append(texts, bytes.TrimSpace(text))
		return err
	})
	if errors.Is(err, ErrTooManyRows) {
		return nil, ErrTooManyRows
	}
	return texts, err
}
