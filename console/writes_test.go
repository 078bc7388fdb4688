package console

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/edit"
)

func TestAStaleRevisionGets409WhereverItIsGiven(t *testing.T) {
	s := newSite(t)
	row := decoded[policy.Row](s, "POST /policies", `{"pattern": "a"}`)
	path := "/policies/" + row.ID
	now := decoded[policy.Row](s, fmt.Sprintf("PATCH %s?rev=%d", path, row.Rev), `{"max_hz": 5}`)
	stale := fmt.Sprintf(`{"pattern": "a", "rev": %d}`, row.Rev)
	for line, body := range map[string]string{
		"PUT " + path: stale, "PATCH " + path: stale, "POST /policies": "[" + stale + "]",
		fmt.Sprintf("PUT %s?rev=%d&force=true", path, row.Rev): `{"pattern": "a"}`, fmt.Sprintf("DELETE %s?rev=%d", path, row.Rev): "",
	} {
		s.answers(token, line, body, http.StatusConflict, "changed the policy a meanwhile")
	}
	s.answers(token, "DELETE "+path+"?rev=", "", http.StatusBadRequest, "rev must be")
	s.answers(token, "DELETE "+path+"?dryrun=true", "", http.StatusBadRequest, `did you mean \"dry_run\"`)
	s.answers(token, "DELETE "+path+"?dry_run=yes", "", http.StatusBadRequest, "true or false")
	s.answers(token, "DELETE "+path+"?dry_run=true", "", http.StatusOK, `"change":"deleted"`)
	s.answers(token, fmt.Sprintf("DELETE %s?rev=%d", path, now.Rev), "", http.StatusNoContent, "")
}

func TestHistoryAndUndo(t *testing.T) {
	s := newSite(t)
	s.answers(token, "GET /history", "", http.StatusOK, "[]")
	row := decoded[policy.Row](s, "POST /policies", `{"pattern": "a"}`)
	check(t, "the report's change", decoded[edit.Outcome](s, "PUT /policies/"+row.ID+"?report=true", `{"pattern": "a", "qos": 0}`).Change, 2)
	s.answers(token, "GET /history?limit=1", "", http.StatusOK, `"fields":[{"field":"qos","before":"0/1","after":"0"}],"before":{"pattern":"a"}`)
	check(t, "the total", s.as(token, "GET /history?limit=1", "").Header().Get("X-Total-Count"), "2")
	check(t, "the author", decoded[edit.Change](s, "GET /history/1", "").Author, "token")
	s.answers(token, "GET /history/3", "", http.StatusNotFound, "no such change")
	s.answers(token, "GET /history?limit=1001", "", http.StatusBadRequest, "from 1 to 1000")

	s.answers(token, "POST /history/1/undo", "", http.StatusConflict, `"forcible":true`)
	s.answers(token, "POST /history/2/undo", "", http.StatusOK, `{"change":3,"undoes":2`)
	s.answers(token, "GET /policies", "", http.StatusOK, `"qos":"0/1"`)
}
