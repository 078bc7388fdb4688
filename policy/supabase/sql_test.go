package supabase_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/sluice-bridge/sluice/internal/topic"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/test/rig"
)

// hostedProject is what the migrations find in an older project, which grants everything by
// default. They run as a role that is no superuser, as they do there.
const hostedProject = `
create role anon; create role authenticated; create role service_role bypassrls; create role project_owner;
create schema auth;
create table auth.users (id uuid primary key);
create function auth.uid() returns uuid language sql stable return (nullif(current_setting('request.jwt.claims', true), '')::jsonb ->> 'sub')::uuid;
grant usage on schema auth, public to anon, authenticated, service_role, project_owner;
grant references on auth.users to project_owner;
create table auth.mfa_factors (user_id uuid, status text);
grant select on auth.mfa_factors to project_owner;
grant create on schema public to project_owner;
grant create on database postgres to project_owner;
alter default privileges for role project_owner in schema public grant all on tables to anon, authenticated, service_role;
alter default privileges for role project_owner in schema public grant all on functions to anon, authenticated, service_role;`

// releasedMigrations is how many of the migrations the first release had.
const releasedMigrations = 5

// A database has one org, with a policy, a rewrite rule, a node and a user in each role.
type database struct {
	*rig.Postgres
	org   string
	users map[string]string
}

func TestOnPostgreSQL(t *testing.T) {
	db := database{rig.StartPostgres(t), uuid.NewString(), map[string]string{}}
	db.Exec(hostedProject)
	paths, _ := filepath.Glob(filepath.Join(rig.Root(), "supabase", "migrations", "*.sql"))
	migrate := func(paths []string) {
		for _, path := range paths {
			sql, err := os.ReadFile(path)
			rig.Must(t, err)
			db.Exec("set local role project_owner;" + string(sql))
		}
	}
	migrate(paths[:releasedMigrations])
	for _, who := range []string{"admin", "viewer", "bridge", "outsider"} {
		db.users[who] = uuid.NewString()
		db.Exec("insert into auth.users values ($1)", db.users[who])
		if who == "outsider" {
			db.Exec("insert into org_member (user_id, role) values ($1, 'admin')", db.users[who])
		} else {
			db.Exec("insert into org_member values ($1, $2, $3)", db.org, db.users[who], who)
		}
	}
	db.Exec("insert into mqtt_topic_policy (org_id, pattern) values ($1, 'taken/#')", db.org)
	db.Exec("insert into mqtt_topic_rewrite (org_id, source_topic, dest_topic) values ($1, 'a', 'b')", db.org)
	db.Exec("insert into sluice_node values ($1, 1, now(), true, $1, 1)", db.org)
	db.Exec("insert into sluice_node_status select org_id, 1, id, 'main', 1, 'active', '' from mqtt_topic_policy")
	before := db.snapshot(t)
	migrate(paths[releasedMigrations:])
	if after := db.snapshot(t); after != before || !strings.Contains(after, "taken/#") {
		t.Fatalf("the migrations changed the snapshot from\n%s\nto\n%s", before, after)
	}
	db.Exec("update mqtt_workspace_acl set subscribers = '{*}' where org_id = $1", db.org) // so that there is a history

	t.Run("the calls of a released node", db.testReleasedCalls)
	t.Run("a released node and a row that sends commands", db.testReleasedDirections)
	t.Run("the history's limit", db.testHistoryLimit)
	t.Run("who may do what", db.testPrivileges)
	t.Run("a second factor", db.testSecondFactor)
	t.Run("search paths", db.testSearchPaths)
	t.Run("patterns", db.testPatterns)
	t.Run("characters", db.testCharacters)
	t.Run("values", db.testValues)
	t.Run("saving", db.testSaving)
	t.Run("merged statuses", db.testMerged)
}

