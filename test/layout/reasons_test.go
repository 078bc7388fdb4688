package layout

import (
	"strings"
	"testing"

	"github.com/sluice-bridge/sluice/internal/message"
)

func TestEveryDropReasonIsListed(t *testing.T) {
	page := read(t, "docs/operations.md")
	for fate := message.NoPolicy; fate < message.Fates; fate++ {
		if !strings.Contains(page, "\n| `"+fate.String()+"` | ") {
			t.Errorf("docs/operations.md has no line for %s", fate)
		}
	}
}
