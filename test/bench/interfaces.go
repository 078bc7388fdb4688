package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-bridge/sluice/bridge"
	"github.com/sluice-bridge/sluice/test/rig"
)

func rowsFile(count int) string {
	var rows []map[string]string
	for _, pattern := range rowsOver(count) {
		rows = append(rows, map[string]string{"pattern": pattern})
	}
	return string(must(json.Marshal(rows)))
}

func supabase(r *results) {
	scoped(func(t rig.T) {
		project := rig.StartSupabase(t)
		org := project.NewOrg()
		email, password := project.AddUser(org, "bridge")
		rig.StartStack(t, rig.StackOptions{
			Top:      fmt.Sprintf("org_id = %q", org),
			Sections: fmt.Sprintf("[supabase]\nurl = %q\nkey = %q\nemail = %q\npassword = %q", project.URL, project.PublishableKey, email, password),
		})
		rig.Until(t, "Realtime is up", func() bool { return len(project.Realtime.Subscribers(org)) > 0 })
		saved := 0
		save := func(patterns ...string) {
			project.Exec("insert into mqtt_topic_policy (org_id, pattern) select $1, unnest($2::text[])", org, patterns)
			rig.Until(t, "the rows are active", func() bool {
				return project.Text("select count(*)::text from mqtt_topic_policy where status <> 'active'") == "0"
			})
		}
		saveOne := func() (s series) {
			for range 5 {
				time.Sleep(500 * time.Millisecond)
				saved++
				s = append(s, timed(1, func() { save(fmt.Sprint("one/", saved)) })...)
			}
			return s
		}
		r.add("from a save to active, when nudged", "%s", saveOne().in("ms"))
		r.add("10,000 rows saved, subscribed and active", "%s", timed(1, func() { save(rowsOver(10_000)...) }).in("ms"))
		r.add("one more among them", "%s", saveOne().in("ms"))
	})
}

// serveClients stands in for EMQX's list of clients.
func serveClients(t rig.T, clients int) string {
	server := httptest.NewServer(http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		page, _ := strconv.Atoi(request.FormValue("page"))
		limit, _ := strconv.Atoi(request.FormValue("limit"))
		var rows []string
		for n := (page - 1) * limit; n < min(page*limit, clients); n++ {
			rows = append(rows, fmt.Sprintf(`{"clientid": "robot-%d", "connected": true, "connected_at": "2026-03-09T08:15:42Z", "proto_ver": 5}`, n))
		}
		fmt.Fprintf(response, `{"data": [%s], "meta": {"hasnext": %t}}`, strings.Join(rows, ","), page*limit < clients)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

// interfaces times each command, call and screen at the usual size and at ten times that.
func interfaces(r *results) {
	var names []string
	figures := map[string][]string{}
	for _, rows := range []int{1000, 10_000} {
		scoped(func(t rig.T) {
			timeInterfaces(t, rows, func(name string, action func()) {
				if figures[name] == nil {
					names = append(names, name)
				}
				figures[name] = append(figures[name], timed(repeats, action).in("ms"))
			})
		})
	}
	for _, name := range names {
		r.add(name, "%s", strings.Join(figures[name], "; "))
	}
}

func timeInterfaces(t rig.T, rows int, measure func(name string, action func())) {
	s := rig.StartStack(t, rig.StackOptions{
		Broker: []string{rig.Roomy}, Sections: fmt.Sprintf("[redis]\nurl = %q", rig.StartRedis(t).URL),
		Bridge: fmt.Sprintf(`admin = {kind = "emqx", url = %q, key = "k", secret = "s"}`, serveClients(t, rows)),
	}, append(rowsOver(rows-1), "fleet/#")...)
	device, value := s.Device(), payload(120)
	for n := range 10 * rows {
		device.Post(bridge.Publication{Topic: fleetTopic(n), Payload: value})
	}
	device.Retain("stored", "x")
	rig.Until(t, "the console has the topics", func() bool {
		time.Sleep(200 * time.Millisecond)
		return rig.Get[struct{ Matched int }](s.Sluice, "/topics/tree?limit=1").Matched >= 9*rows
	})

	one, all := rig.Write(t, s.Folder, "one.json", `[{"pattern": "one/more"}]`), rig.Write(t, s.Folder, "all.json", rowsFile(rows-1))
	for _, command := range []string{
		"version", "healthcheck", "status", "pub a/b x", "sub stored --count 1", "explain fleet/site1/x/state", "check --offline", "check", "acl export",
		"policy list", "policy apply ALL --dry-run", "policy apply ONE --wait", "policy delete one/more --dry-run",
	} {
		measure("`sluice "+command+"`", func() {
			if result := s.Run(strings.Fields(strings.NewReplacer("ONE", one, "ALL", all).Replace(command))...); result.Code != 0 {
				t.Fatalf("sluice %s: %s%s", command, result.Stdout, result.Stderr)
			}
		})
	}
	for _, call := range []struct{ path, body string }{
		{path: "/metrics"}, {path: "/status"}, {path: "/overview"}, {path: "/rates"}, {path: "/policies"}, {path: "/policies?limit=100&q=site3"}, {path: "/explain?topic=fleet/site1/x/state"},
		{path: "/topics"}, {path: "/topics/tree?limit=200"}, {path: "/topics/tree?limit=200&q=a1"}, {path: "/clients?limit=100"},
		{"/policies", `[{"pattern": "one/more"}]`}, {"/publish", `{"topic": "a/b", "payload": "x"}`},
	} {
		method, prefix := http.MethodGet, "/api/v1"
		if call.body != "" {
			method = http.MethodPost
		} else if call.path == "/metrics" {
			prefix = ""
		}
		measure("`"+method+" "+call.path+"`", func() {
			if status, answer := s.Request(method, prefix+call.path, call.body); status/100 != 2 {
				t.Fatalf("%s %s: %d %s", method, call.path, status, answer)
			}
		})
	}
	browser := rig.StartBrowser(t)
	browser.Open("http://" + s.Address + "/#token=" + rig.Token)
	browser.Await(".health", "")
	for _, screen := range [][2]string{{"", ".health"}, {"policies", ".policies .pattern"}, {"topics", ".tree .row"}, {"clients", ".clients .mono"}} {
		measure("opening the "+cmp.Or(screen[0], "overview")+" screen", func() {
			browser.Open("http://" + s.Address + "/" + screen[0])
			browser.Await(screen[1], "")
		})
	}
}