// as runs a statement for someone and undoes it. It returns the count of rows, or the error's text.
func (db database) as(t *testing.T, who, sql string, args ...any) string {
	t.Helper()
	tx, err := db.Pool.Begin(t.Context())
	rig.Must(t, err)
	defer func() { _ = tx.Rollback(t.Context()) }()
	role, claims := who, ""
	name, level, _ := strings.Cut(who, " at ")
	if user := db.users[name]; user != "" {
		role, claims = "authenticated", fmt.Sprintf(`{"sub": %q, "aal": %q}`, user, level)
	}
	rig.Must(t, errorOf(tx.Exec(t.Context(), "select set_config('role', $1, true), set_config('request.jwt.claims', $2, true)", role, claims)))
	tag, err := tx.Exec(t.Context(), strings.ReplaceAll(sql, "ORG", "'"+db.org+"'"), args...)
	var refused *pgconn.PgError
	if errors.As(err, &refused) {
		return refused.Message
	}
	rig.Must(t, err)
	return fmt.Sprint(tag.RowsAffected())
}

func (db database) testSecondFactor(t *testing.T) {
	defer db.Exec("delete from auth.mfa_factors")
	writes := []string{
		"update mqtt_topic_policy set qos = '0'", "insert into mqtt_topic_rewrite (org_id, source_topic, dest_topic) values (ORG, 1, 2)",
		"update mqtt_workspace_acl set publishers = '{a}' where org_id = ORG", "select sluice_write(ORG, '', '{}')",
		`select sluice_save_policies(ORG, '[{"pattern": "new"}]')`, "select sluice_retire(ORG, 1)",
	}
	expect := func(who string, allowed bool, statements ...string) {
		t.Helper()
		for _, sql := range statements {
			if got := db.as(t, who, sql); (got == "1") != allowed {
				t.Errorf("%s: %s gave %q", who, sql, got)
			}
		}
	}
	db.Exec("insert into auth.mfa_factors values ($1, 'unverified')", db.users["admin"])
	expect("admin at aal1", true, writes...)
	db.Exec("insert into auth.mfa_factors values ($1, 'verified'), ($2, 'verified')", db.users["admin"], db.users["bridge"])
	expect("admin at aal1", false, writes...)
	expect("admin at aal1", true, "select from mqtt_topic_policy where org_id = ORG", "select where sluice_role(ORG) ->> 'role' = 'viewer'")
	expect("admin at aal2", true, writes...)
	expect("bridge at aal1", true, "select sluice_retire(ORG, 1)")
}

// Supabase's advisor flags any function that has none.
func (db database) testSearchPaths(t *testing.T) {
	if loose := db.Text(`select coalesce(string_agg(proname, ' '), '') from pg_proc
		where pronamespace::regnamespace::text in ('public', 'sluice') and coalesce(proconfig::text, '') not like '%search_path%'`); loose != "" {
		t.Errorf("no search_path on %s", loose)
	}
}

