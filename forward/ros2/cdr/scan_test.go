package cdr

import (
	"bytes"
	"encoding/json"
	"errors"
	"testing"
)

const everyToken = ` {"a\u00E9\n\/": [-0.5e+10, 1E-2, 20, true, false, null, "", {}, [ ]], "b" : {"c":0}}` + "\t\r\n"

func checkScan(t *testing.T, data []byte) {
	t.Helper()
	s := scanner{data: data, found: make([][]byte, 1), spare: new([]byte)}
	err := s.scan(&pathNode{})
	if errors.Is(err, errTooDeep) {
		return
	}
	if valid := json.Valid(data); valid != (err == nil) {
		t.Fatalf("%q: got %v, but json.Valid is %t", data, err, valid)
	}
	var want []json.RawMessage
	if json.Unmarshal(data, &want) != nil || want == nil {
		return
	}
	elements := newItems(s.found[0], s.spare)
	for _, element := range append(want, nil) {
		if _, got := elements.next(); !bytes.Equal(got, element) {
			t.Fatalf("%q: got element %q, want %q", data, got, element)
		}
	}
}

func TestScanAgreesWithEncodingJSONOnEveryOneByteChange(t *testing.T) {
	for _, document := range []string{everyToken, "[" + everyToken + ", 1 ]"} {
		for i := range len(document) {
			checkScan(t, []byte(document[:i]))
			checkScan(t, []byte(document[:i]+document[i+1:]))
			for c := range 256 {
				before := append([]byte(document[:i]), byte(c))
				checkScan(t, append(before, document[i:]...))
				checkScan(t, append(before, document[i+1:]...))
			}
		}
	}
}

func FuzzScan(f *testing.F) {
	f.Add([]byte("[" + everyToken + ", 1 ]"))
	f.Fuzz(checkScan)
}
