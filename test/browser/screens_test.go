package browser

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/sluice-bridge/sluice/test/rig"
)

func TestSignInAndOverview(t *testing.T) {
	d := start(t, "hall/#", `{"pattern": "hall/secret", "action": "deny"}`)
	d.Open(d.url + "/#token=wrong")
	d.Await(".refusal", "not valid")
	d.Fill("[name=token]", rig.Token)
	d.Press("\r")
	d.Await(".verdict.good", "2 policies are active on 1 node")
	for _, dependency := range []string{"Broker", "Zenoh mesh", "Policy store", "Redis"} {
		d.Await(".health:has(.chip.good)", dependency)
	}
	d.device.Send("hall/secret", "1")
	d.Await(".drops li", "hall/secretDenied")
	d.Evaluate("(now => (Date.now = () => now() - 3600_000))(Date.now)") // a browser whose clock is slow
	d.Await(".drops time", "s ago")
	rig.Until(t, "a rate shows", func() bool {
		d.device.Send("hall/lamp", "on")
		return d.Shows(".chart .line", "") && !d.Shows(".legend", "Forwarded 0/s")
	})

	d.redis.Kill()
	d.Await(".verdict.warn", "Redis")
	d.Await(".hint", "figures of this node alone")
	d.redis.Start()
	d.Await(".verdict.good", "")
	d.stack.Broker.Kill()
	d.Await(".verdict.bad", "Forwarding is interrupted")
	d.stack.Kill()
	d.Await(".verdict.bad", "cannot reach Sluice")
}

func TestTheConsoleAloneShowsAndCommandsANode(t *testing.T) {
	d := start(t, "hall/#")
	d.useConsoleAlone()
	d.signIn("/policies")
	d.Await(".row:has(.chip.good)", "hall/#")
	d.Click("nav a", "Topics")
	d.Click("button", "Publish")
	d.Fill("[name=topic]", "hall/bell")
	d.Click("label", "Hex")
	d.Fill("[name=payload]", "00 FE")
	d.Click(".publish button", "Send")
	d.Await(".row", "00 fe")
	d.stack.Stop()
	d.Await(".pulse.bad", "No node")
	d.Await(".stat", "Distinct topics—")
}

func TestClients(t *testing.T) {
	d := start(t, "hall/#")
	d.signIn("/clients")
	d.Await(".row.fixed .tag", "Sluice")
	tug, cart := d.connect("tug <b>7</b>"), d.connect("cart")
	d.Await("button:disabled", "Disconnect selected")
	d.Await(".row", "cart—127.0.0.1")
	d.Click(".row .mono", "tug <b>7</b>")
	d.Click("button", "Disconnect selected")
	d.Click("dialog button", "Disconnect")
	d.Await(".notice.good", "Disconnected 1 client.")
	rig.Until(t, "the client is cut off", func() bool { return tug.Err() != nil })
	d.AwaitGone(".row", "tug")
	d.Await("button:disabled", "Disconnect selected")
	rig.Must(t, cart.Err())

	d.Click("button", "Disconnect by id")
	d.Fill("[name=id]", "never seen")
	d.Click("dialog button", "Disconnect")
	d.Await(".notice.bad", "has not shown that it is connected")
	d.Click("button", "Disconnect anyway")
	d.Await(".notice.good", "Disconnected 1 client.")
}

func TestClientsFromAnHTTPAPI(t *testing.T) {
	var rows atomic.Pointer[string]
	rows.Store(new(""))
	standIn := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodDelete {
			w.WriteHeader(http.StatusNotFound)
		}
		fmt.Fprintf(w, `{"data": [%s], "meta": {}}`, *rows.Load())
	}))
	t.Cleanup(standIn.Close)
	d := startWith(t, rig.StackOptions{Bridge: fmt.Sprintf(`admin = {kind = "emqx", url = %q}`, standIn.URL)}, "hall/#")
	d.signIn("/topics")
	d.Await(".empty", "No clients are connected")
	rows.Store(new(`{"clientid": ""}, {"clientid": "tug", "subscriptions_cnt": 0, "inflight_cnt": 4}`))
	d.Click("nav a", "Clients")
	d.Await(".row", "(anonymous)——————")
	d.Click(".row", "tug————04")
	d.Click("button", "Disconnect selected")
	d.Click("dialog button", "Disconnect")
	d.Await(".notice.bad", "tug it is no longer connected")
}

func TestEachScreenFitsAPhoneInEitherTheme(t *testing.T) {
	d := start(t, "a-site-with-a-very-long-name/and-a-hall-with-a-longer-one-still/#")
	const topic = "a-site-with-a-very-long-name/and-a-hall-with-a-longer-one-still/lamp"
	d.device.Send(topic, "on")
	d.Resize(360, 740)
	d.signIn("/")
	backgrounds := map[string]bool{}
	for range 2 {
		d.Click(`[aria-label^="Theme"]`, "")
		for path, drawn := range map[string]string{
			"/": ".health", "/topics": ".tree .row", "/topics?publish=1&topic=" + topic: ".payload", "/policies": ".policies .row",
			"/policies/new": pattern, "/access": ".access", "/try": ".try", "/clients": ".tally",
		} {
			d.Open(d.url + path)
			d.Await(drawn, "")
			if d.Evaluate(`[...document.querySelectorAll("html, .screen, .side, .dialog-body")].some(e => e.scrollWidth > e.clientWidth)`) == "true" {
				t.Errorf("%s is wider than the phone", path)
			}
		}
		d.Open(d.url)
		d.Await(".health", "")
		backgrounds[d.Evaluate("getComputedStyle(document.body).backgroundColor")] = true
	}
	if len(backgrounds) != 2 {
		t.Errorf("the themes have the backgrounds %v, want two", backgrounds)
	}
}

func TestASessionEndsWhenItShouldAndSaysWhy(t *testing.T) {
	t.Parallel()
	d := start(t, "hall/#")
	link := rig.StartProxy(t, d.stack.Address)
	d.url = "http://" + link.Address
	d.signIn("/")
	d.Open(d.url + "/topics#token=old")
	d.Await(".toaster", "you are still signed in")

	session := strings.Trim(d.Evaluate(`localStorage.getItem("sluice.session")`), `"`)
	holds := func() bool {
		request, _ := http.NewRequest(http.MethodGet, "http://"+d.stack.Address+"/api/v1/session", nil)
		request.Header.Set("Authorization", "Bearer "+session)
		response, err := http.DefaultClient.Do(request)
		rig.Must(t, err)
		defer response.Body.Close()
		return response.StatusCode == http.StatusOK
	}
	link.Break()
	d.Click(`[aria-label="Sign out"]`, "")
	d.Await(".notice.warn", "has not confirmed the sign-out")
	if !holds() {
		t.Fatal("the sign-out got through a cut link")
	}
	link.Restore()
	rig.Until(t, "the session is ended", func() bool { return !holds() })
	d.AwaitGone(".notice.warn", "")

	d.signIn("/")
	d.stack.Kill()
	d.stack.Start()
	d.Await(".refusal", "restart of Sluice")
}