func (db database) testPrivileges(t *testing.T) {
	const members, nobody = "admin viewer bridge", ""
	allowed := map[string]string{
		"select from org_member where org_id = ORG and user_id <> auth.uid()":                                 "admin",
		"insert into mqtt_topic_policy (org_id, pattern) values (ORG, 'new')":                                 "admin",
		"insert into mqtt_topic_policy (org_id, pattern, status) values (ORG, 'new', 'error')":                nobody,
		"update mqtt_topic_policy set qos = '0'":                                                              "admin",
		"update mqtt_topic_policy set direction = 'out', reply = '{}'":                                        "admin",
		"insert into mqtt_topic_policy (org_id, pattern, direction, reply) values (ORG, 'new', 'both', '{}')": "admin",
		"update mqtt_topic_policy set org_id = gen_random_uuid()":                                             nobody,
		"delete from mqtt_topic_policy":                                                                       "admin",
		"insert into mqtt_topic_rewrite (org_id, source_topic, dest_topic) values (ORG, 1, 2)":                "admin",
		"update mqtt_topic_rewrite set enabled = false":                                                       "admin",
		"delete from mqtt_topic_rewrite":                                                                      "admin",
		"update mqtt_workspace_acl set publishers = '{a}' where org_id = ORG":                                 "admin",
		"delete from mqtt_workspace_acl":                                                                      nobody,
		"insert into org_member values (ORG, auth.uid(), 'admin')":                                            nobody,
		"update org_member set role = 'admin'":                                                                nobody,
		"delete from org_member":                                                                              nobody,
		"update sluice_org set revision = default":                                                            nobody,
		"update sluice_node set last_seen = now()":                                                            nobody,
		"update sluice_node_status set status = 'error'":                                                      nobody,
		"select sluice.settle(ORG, null)":                                                                     nobody,
		"select sluice_snapshot(ORG, '', true)":                                                               members,
		"insert into mqtt_policy_history values (ORG, 9, 9, now(), 'x', null, 'policy', ORG, null, null, 0)":  nobody,
		"update mqtt_policy_history set author = 'x'":                                                         nobody,
		"delete from mqtt_policy_history":                                                                     nobody,
		"select sluice.trim_history(ORG)":                                                                     nobody,
		"select from sluice.last_edit(ORG) where change > 0":                                                  members,
		`select sluice_history(ORG, '{"limit": 1, "edits": 1, "offset": 0}')`:                                 members,
		`select sluice_changes(ORG, '{"policies": {}, "statuses": {}}')`:                                      members,
		"select sluice_bridges(ORG)":                                                                          members,
		"select sluice_report_bridges(ORG, 1, '[]')":                                                          "bridge",
		"select sluice.hold_revision(ORG)":                                                                    "admin",
		"select sluice_write(ORG, '', '{}')":                                                                  "admin",
		"select sluice_nodes(ORG)":                                                                            members,
		"select sluice_role(ORG)":                                                                             members,
		"select sluice_retire(ORG, 1)":                                                                        "admin bridge",
		`select sluice_save_policies(ORG, '[{"pattern": "new"}]')`:                                            "admin",
		`select sluice_report(ORG, 1, '{"fresh": true, "serial": 2, "run": "` + db.org + `"}')`:               "bridge",
	}
	for _, table := range []string{"mqtt_topic_policy", "mqtt_topic_rewrite", "mqtt_workspace_acl"} {
		for _, change := range []string{"status = 'active'", "status_detail = ''", "rev = 9"} {
			allowed["update "+table+" set "+change] = nobody
		}
	}
	for _, table := range []string{"mqtt_topic_policy", "mqtt_topic_rewrite", "mqtt_workspace_acl", "org_member", "sluice_org", "sluice_node", "sluice_node_status", "sluice_status", "mqtt_policy_history"} {
		allowed["select from "+table+" where org_id = ORG"] = members
	}
	for sql, want := range allowed {
		var got []string
		for _, who := range []string{"admin", "viewer", "bridge", "outsider", "anon"} {
			switch outcome := db.as(t, who, sql); {
			case outcome[0] >= '1' && outcome[0] <= '9':
				got = append(got, who)
			case strings.Contains(outcome, "syntax") || strings.Contains(outcome, "does not exist"):
				t.Errorf("%s: %s", sql, outcome)
			}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s: allowed to %q, want %q", sql, got, want)
		}
	}
	if got := db.as(t, "outsider", "insert into mqtt_topic_policy (org_id, pattern) values (ORG, 'taken/#')"); !strings.Contains(got, "row-level security") {
		t.Errorf("an outsider is told %q of another org's pattern", got)
	}
	if open := db.Text(`select coalesce(string_agg(relname, ' '), '') from pg_class
		where relkind = 'r' and relnamespace::regnamespace::text in ('public', 'sluice') and not relrowsecurity`); open != "" {
		t.Errorf("no row-level security on %s", open)
	}
	if got := db.as(t, "admin", "truncate mqtt_policy_history"); !strings.Contains(got, "permission denied") {
		t.Errorf("an admin's truncate of the history gave %s", got)
	}
}

