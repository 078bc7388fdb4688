package rig

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

const nobody = 65534

// Postgres is a real database server, with a pool of superuser connections.
type Postgres struct {
	DatabaseURL string
	Pool        *pgxpool.Pool

	t T
}

// StartPostgres runs an empty server that trusts every connection from loopback.
func StartPostgres(t T) *Postgres {
	t.Helper()
	folder, err := os.MkdirTemp("", "sluice-postgres-") // t.TempDir is closed to other users
	Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(folder) })
	user := postgresUser(t, folder)
	command := func(name string, args ...string) *exec.Cmd {
		cmd, attributes := exec.Command(Tool(t, name), append(args, "-D", filepath.Join(folder, "data"))...), user
		cmd.Dir, cmd.SysProcAttr = folder, &attributes
		return cmd
	}
	if output, err := command("initdb", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync").CombinedOutput(); err != nil {
		t.Fatalf("initdb: %v: %s", err, output)
	}
	address := FreeAddress(t)
	server := Start(t, command("postgres", "-F", "-h", "127.0.0.1", "-p", Port(address), "-k", "", "-c", "dynamic_shared_memory_type=mmap"))
	t.Cleanup(func() {
		server.Signal(syscall.SIGQUIT) // unlike SIGKILL, this frees the shared memory
		server.Wait()
	})
	server.AwaitListening(t, address)

	p := &Postgres{DatabaseURL: "postgres://postgres@" + address + "/postgres", t: t}
	p.Pool, err = pgxpool.New(context.Background(), p.DatabaseURL+"?sslmode=disable")
	Must(t, err)
	t.Cleanup(p.Pool.Close)
	Until(t, "PostgreSQL answers", func() bool { return p.Pool.Ping(context.Background()) == nil })
	return p
}

// postgresUser says how to run a program that refuses root. Root runs it as nobody or, where
// nobody cannot reach the program or the folder, in a user namespace that calls root nobody.
func postgresUser(t T, folder string) syscall.SysProcAttr {
	t.Helper()
	if os.Geteuid() != 0 {
		return syscall.SysProcAttr{}
	}
	works := func(attributes syscall.SysProcAttr) bool {
		cmd := exec.Command(Tool(t, "postgres"), "--version")
		cmd.Dir, cmd.SysProcAttr = folder, &attributes
		return cmd.Run() == nil
	}
	asNobody := syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	if os.Chown(folder, nobody, nobody) == nil && works(asNobody) {
		return asNobody
	}
	Must(t, os.Chown(folder, 0, 0))
	renaming := []syscall.SysProcIDMap{{ContainerID: nobody, HostID: 0, Size: 1}}
	renamed := syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER, UidMappings: renaming, GidMappings: renaming}
	if !works(renamed) {
		t.Fatalf("PostgreSQL refuses root, and no other user can reach %s and %s: open those folders to others, or run the tests as a normal user",
			Tool(t, "postgres"), folder)
	}
	return renamed
}

// Exec runs SQL as the superuser. Without arguments it may be several statements.
func (p *Postgres) Exec(sql string, args ...any) {
	p.t.Helper()
	_, err := p.Pool.Exec(context.Background(), sql, args...)
	Must(p.t, err)
}

// Query returns the first row of a query as the superuser, to be scanned.
func (p *Postgres) Query(sql string, args ...any) pgx.Row {
	return p.Pool.QueryRow(context.Background(), sql, args...)
}

// Text returns the one value that a query selects, which must be text.
func (p *Postgres) Text(sql string, args ...any) (value string) {
	p.t.Helper()
	Must(p.t, p.Query(sql, args...).Scan(&value))
	return value
}

// Migrate applies the shipped migrations whose names match a pattern.
func (p *Postgres) Migrate(pattern string) {
	p.t.Helper()
	paths, _ := filepath.Glob(filepath.Join(migrations(), pattern))
	if paths == nil {
		p.t.Fatalf("no migration matches %s", pattern)
	}
	for _, path := range paths {
		sql, err := os.ReadFile(path)
		Must(p.t, err)
		p.Exec(string(sql))
	}
}

func migrations() string { return filepath.Join(Root(), "supabase", "migrations") }
