// Command bench measures Sluice beside its peers. A whole run rewrites the table and the chart of docs/performance.md.
package main

import (
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/sluice-bridge/sluice/test/rig"
)

var (
	only     = flag.String("only", "", "run just these sections, with commas between; endurance runs only when named")
	caseName = flag.String("case", "", "of the features, everyday rates and stalls, run just those whose name holds this")
	seed     = flag.Uint64("seed", uint64(time.Now().Unix()), "where topics and payloads come from")
	random   *rand.Rand
)

var sections = []struct {
	name string
	run  func(*results)
}{
	{"peers", peers}, {"everyday", everyday}, {"sizes", sizes}, {"features", features}, {"broker", realBroker}, {"priority", priority}, {"spool", spool},
	{"commands", commands}, {"calls", calls},
	{"nodes", nodes}, {"stalls", stalls}, {"strain", strain}, {"limits", limits}, {"cache", cache},
	{"ros2", ros}, {"match", match}, {"supabase", supabase}, {"saving", saving}, {"interfaces", interfaces},
	{"console", console}, {"outcomes", outcomes}, {"experiments", experiments}, {"footprint", footprint}, {"endurance", endurance},
}

type results struct {
	section string
	table   strings.Builder
	chart   []bar
}

func (r *results) print(format string, args ...any) {
	fmt.Fprintf(&r.table, format, args...)
	fmt.Printf(format, args...)
}

func (r *results) add(name, format string, args ...any) {
	r.print("| %s | %s | %s |\n", r.section, name, fmt.Sprintf(format, args...))
}

// scoped runs work, and then stops all that it started.
func scoped(work func(rig.T)) {
	if err := rig.Run(work); err != nil {
		log.Fatal(err)
	}
	runtime.GC()
}

func main() {
	log.SetFlags(0)
	flag.Parse()
	random = rand.New(rand.NewPCG(*seed, 0))
	switch args := flag.Args(); flag.Arg(0) {
	case "floor":
		runFloor(args[1], args[2], args[3])
		return
	case "loop":
		runLoop(args[1], args[2])
		return
	case "plain":
		runPlain(args[1])
		return
	case "paho":
		runPaho(args[1], args[2])
		return
	}
	r := &results{}
	processor := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(append(must(os.ReadFile("/proc/cpuinfo")), "model name: "+runtime.GOARCH...))[1]
	r.print("Measured on %d cores of an %s, with %s and the seed %d.\n\n| Section | Case | Result |\n|---|---|---|\n", runtime.NumCPU(), processor, runtime.Version(), *seed)
	for _, section := range sections {
		if *only == "" && section.name != "endurance" || slices.Contains(strings.Split(*only, ","), section.name) {
			r.section = section.name
			section.run(r)
		}
	}
	if *only == "" {
		if err := r.write(filepath.Join(rig.Root(), "docs")); err != nil {
			log.Fatal(err)
		}
	}
}

func (r *results) write(docs string) error {
	const begin, end = "<!-- make bench writes from here -->\n", "<!-- to here -->\n"
	path := filepath.Join(docs, "performance.md")
	page := string(must(os.ReadFile(path)))
	before, _, _ := strings.Cut(page, begin)
	_, after, _ := strings.Cut(page, end)
	if err := os.WriteFile(path, []byte(before+begin+r.table.String()+end+after), 0o644); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(docs, "images", "performance.svg"), drawChart(r.chart), 0o644)
}