func (db database) testPatterns(t *testing.T) {
	data, err := os.ReadFile(filepath.Join(rig.Root(), "testdata", "patterns.json"))
	rig.Must(t, err)
	var cases []struct {
		Pattern, Error string
		Repeat         int
	}
	rig.Must(t, json.Unmarshal(data, &cases))
	for _, c := range cases {
		pattern, want := strings.Repeat(c.Pattern, max(c.Repeat, 1)), "1"
		if c.Error != "" {
			want = "pattern " + c.Error
		}
		if got := db.as(t, "admin", "insert into mqtt_topic_policy (org_id, pattern) values (ORG, $1)", pattern); got != want {
			t.Errorf("%.40q gave %q, want %q", pattern, got, want)
		}
	}
}

// testCharacters compares the two on every character that Go trims or refuses, and on its neighbours.
func (db database) testCharacters(t *testing.T) {
	var patterns, want []string
	for special := rune(2); special <= unicode.MaxRune; special++ {
		if !unicode.IsSpace(special) && topic.CheckFilter(string(special)) == nil || unicode.Is(unicode.Cs, special) {
			continue
		}
		for r := special - 1; r <= min(special+1, unicode.MaxRune); r++ {
			pattern := string(r) + "a" + string(r)
			trimmed := strings.TrimSpace(pattern)
			if err := topic.CheckFilter(trimmed); err != nil {
				trimmed = err.Error()
			}
			patterns, want = append(patterns, pattern), append(want, trimmed)
		}
	}
	var got []string
	rig.Must(t, db.Query("select array(select coalesce(sluice.filter_problem(p), p) from unnest($1::text[]) raw, sluice.trimmed(raw) p)", patterns).Scan(&got))
	for i := range want {
		if got[i] != want[i] {
			t.Errorf("%q gave %q, want %q", patterns[i], got[i], want[i])
		}
	}
}

func (db database) testValues(t *testing.T) {
	agree := func(table, source string, value interface{ Check() error }) {
		t.Helper()
		var fields map[string]json.RawMessage
		rig.Must(t, errors.Join(json.Unmarshal([]byte(source), &fields), json.Unmarshal([]byte(source), value)))
		want := "1"
		if err := value.Check(); err != nil {
			want = err.Error()
		}
		sql := fmt.Sprintf("insert into %s (org_id, %s) select ORG, %[2]s from jsonb_populate_record(null::%[1]s, $1)", table, `"`+strings.Join(slices.Collect(maps.Keys(fields)), `", "`)+`"`)
		if got := db.as(t, "admin", sql, source); got != want {
			t.Errorf("%.80s: the database says %q, and Go %q", source, got, want)
		}
	}
	for _, fields := range []string{
		`"qos": "2"`, `"qos": " 0/1/2"`, `"qos": null`, `"qos": ""`, `"retained": "keep"`, `"retained": "CACHE"`, `"retained": "last"`, `"acl": "own"`, `"action": "allow"`,
		`"priority": "low"`, `"max_hz": 0.000001`, `"max_hz": 1000000`, `"max_hz": 1000001`, `"max_age_ms": 31536000001`, `"max_age_ms": 1`,
		`"publishers": []`, `"subscribers": ["a"]`, `"acl": "override", "publishers": ["a*"]`, `"acl": "override", "subscribers": [" "]`,
		`"acl": "override", "subscribers": [null]`, `"acl": "override", "publishers": [" * "]`, `"raw": false`, `"raw": false, "ros2": []`,
		`"raw": false, "ros2": [{}]`, `"enabled": null`, `"acl": "override", "publishers": [` + strings.Repeat(`"a",`, policy.MaxListNames) + `"a"]`,
		`"when": {"a": null}`, `"when": {}, "action": "deny"`, `"when": {"a": 1}, "action": "DENY"`,
		`"stale_after_ms": 1000`, `"stale_after_ms": 999`, `"stale_after_ms": 31536000001`, `"stale_after_ms": 5000, "action": "DENY"`,
		`"direction": " Out"`, `"direction": "both"`, `"direction": "IN"`, `"direction": ""`, `"direction": "up"`, `"direction": "out", "action": "deny"`,
		`"reply": {}`, `"reply": null`, `"direction": "in", "reply": {}`, `"direction": "out", "reply": {}`, `"direction": "out", "reply": {}, "action": "DENY"`,
	} {
		agree("mqtt_topic_policy", `{"pattern": "a", `+fields+`}`, &policy.Row{})
	}
	for _, fields := range []string{
		`"source_topic": "a/#", "dest_topic": "b/#"`, `"source_topic": "a#", "dest_topic": "b"`, `"source_topic": "a"`, `"dest_topic": "a"`,
		`"source_topic": "a/+", "dest_topic": "b/+"`, `"source_topic": "a", "dest_topic": "b/#"`, `"source_topic": "a", "dest_topic": "b", "action": "both"`,
	} {
		agree("mqtt_topic_rewrite", "{"+fields+"}", &policy.Rewrite{})
	}
}

