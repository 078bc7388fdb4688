package console

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/sluice-bridge/sluice/internal/config"
	"github.com/sluice-bridge/sluice/internal/text"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/policy/edit"
	"github.com/sluice-bridge/sluice/policy/supabase"
	"github.com/sluice-bridge/sluice/statepub/command"
	"github.com/sluice-bridge/sluice/statepub/trace"
)

// A failure is an error with its HTTP status.
type failure struct {
	status int
	error
}

func failf(status int, format string, args ...any) error {
	return failure{status, fmt.Errorf(format, args...)}
}

func badRequest(format string, args ...any) error {
	return failf(http.StatusBadRequest, format, args...)
}

// created marks a result that is answered with 201.
type created struct{ result any }

func statusOf(err error) int {
	var failed failure
	var refusal *policy.Refusal
	switch {
	case errors.As(err, &failed):
		return failed.status
	case errors.As(err, &refusal) && refusal.Conflict:
		return http.StatusConflict
	case errors.As(err, &refusal):
		return http.StatusBadRequest
	case errors.Is(err, policy.ErrNotFound), errors.Is(err, edit.ErrNoChange):
		return http.StatusNotFound
	case errors.Is(err, supabase.ErrBadLogin):
		return http.StatusUnauthorized
	case errors.Is(err, policy.ErrForbidden), errors.Is(err, supabase.ErrNotMember):
		return http.StatusForbidden
	case errors.Is(err, trace.ErrTooMany):
		return http.StatusConflict
	case errors.As(err, new(command.Failure)):
		return http.StatusBadGateway
	case errors.Is(err, command.ErrNoAnswer), errors.Is(err, policy.ErrUncertain):
		return http.StatusGatewayTimeout
	}
	return http.StatusServiceUnavailable // what is left comes from the store, Redis or a broker
}

type errorAnswer struct {
	Error    string `json:"error"`
	Field    string `json:"field,omitempty"`
	Forcible bool   `json:"forcible,omitempty"`
}

func errorAnswerOf(err error) errorAnswer {
	refusal := &policy.Refusal{}
	errors.As(err, &refusal)
	return errorAnswer{err.Error(), refusal.Field, refusal.Forcible}
}

func answer(w http.ResponseWriter, result any, err error) {
	status := http.StatusOK
	if made, is := result.(created); is {
		status, result = http.StatusCreated, made.result
	}
	w.Header().Set("Cache-Control", "no-store")
	switch {
	case err != nil:
		status, result = statusOf(err), errorAnswerOf(err)
	case result == nil:
		w.WriteHeader(http.StatusNoContent)
		return
	}
	switch status {
	case http.StatusUnauthorized:
		w.Header().Set("WWW-Authenticate", "Bearer")
	case http.StatusTooManyRequests:
		w.Header().Set("Retry-After", strconv.Itoa(int(guessEvery.Seconds())))
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	// Either fails only if the caller has left.
	if list, isLong := result.(longList); isLong {
		_ = list.write(w)
	} else {
		_ = json.NewEncoder(w).Encode(result)
	}
}

// refuseInJSON answers for a mux where it would answer in plain text.
func refuseInJSON(api *http.ServeMux) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var allowed []string
		for _, method := range []string{r.Method, http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete} {
			if _, pattern := api.Handler(&http.Request{Method: method, URL: r.URL}); pattern == "" {
				continue
			} else if method == r.Method {
				api.ServeHTTP(w, r)
				return
			}
			allowed = append(allowed, method)
		}
		if allowed == nil {
			answer(w, nil, failf(http.StatusNotFound, "the API has no such path: docs/api.md lists them"))
			return
		}
		w.Header().Set("Allow", strings.Join(allowed, ", "))
		answer(w, nil, failf(http.StatusMethodNotAllowed, "this path does not take that method: %s", text.Choices(allowed)))
	}
}

func tooLarge(limit int64) error {
	return failf(http.StatusRequestEntityTooLarge, "the request is larger than the limit of %s", humanize.IBytes(uint64(limit)))
}

// readBody reads a request's body, which must be limited.
func readBody(r *http.Request) ([]byte, error) {
	data, err := text.Read(r.Body, writingMany.maxBody+1)
	if limited := (*http.MaxBytesError)(nil); errors.As(err, &limited) {
		return nil, tooLarge(limited.Limit)
	}
	if err != nil {
		return nil, badRequest("the body cannot be read (%v): send it again", err)
	}
	return data, nil
}

// readJSON decodes a request's body into a pointer.
func readJSON(r *http.Request, into any) error {
	data, err := readBody(r)
	if err != nil {
		return err
	}
	return decodeJSON(data, into)
}

func decodeJSON(data []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	var wrongType *json.UnmarshalTypeError
	err := decoder.Decode(into)
	switch {
	case errors.Is(err, io.EOF):
		return badRequest("the request has no body: send JSON")
	case errors.As(err, &wrongType):
		return badRequest("%s cannot be a JSON %s: docs/api.md shows what to send", cmp.Or(wrongType.Field, "the body"), wrongType.Value)
	case err != nil:
		return badRequest("the body is not the JSON that was expected: %s", strings.TrimPrefix(err.Error(), "json: "))
	case len(bytes.TrimSpace(data[decoder.InputOffset():])) > 0:
		return badRequest("the body holds more than one JSON value: put them in an array")
	}
	return nil
}

// parameters returns the query, having refused any name that is not known: a misspelt filter must not select everything.
func (c call) parameters(known ...string) (url.Values, error) {
	values, err := url.ParseQuery(c.URL.RawQuery)
	if err != nil {
		return nil, badRequest("the query is not URL-encoded: %v", err)
	}
	for name := range values {
		if !slices.Contains(known, name) {
			return nil, badRequest("unknown parameter %q: %s", name, text.Suggest(name, known))
		}
	}
	return values, nil
}

// A page is a part of a list. A limit of zero is none.
type page struct{ offset, limit int }

// paged is parameters for a list, which also takes offset and limit.
func (c call) paged(known ...string) (values url.Values, p page, err error) {
	values, err = c.parameters(append(known, "offset", "limit")...)
	if err != nil {
		return nil, p, err
	}
	for name, into := range map[string]*int{"offset": &p.offset, "limit": &p.limit} {
		*into, err = strconv.Atoi(cmp.Or(values.Get(name), "0"))
		if err != nil || *into < 0 {
			return nil, p, badRequest("%s must be a whole number from 0", name)
		}
	}
	return values, p, nil
}

func (c call) tellTotal(total int) { c.header.Set("X-Total-Count", strconv.Itoa(total)) }

func pageOf[T any](p page, all []T) []T {
	rest := all[min(p.offset, len(all)):]
	return rest[:min(cmp.Or(p.limit, len(rest)), len(rest))]
}

// searchOf returns a list's search without the spaces around it, which come with a paste.
func searchOf(values url.Values) string { return strings.TrimSpace(values.Get("q")) }

// mentions reports whether any of the fields holds a search, which is in lower case.
func mentions(search string, fields ...string) bool {
	return search == "" || slices.ContainsFunc(fields, func(field string) bool { return strings.Contains(strings.ToLower(field), search) })
}

func (c *console) bridge(name string) (config.Bridge, error) {
	bridge, err := c.Bridges.Find(name)
	if err != nil {
		return bridge, failure{http.StatusBadRequest, err}
	}
	return bridge, nil
}
