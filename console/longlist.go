package console

import (
	"bytes"
	"encoding/json"
	"io"
	"iter"
	"slices"
)

// partLength is how many elements of a list are encoded at once.
const partLength = 1000

// A longList is an answer that is made as it is sent, so that a reader who stalls holds only a part of it.
type longList struct {
	parts iter.Seq[any] // slices, of which none is empty
	// around, if set, is the object that has the list under key. There it must be empty, and not nil.
	around any
	key    string
}

// inParts shows some elements a part at a time.
func inParts[T any](all []T, show func([]T) any) iter.Seq[any] {
	return func(yield func(any) bool) {
		for part := range slices.Chunk(all, partLength) {
			if !yield(show(part)) {
				return
			}
		}
	}
}

func (l longList) write(w io.Writer) error {
	frame, opening := []byte("[]"), []byte("[")
	if l.around != nil {
		var err error
		frame, err = json.Marshal(l.around)
		if err != nil {
			return err
		}
		opening = []byte(`"` + l.key + `":[`)
	}
	inside := bytes.Index(frame, opening) + len(opening)
	if _, err := w.Write(frame[:inside]); err != nil {
		return err
	}
	start := 1 // the first part leaves out its bracket, and the others have a comma there
	for part := range l.parts {
		data, err := json.Marshal(part)
		if err != nil {
			return err
		}
		data[0] = ','
		if _, err := w.Write(data[start : len(data)-1]); err != nil {
			return err
		}
		start = 0
	}
	_, err := w.Write(append(frame[inside:], '\n'))
	return err
}