func (db database) testSaving(t *testing.T) {
	const insert = "insert into mqtt_topic_policy (org_id, pattern"
	for sql, want := range map[string]string{
		insert + ", bridge) values (ORG, ' taken/# ', '')":                                                                    "a policy for taken/# already exists: edit that one",
		insert + ", bridge) values (ORG, 'a', 'yard'), (ORG, 'a', 'yard')":                                                    "a policy for a on yard already exists: edit that one",
		insert + ") values (ORG, 'taken/#') on conflict (org_id, pattern, bridge) do update set qos = 1":                      "1",
		insert + ") values (ORG, null)":                                                                                       "pattern is required",
		insert + ", max_hz) values (ORG, 'a', 0)":                                                                             "max_hz must be between",
		insert + ", max_hz) values (ORG, 'a', 'NaN')":                                                                         "max_hz must be between",
		insert + ", max_age_ms) values (ORG, 'a', 0)":                                                                         "max_age_ms must be between",
		insert + `, "when") values (ORG, 'a', '[1]')`:                                                                         "when must be an object",
		insert + ", direction, reply) values (ORG, 'a', 'out', '[]')":                                                         "reply must be an object",
		insert + ", ros2) values (ORG, 'a', '{}')":                                                                            "ros2 must be a list of outputs",
		"update mqtt_workspace_acl set subscribers = '{a*}'":                                                                  `subscribers cannot hold "a*"`,
		"insert into mqtt_topic_rewrite (org_id, source_topic, dest_topic) select ORG, n, n from generate_series(1, 10000) n": "an org is limited to 10000 rows",
	} {
		if got := db.as(t, "admin", sql); !strings.HasPrefix(got, want) {
			t.Errorf("%s gave %q, want %q", sql, got, want)
		}
	}
	if got := db.Text("update mqtt_topic_policy set status = 'active', rev = 9 returning status || rev"); got != "pending2" {
		t.Errorf("a status set in the table editor gave %s, want a save", got)
	}
	const revision = "select revision::text from sluice_org where org_id = $1"
	before := db.Text(revision, db.org)
	db.Exec("truncate mqtt_topic_policy")
	if db.Text(revision, db.org) == before {
		t.Error("a truncate left the revision as it was")
	}
	if got := db.Text("select before ->> 'pattern' from sluice.last_edit($1) where after is null", db.org); got != "taken/#" {
		t.Errorf("the history has %q for a truncate", got)
	}
}

// snapshot is what a node loads.
func (db database) snapshot(t *testing.T) (snapshot string) {
	rig.Must(t, pgx.BeginFunc(t.Context(), db.Pool, func(tx pgx.Tx) error {
		rig.Must(t, errorOf(tx.Exec(t.Context(), "set local role service_role")))
		return tx.QueryRow(t.Context(), "select sluice_snapshot($1)::text", db.org).Scan(&snapshot)
	}))
	return snapshot
}

