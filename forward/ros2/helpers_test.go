package ros2

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"math/big"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

const testdata = "../../testdata/ros2/"

var arrived = time.Unix(1_800_000_000, 5)

func must[T any](result T, err error) T {
	if err != nil {
		panic(err)
	}
	return result
}

func fixture(name string) []byte { return must(os.ReadFile(testdata + name)) }

func unhex(digits string) []byte { return must(hex.DecodeString(strings.ReplaceAll(digits, " ", ""))) }

func newCatalog(distro string) *Catalog {
	return must(NewCatalog(Options{Distro: distro, MsgPaths: []string{testdata + "msgs"}}))
}

func compileOne(t testing.TB, catalog *Catalog, source Source, output string) *Output {
	t.Helper()
	outputs, err := catalog.Compile([]byte("["+output+"]"), source)
	if err != nil {
		t.Fatalf("Compile(%s): %v", output, err)
	}
	return outputs[0]
}

// encode gives an output a payload, on a topic that the pattern fleet/+/# matches.
func encode(output *Output, dst, data []byte, at time.Time) ([]byte, error) {
	return output.Encode(dst, Input{Topic: fleetTopic, Payload: data, Arrived: at})
}

var fleetTopic, fleet = []byte("fleet/amr-7/12"), Source{Pattern: "fleet/+/#"}

// spec writes an output from its type and the rest of its keys.
func spec(typeName, rest string) string {
	return strings.TrimSuffix(`{"type": "`+typeName+`",`+rest, ",") + "}"
}

func decode(t testing.TB, catalog *Catalog, output *Output, message []byte) []byte {
	t.Helper()
	decoded, err := catalog.Decode(output.key("/t"), message)
	if err != nil {
		t.Fatalf("Decode(%x): %v", message, err)
	}
	return decoded.Message
}

func parseJSON(raw []byte) (parsed any) {
	decoder := json.NewDecoder(bytes.NewReader(raw))
	decoder.UseNumber()
	return *must(&parsed, decoder.Decode(&parsed))
}

var exactNumbers = cmp.Comparer(func(a, b json.Number) bool {
	x, _ := new(big.Rat).SetString(string(a))
	y, _ := new(big.Rat).SetString(string(b))
	return x.Cmp(y) == 0
})

// overlay returns base with the values of top in place of its own.
func overlay(base, top any) any {
	object, isObject := base.(map[string]any)
	changes, hasChanges := top.(map[string]any)
	if !isObject || !hasChanges {
		return top
	}
	for key, change := range changes {
		object[key] = overlay(object[key], change)
	}
	return object
}

// checkMessage requires a message to be its type's defaults, but for the values in differs.
func checkMessage(t *testing.T, catalog *Catalog, output *Output, message []byte, differs string) {
	t.Helper()
	blank := compileOne(t, catalog, Source{}, spec(output.Type(), `"fields": {".": {"value": {}}}`))
	defaults := decode(t, catalog, blank, must(encode(blank, nil, []byte("{}"), arrived)))
	want := overlay(parseJSON(defaults), parseJSON([]byte(differs)))
	if diff := cmp.Diff(want, parseJSON(decode(t, catalog, output, message)), exactNumbers); diff != "" {
		t.Errorf("message (-want +got):\n%s", diff)
	}
}

func checkError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got error %v, want one with %q", err, want)
	}
}
