package state

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"

	"github.com/klauspost/compress/gzip"
)

// longList is the most elements that a List stores as a plain array.
const longList = 10_000

// List is a slice in a stored value that grows with the rows. A long one is stored as the gzip of
// its elements' JSON, since a write holds several copies of a value, and its pages stay resident.
type List[T any] []T

// MarshalJSON gives an array, or for a long list a string in base64.
func (l List[T]) MarshalJSON() ([]byte, error) {
	if len(l) <= longList {
		return json.Marshal([]T(l))
	}
	var packed bytes.Buffer
	packer, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed) // the level is valid
	encoder := json.NewEncoder(packer)
	for i := range l {
		if err := encoder.Encode(&l[i]); err != nil {
			return nil, err
		}
	}
	if err := packer.Close(); err != nil {
		return nil, err
	}
	return json.Marshal(packed.Bytes())
}

// UnmarshalJSON reads either form, at any length.
func (l *List[T]) UnmarshalJSON(data []byte) error {
	if data[0] != '"' {
		return json.Unmarshal(data, (*[]T)(l))
	}
	var packed []byte
	if err := json.Unmarshal(data, &packed); err != nil {
		return err
	}
	unpacker, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return err
	}
	*l = nil
	for decoder := json.NewDecoder(unpacker); ; {
		var element T
		switch err := decoder.Decode(&element); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		}
		*l = append(*l, element)
	}
}
