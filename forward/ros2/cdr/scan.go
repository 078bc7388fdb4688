package cdr

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/go-faster/jx"
)

// passed stands in the slot of a value that a path only leads through.
var passed = []byte{}

// repeatedKey refuses two values for one key, of which either would be a guess.
type repeatedKey string

func (key repeatedKey) Error() string { return fmt.Sprintf("key %.100q appears twice", string(key)) }

// open returns a decoder from jx's pool.
func open(data []byte) *jx.Decoder {
	d := jx.GetDecoder()
	d.ResetBytes(data)
	return d
}

// scan validates a payload in one pass, and leaves the raw JSON at each of the tree's paths in its slot of found.
func (t *pathTree) scan(payload []byte, found [][]byte) error {
	d := open(payload)
	defer jx.PutDecoder(d)
	err := t.root.scan(d, found)
	if err == nil {
		if !errors.Is(d.Skip(), io.EOF) {
			return errors.New("the payload is not valid JSON: something follows the first value")
		}
		return nil
	}
	for errors.Unwrap(err) != nil { // jx wraps it once for each level of nesting
		err = errors.Unwrap(err)
	}
	switch {
	case errors.As(err, new(repeatedKey)):
		return err
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("the payload is not valid JSON: it ends too soon")
	case err.Error() == "depth: maximum":
		return fmt.Errorf("the JSON is nested deeper than the limit of %d", MaxDepth)
	}
	return fmt.Errorf("the payload is not valid JSON: %w", err)
}

// scan reads one value. The node is nil where no path leads.
func (n *pathNode) scan(d *jx.Decoder, found [][]byte) error {
	switch {
	case n == nil:
		return d.Skip()
	case found[n.slot] != nil:
		return repeatedKey(n.key)
	case !n.read:
		found[n.slot] = passed
		return n.scanParts(d, found)
	}
	raw, err := d.Raw()
	found[n.slot] = bytes.TrimSpace(raw)
	if err != nil || n.children == nil {
		return err
	}
	parts := open(raw)
	defer jx.PutDecoder(parts)
	return n.scanParts(parts, found)
}

func (n *pathNode) scanParts(d *jx.Decoder, found [][]byte) error {
	switch d.Next() {
	case jx.Object:
		return d.ObjBytes(func(d *jx.Decoder, key []byte) error { return n.member(key).scan(d, found) })
	case jx.Array:
		index := -1
		return d.Arr(func(d *jx.Decoder) error {
			index++
			return n.element(index).scan(d, found)
		})
	}
	return d.Skip()
}

// eachItem passes on the members of an object, or the elements of an array, that is known to be valid.
func eachItem(container []byte, visit func(key, raw []byte) error) error {
	d := open(container)
	defer jx.PutDecoder(d)
	next := func(key []byte) error {
		raw, _ := d.Raw()
		return visit(key, bytes.TrimSpace(raw))
	}
	var err error
	if container[0] == '{' {
		for members, _ := d.ObjIter(); err == nil && members.Next(); {
			err = next(members.Key())
		}
		return err
	}
	for elements, _ := d.ArrIter(); err == nil && elements.Next(); {
		err = next(nil)
	}
	return err
}
