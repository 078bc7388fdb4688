package file

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"reflect"

	"github.com/google/uuid"
	"github.com/zeebo/xxh3"

	"github.com/sluice-bridge/sluice/internal/text"
	"github.com/sluice-bridge/sluice/policy"
)

// MaxBytes is the largest policy file.
const MaxBytes = 64 << 20

// A document keeps each row's text beside it, so that a save leaves the other
// rows as their author wrote them, unreadable ones included.
type document struct {
	rows    []*policy.Row
	sources []json.RawMessage
	// givenIDs holds the id in each row's text, or "".
	givenIDs []string
	digests  []uint64 // of each row's text
	digest   uint64   // of the whole text
}

// withoutTexts returns what is worth keeping between two readings of the file.
func (d document) withoutTexts() *document {
	d.sources = nil
	return &d
}

// Parse reads a JSON array of rows. Errors start with name and the line.
func Parse(name string, r io.Reader) ([]*policy.Row, error) {
	data, err := text.Read(r, MaxBytes)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	doc, err := parse(name, data, document{})
	return doc.rows, err
}

// parse shares with an earlier document the rows that have not changed, so that an edit does not double the memory.
func parse(name string, data []byte, earlier document) (document, error) {
	sources, err := split(name, data)
	if err != nil {
		return document{}, err
	}
	positions := make(map[int64]int, len(earlier.rows))
	for i, row := range earlier.rows {
		positions[row.Rev] = i
	}
	doc := document{rows: make([]*policy.Row, len(sources)), sources: sources, givenIDs: make([]string, len(sources)), digest: xxh3.Hash(data)}
	for i, source := range sources {
		digest := xxh3.Hash(source)
		at, known := positions[revisionOf(digest)]
		if known && earlier.digests != nil && earlier.digests[at] == digest {
			doc.rows[i], doc.givenIDs[i] = earlier.rows[at], earlier.givenIDs[at]
			continue
		}
		row := decodeRow(source)
		doc.rows[i], doc.givenIDs[i] = row, row.ID
		if known && sameSettings(*row, earlier.rows[at]) {
			doc.rows[i] = earlier.rows[at]
		}
	}
	return doc, nil
}

func split(name string, data []byte) ([]json.RawMessage, error) {
	sources, err := policy.SplitRows(data)
	var syntax *json.SyntaxError
	switch {
	case len(bytes.TrimSpace(data)) == 0:
		return nil, fmt.Errorf("%s is empty: write [] to mean no policies", name)
	case errors.Is(err, policy.ErrTooManyRows):
		return nil, fmt.Errorf("%s %w", name, err)
	case errors.As(json.Unmarshal(data, new(struct{})), &syntax):
		line := 1 + bytes.Count(data[:max(syntax.Offset-1, 0)], []byte("\n"))
		return nil, fmt.Errorf("%s:%d: not valid JSON (%w): look for a missing bracket, a comment or a comma too many", name, line, syntax)
	case err != nil:
		return nil, fmt.Errorf(`%s must hold a JSON array of rows, such as [{"pattern": "robots/#"}]`, name)
	}
	return sources, nil
}

// decodeRow leaves any fault in the row.
func decodeRow(source []byte) *policy.Row {
	return policy.Decode(policy.KindPolicy, source).(*policy.Row)
}

// sameSettings compares two rows, but for what stamp sets.
func sameSettings(row policy.Row, other *policy.Row) bool {
	row.ID, row.OrgID, row.Rev, row.Status, row.StatusDetail = other.ID, other.OrgID, other.Rev, other.Status, other.StatusDetail
	return reflect.DeepEqual(&row, other)
}

// revisionOf depends on a row's text alone, so that nodes with their own copies of a
// file report on the same revision. It fits a JavaScript number.
func revisionOf(digest uint64) int64 { return int64(digest>>16) + 1 }

// DerivedID is the id of a row whose text gives none. It is the same on every node.
func DerivedID(name string) string { return uuid.NewSHA1(uuid.NameSpaceURL, []byte(name)).String() }

// stamp sets what the server sets, whatever the text said.
func (d *document) stamp(org string) {
	d.digests = make([]uint64, len(d.sources))
	for i, source := range d.sources {
		d.digests[i] = xxh3.Hash(source)
	}
	claims := make(map[string]int, len(d.rows))
	for _, given := range []bool{true, false} { // ids in the text have the first claim
		for i, row := range d.rows {
			if (d.givenIDs[i] != "") != given {
				continue
			}
			id := d.givenIDs[i]
			if !given {
				id = DerivedID(row.Name())
			}
			// Twins are told apart by their order, which the deletion of another row does not change.
			for claims[id]++; claims[id] > 1; claims[id]++ {
				id = DerivedID(fmt.Sprint(id, claims[id]))
			}
			stored := policy.Stored{ID: id, OrgID: org, Rev: revisionOf(d.digests[i]), Status: policy.Pending, Unreadable: row.Unreadable, AsWritten: row.AsWritten}
			if row.Stored != stored { // an earlier snapshot may have the row too
				d.rows[i] = new(*row)
				d.rows[i].Stored = stored
			}
		}
	}
}

// source is a row's text: its pattern, then what differs from the defaults.
// One that cannot be read stays as it was written.
func source(row policy.Row) json.RawMessage {
	if row.AsWritten != "" {
		return bytes.TrimSpace([]byte(row.AsWritten))
	}
	fields := func(row policy.Row) (all map[string]json.RawMessage) {
		data, _ := json.Marshal(row)
		_ = json.Unmarshal(data, &all)
		return all
	}
	row.Stored = policy.Stored{ID: row.ID}
	if row.ID == DerivedID(row.Name()) {
		row.ID = ""
	}
	given, defaults := fields(row), fields(policy.NewRow(row.Pattern))
	maps.DeleteFunc(given, func(name string, value json.RawMessage) bool { return bytes.Equal(value, defaults[name]) })
	out := append([]byte(`{"pattern":`), defaults["pattern"]...)
	if len(given) == 0 {
		return append(out, '}')
	}
	rest, _ := json.Marshal(given)
	return append(append(out, ','), rest[1:]...)
}

func (d document) encode() []byte {
	const around = len(",\n  ")
	size := around
	for _, source := range d.sources {
		size += len(source) + around
	}
	out := append(make([]byte, 0, size), '[')
	for i, source := range d.sources {
		if i > 0 {
			out = append(out, ',')
		}
		out = append(append(out, "\n  "...), source...)
	}
	return append(out, "\n]\n"...)
}
