package text_test

import (
	"strings"
	"testing"

	"github.com/sluice-bridge/sluice/internal/text"
)

func TestReadHonoursAByteOrderMark(t *testing.T) {
	for _, saved := range []string{"aé", "\xEF\xBB\xBFaé", "\xFF\xFEa\x00\xE9\x00", "\xFE\xFF\x00a\x00\xE9"} {
		if got, err := text.Read(strings.NewReader(saved), 6); string(got) != "aé" || err != nil {
			t.Errorf("%q: got %q, %v", saved, got, err)
		}
	}
	if _, err := text.Read(strings.NewReader("1234567"), 6); err == nil || !strings.Contains(err.Error(), "limit of 6 B") {
		t.Errorf("past the limit: got %v", err)
	}
}

func TestSuggest(t *testing.T) {
	for word, want := range map[string]string{"sever": `did you mean "server"?`, "NAME": `did you mean "name"?`, "colour": "use one of name, server"} {
		if got := text.Suggest(word, []string{"name", "server"}); got != want {
			t.Errorf("%s: got %s", word, got)
		}
	}
}

func TestPrintable(t *testing.T) {
	for s, want := range map[string]string{
		`größe "温度"`: `größe "温度"`, "a\x1b[2J": `"a\x1b[2J"`, "a\r\nb": `"a\r\nb"`, "\u009b": `"\u009b"`, "\u202eab": `"\u202eab"`, "\xff": `"\xff"`,
	} {
		if got := text.Printable(s); got != want {
			t.Errorf("%q: got %s, want %s", s, got, want)
		}
	}
}
