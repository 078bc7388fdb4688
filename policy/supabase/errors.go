package supabase

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-bridge/sluice/internal/text"
)

// Codes of the errors that the database raises.
const (
	codeNotMember = "PT403"
	codePrivilege = "42501"
	codeDuplicate = "23505"
	codeTimeout   = "57014"
)

// codeCaptcha is Auth's.
const codeCaptcha = "captcha_failed"

// An httpError is an answer with a status from 300. Its message holds no secret.
type httpError struct {
	status        int
	code, message string
	location      string // where a redirect leads, without path or query
	retryAfter    time.Duration
}

func readHTTPError(response *http.Response, secrets []string) *httpError {
	body, _ := io.ReadAll(io.LimitReader(response.Body, 64<<10))
	// The REST API, Auth in two versions and the gateway each have their own names.
	var fields struct {
		Code        string `json:"code"`
		ErrorCode   string `json:"error_code"`
		Error       string `json:"error"`
		Message     string `json:"message"`
		Msg         string `json:"msg"`
		Description string `json:"error_description"`
	}
	_ = json.Unmarshal(body, &fields) // Auth's code is a number, and the other fields are read all the same
	e := &httpError{status: response.StatusCode, code: cmp.Or(fields.ErrorCode, fields.Code, fields.Error)}
	e.message = fmt.Sprintf("%.1500s", withoutSecrets(cmp.Or(fields.Message, fields.Msg, fields.Description, fields.Error, describe(body)), secrets))
	if target, err := response.Location(); err == nil {
		e.location = target.Scheme + "://" + target.Host
	}
	if seconds, err := strconv.Atoi(response.Header.Get("Retry-After")); err == nil {
		e.retryAfter = time.Duration(seconds) * time.Second
	}
	return e
}

func (e *httpError) Error() string {
	return fmt.Sprintf("HTTP %d: %s", e.status, text.Printable(e.message))
}

func (e *httpError) wrongRole() bool {
	return e.code == codePrivilege && e.status == http.StatusForbidden && !strings.HasPrefix(e.message, "permission denied")
}

func (e *httpError) unmigrated() bool {
	return e.code == "PGRST202" || e.code == "PGRST205" || e.code == "42883" || e.code == "42P01" || e.code == "42703"
}

// badValue covers SQLSTATE class 22, the data exceptions.
func (e *httpError) badValue() bool {
	return e.code == codeDuplicate || strings.HasPrefix(e.code, "22")
}

func statusOf(err error) int {
	var refused *httpError
	if errors.As(err, &refused) {
		return refused.status
	}
	return 0
}

func withoutSecrets(message string, secrets []string) string {
	for _, secret := range secrets {
		if secret != "" {
			message = strings.ReplaceAll(message, secret, "[secret]")
		}
	}
	return message
}

// redact returns err, or only its text less the secrets if it holds any.
func redact(err error, secrets ...string) error {
	if clean := withoutSecrets(err.Error(), secrets); clean != err.Error() {
		return errors.New(clean)
	}
	return err
}

// describe names the sort of a body, which is never shown since it could repeat the request.
func describe(body []byte) string {
	body = bytes.TrimSpace(body)
	switch {
	case len(body) == 0:
		return "an empty body"
	case body[0] == '<':
		return "an HTML page"
	case string(body) == "null":
		return "null"
	case json.Valid(body):
		return "JSON of another shape"
	}
	return "text that is not JSON"
}

type unexpectedAnswer struct{ url, what string }

func (u *unexpectedAnswer) Error() string {
	return fmt.Sprintf("%s answered with %s, which is not what Supabase sends: check supabase.url, and any proxy or captive portal on the way", u.url, u.what)
}

func (p *project) unexpected(what string) error { return &unexpectedAnswer{p.url, what} }

// explainCall adds the cause and the next step to the error of a database call.
func (p *project) explainCall(err error, granted grant) error {
	var e *httpError
	if !errors.As(err, &e) {
		return p.explain(err)
	}
	keyAlone := granted.token == granted.key
	switch {
	case e.code == codeNotMember && keyAlone:
		return fmt.Errorf("%w: the Supabase project has no org %s: correct org_id, or create the org by adding a row to org_member", ErrNotMember, p.org)
	case e.code == codeNotMember:
		return fmt.Errorf("%s is %w (%s): correct org_id, or add the user to org_member", text.Printable(granted.email), ErrNotMember, p.org)
	case e.code == codePrivilege && keyAlone && e.status == http.StatusUnauthorized:
		return errPublishable
	case e.wrongRole():
		return fmt.Errorf("%s may not do this (%w): change its role, or sign in as another user", text.Printable(granted.email), e)
	case e.code == codePrivilege:
		return fmt.Errorf("a grant is missing in the Supabase project (%w): run the files of supabase/migrations that end in _grants.sql again, in order", e)
	case e.unmigrated():
		return fmt.Errorf(`the Supabase project lacks Sluice's migrations (%w): apply supabase/migrations with "supabase db push" or the SQL editor`, e)
	case e.status == http.StatusUnauthorized && strings.HasPrefix(e.code, "PGRST3") && !keyAlone:
		return fmt.Errorf("the access token has expired or is not accepted, even when renewed (%w): check the project's JWT keys and expiry", e)
	case e.code == codeTimeout:
		return fmt.Errorf("the database ran out of time (%w): save fewer rows at once, or raise statement_timeout for the role authenticated", e)
	}
	return p.explain(err)
}

// explain does the same for faults that any request can meet.
func (p *project) explain(err error) error {
	var library *url.Error
	if errors.As(err, &library) {
		err = library.Err
	}
	var e *httpError
	var unexpected *unexpectedAnswer
	switch {
	case errors.Is(err, context.Canceled), errors.As(err, &unexpected):
		return err
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("%s did not answer in time (%w): check the network, and that the project is not paused", p.url, err)
	case errors.Is(err, errTooLarge):
		return p.unexpected(fmt.Sprintf("more than %d MiB", maxAnswerBytes>>20))
	case !errors.As(err, &e):
		return fmt.Errorf("%s cannot be reached (%w): check supabase.url and the network", p.url, err)
	case e.location != "":
		return fmt.Errorf("%s redirects to %s, and the key is not sent on: set supabase.url to the project's own address", p.url, text.Printable(e.location))
	case e.status == http.StatusUnauthorized:
		return fmt.Errorf("%s does not accept the key (%w): set supabase.key to a key of this project", p.url, e)
	case e.status == http.StatusPaymentRequired:
		return fmt.Errorf("the Supabase project is over its quota (%w): see its usage page", e)
	case e.status == http.StatusTooManyRequests:
		return fmt.Errorf("%s limits the rate of requests (%w): wait, or raise the project's rate limits", p.url, e)
	case e.status >= http.StatusInternalServerError:
		return fmt.Errorf("%s is out of service (%w): see whether the project is paused or restarting", p.url, e)
	}
	return fmt.Errorf("%s refused the request (%w): check that supabase.url is the project's address", p.url, e)
}
