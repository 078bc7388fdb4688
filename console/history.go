package console

import (
	"cmp"
	"strconv"

	"github.com/sluice-bridge/sluice/policy/edit"
)

// usualChanges is the length of a page of the history that names no limit.
const usualChanges = 50

func (c *console) listHistory(call call) (any, error) {
	_, page, err := call.paged()
	if err != nil {
		return nil, err
	}
	changes, total, err := edit.History(call.Context(), call.who.store, page.offset, cmp.Or(page.limit, usualChanges))
	call.tellTotal(total)
	return changes, err
}

func (c call) changeNumber() (int64, error) {
	number, err := strconv.ParseInt(c.PathValue("number"), 10, 64)
	if err != nil || number < 1 {
		return 0, badRequest("a change is named by its number: GET /history lists them")
	}
	return number, nil
}

func (c *console) getChange(call call) (any, error) {
	number, err := call.changeNumber()
	if err != nil {
		return nil, err
	}
	return edit.Find(call.Context(), call.who.store, number)
}

func (c *console) undoChange(w writeCall) (edit.Outcome, any, error) {
	number, err := w.changeNumber()
	if err != nil {
		return edit.Outcome{}, nil, err
	}
	w.editor.LiveTopics = c.view.TopicNames
	outcome, err := w.editor.Undo(w.Context(), number)
	return outcome, outcome, err
}
