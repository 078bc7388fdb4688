package supabase

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/supabase-community/postgrest-go"
	"go.uber.org/zap"
	"golang.org/x/time/rate"
)

// maxAnswerBytes leaves room for policy.MaxRows rows.
const maxAnswerBytes = 256 << 20

// A project is what a store and its users share.
type project struct {
	url, org  string
	key       func() (string, error)
	log       *zap.Logger
	transport http.RoundTripper
	timing    timing
	bridges   []string
	copyPath  string // see KeepCopy
	// userTokens paces the console's sign-ins and refreshes.
	userTokens *rate.Limiter

	// last saves a download. It is given out only once the database has confirmed it to the user who asks.
	last         atomic.Pointer[loaded]
	lastStatuses atomic.Pointer[map[string]*statusBucket]
	bridgesKnown atomic.Bool // to the database
}

func newTransport() *http.Transport {
	return &http.Transport{
		Proxy:             http.ProxyFromEnvironment,
		IdleConnTimeout:   90 * time.Second,
		ForceAttemptHTTP2: true,
		// Without pings, a connection that died silently would take every later call.
		HTTP2: &http.HTTP2Config{SendPingTimeout: 10 * time.Second, PingTimeout: 10 * time.Second},
	}
}

func (p *project) readKey() (string, error) {
	key, err := p.key()
	if err != nil {
		return "", fmt.Errorf("supabase.key cannot be read: %w", err)
	}
	key = strings.TrimSpace(key)
	if key == "" || strings.ContainsFunc(key, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return "", errors.New("supabase.key is empty or holds characters that no key has: copy it again from the project's API keys")
	}
	return key, nil
}

type arguments map[string]any

// asText is an argument that is sent as a string of JSON.
type asText struct{ value any }

func (a asText) MarshalText() ([]byte, error) { return json.Marshal(a.value) }

// An envelope is in every answer. Without it, null or [] from a proxy could pass for "no policies".
type envelope struct {
	OrgID string `json:"org_id"`
}

func (e *envelope) orgID() string { return e.OrgID }

type enveloped interface{ orgID() string }

// call runs a database function of the org. If the token is turned down, it tries once more with a new one.
func (s *Store) call(ctx context.Context, function string, args arguments, answer enveloped) error {
	ctx, cancel := context.WithTimeout(ctx, s.timing.call)
	defer cancel()
	args["org"] = s.org
	for retried := false; ; retried = true {
		granted, err := s.session.current(ctx)
		if err != nil {
			return err
		}
		body, err := s.post(ctx, granted, function, args)
		if statusOf(err) == http.StatusUnauthorized && !retried && s.session.distrust(ctx, granted) {
			continue
		}
		if err != nil {
			return s.explainCall(err, granted)
		}
		if json.Unmarshal(body, answer) != nil || answer.orgID() != s.org {
			return s.unexpected(describe(body))
		}
		return nil
	}
}

// post uses the REST client inside supabase-go directly, since only that takes a transport.
// Its Rpc method has no context and returns errors as results, so the call is made as an insert.
func (p *project) post(ctx context.Context, granted grant, function string, args arguments) ([]byte, error) {
	client, err := postgrest.NewClientWithError(p.url+"/rest/v1", "public", map[string]string{
		"apikey": granted.key, "Authorization": "Bearer " + granted.token,
	})
	if err != nil {
		return nil, err
	}
	client.Transport.Parent = exchanger(func(request *http.Request) ([]byte, error) {
		return p.exchange(request, granted.key, granted.token)
	})
	body, _, err := client.From("rpc/"+function).Insert(args, false, "", "representation", "").ExecuteWithContext(ctx)
	return body, err
}

var errTooLarge = errors.New("the answer is too large")

// exchange stands between the client libraries and the network, because they follow redirects
// with the key, read without limit and lose the HTTP status. Any status from 300 is an *httpError.
func (p *project) exchange(request *http.Request, secrets ...string) ([]byte, error) {
	response, err := p.transport.RoundTrip(request)
	if err != nil {
		return nil, redact(err, secrets...)
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusMultipleChoices {
		return nil, readHTTPError(response, secrets)
	}
	if response.ContentLength > maxAnswerBytes {
		return nil, errTooLarge
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, maxAnswerBytes+1))
	if len(body) > maxAnswerBytes {
		return nil, errTooLarge
	}
	return body, err
}

// An exchanger is a transport that gives a client library a good body or an error.
type exchanger func(*http.Request) ([]byte, error)

func (exchange exchanger) RoundTrip(request *http.Request) (*http.Response, error) {
	body, err := exchange(request)
	if err != nil {
		return nil, err
	}
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(bytes.NewReader(body))}, nil
}