// testReleasedCalls makes each call of the first release, by the names of its arguments as the REST API does.
func (db database) testReleasedCalls(t *testing.T) {
	const recorded = "; select from mqtt_policy_history where change = 2 and author = auth.uid()::text"
	for sql, who := range map[string]string{
		"select sluice_role(org => ORG)":                                       "bridge",
		"select sluice_snapshot(org => ORG, known => '', with_status => true)": "bridge",
		"select sluice_nodes(org => ORG)":                                      "bridge",
		"select sluice_retire(org => ORG, node => 1)":                          "bridge",
		`select sluice_report(org => ORG, node => 2, news => '{"fresh": true, "serial": 1, "run": "` + db.org + `"}')`: "bridge",
		`select sluice_save_policies(org => ORG, policies => '[{"pattern": "taken/#", "qos": "0"}]')` + recorded:       "admin",
		"select sluice_delete_policies(org => ORG, ids => array(select id from mqtt_topic_policy))" + recorded:         "admin",
		`select sluice_save_rewrite(org => ORG, rule => '{"source_topic": "c", "dest_topic": "d"}')` + recorded:        "admin",
		"select sluice_delete_rewrite(org => ORG, rule_id => (select id from mqtt_topic_rewrite))" + recorded:          "admin",
		`select sluice_save_access(org => ORG, lists => '{"publishers": ["al"]}')` + recorded:                          "admin",
	} {
		if got := db.as(t, who, sql); got != "1" {
			t.Errorf("%s gave %s", sql, got)
		}
	}
}

// testReleasedDirections holds what keeps a command row from being taken for an inbound one: a released node
// puts a row with a field that it does not know in error, and its saves leave that field alone.
func (db database) testReleasedDirections(t *testing.T) {
	defer db.Exec("delete from mqtt_topic_policy where pattern like 'turned/%'")
	db.Exec(`insert into mqtt_topic_policy (org_id, pattern, direction, reply)
		values ($1, 'turned/in', 'In', 'null'), ($1, 'turned/out', 'out', '{}'), ($1, 'turned/both', 'both', null)`, db.org)
	var loaded struct {
		Snapshot struct{ Policies []map[string]any }
	}
	rig.Must(t, json.Unmarshal([]byte(db.snapshot(t)), &loaded))
	var got []string
	for _, row := range loaded.Snapshot.Policies {
		maps.DeleteFunc(row, func(field string, _ any) bool { return field != "pattern" && field != "direction" && field != "reply" })
		got = append(got, fmt.Sprint(row))
	}
	slices.Sort(got)
	want := []string{"map[direction:both pattern:turned/both]", "map[direction:out pattern:turned/out reply:map[]]", "map[pattern:taken/#]", "map[pattern:turned/in]"}
	if !slices.Equal(got, want) {
		t.Errorf("a node loads %q, want %q", got, want)
	}
	if got := db.as(t, "admin", `select sluice_save_policies(org => ORG, policies => '[{"pattern": "turned/out", "qos": "0"}]');
		select from mqtt_topic_policy where qos = '0' and direction = 'out' and reply = '{}'`); got != "1" {
		t.Errorf("after a released save, %s rows still send commands, want 1", got)
	}
}

// testHistoryLimit numbers some edits as if many had come between them.
func (db database) testHistoryLimit(t *testing.T) {
	for name, c := range map[string]struct {
		serial, bytes int
		want          string
	}{
		"within both limits":  {policy.MaxHistoryEdits - 1, policy.MaxHistoryBytes / 2, "1 1 2 3 4"},
		"one edit too many":   {policy.MaxHistoryEdits, 3, "2 3 4"},
		"far too many edits":  {2 * policy.MaxHistoryEdits, 3, "3 4"},
		"more bytes than fit": {4, policy.MaxHistoryBytes + 3, "3 4"},
	} {
		org := uuid.NewString()
		db.Exec(`insert into mqtt_policy_history select $1, change, serial, now(), '', null, 'policy', $1, null, null, bytes
			from (values (1, 1, 1), (1, 2, 2), (2, 3, 3), (3, $2::bigint, $3::bigint)) edit (change, serial, bytes)`, org, c.serial, c.bytes)
		db.Exec("insert into mqtt_topic_policy (org_id, pattern) values ($1, 'a')", org)
		if got := db.Text("select string_agg(change::text, ' ' order by serial) from mqtt_policy_history where org_id = $1", org); got != c.want {
			t.Errorf("%s left the changes %s, want %s", name, got, c.want)
		}
		db.Exec("delete from mqtt_topic_policy where org_id = $1", org)
	}
}
