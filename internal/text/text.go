// Package text handles text that people wrote or will read.
package text

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"
	"github.com/dustin/go-humanize"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Read returns r as UTF-8, honouring a byte order mark. It refuses more than limit bytes.
func Read(r io.Reader, limit int64) ([]byte, error) {
	bounded := &io.LimitedReader{R: r, N: limit + 1}
	data, err := io.ReadAll(transform.NewReader(bounded, unicode.BOMOverride(transform.Nop)))
	if bounded.N == 0 {
		return nil, fmt.Errorf("it is larger than the limit of %s", humanize.IBytes(uint64(limit)))
	}
	return data, err
}

// ReadFile is Read on a file.
func ReadFile(path string, limit int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := Read(file, limit)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return data, nil
}

// Nearest returns the known name that is closest to word, or "" if none is close.
func Nearest(word string, known []string) string {
	nearest, least := "", max(2, len(word)/3)+1
	for _, name := range known {
		if distance := levenshtein.ComputeDistance(strings.ToLower(word), strings.ToLower(name)); distance < least {
			nearest, least = name, distance
		}
	}
	return nearest
}

// Suggest is the advice for a word that is not among the known names.
func Suggest(word string, known []string) string {
	if nearest := Nearest(word, known); nearest != "" {
		return fmt.Sprintf("did you mean %q?", nearest)
	}
	return Choices(known)
}

// Choices is the advice to pick one of the known names.
func Choices(known []string) string { return "use one of " + strings.Join(known, ", ") }

// Printable returns s as it is if a terminal would only display it, and quoted otherwise.
func Printable(s string) string {
	if utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool { return !strconv.IsGraphic(r) }) {
		return s
	}
	return strconv.QuoteToGraphic(s)
}

// OfError returns an error's text, or "" for nil.
func OfError(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
