package owners

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"testing"
)

func TestNodesAgreeInAnyOrderOfHearing(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var claims []Claim
	for range 300 {
		claims = append(claims, Claim{Name: fmt.Sprint("/n", random.IntN(20)), Source: fmt.Sprint(random.IntN(4)), Term: random.IntN(2), Since: random.Int64N(5)})
	}
	first := NewTable()
	first.merge(claims)
	for range 20 {
		random.Shuffle(len(claims), func(i, j int) { claims[i], claims[j] = claims[j], claims[i] })
		table, relayed := NewTable(), NewTable()
		table.merge(claims)
		page, _ := table.page(0)
		relayed.merge(page)
		for _, claim := range claims {
			if got, want := relayed.Find(claim.Name).Claim, first.Find(claim.Name).Claim; got != want {
				t.Fatalf("got %+v, want %+v", got, want)
			}
		}
	}
}

func TestTheFirstKeepsANameUntilItIsHandedOver(t *testing.T) {
	here, there := NewTable(), NewTable()
	tell := func(from, to *Table) {
		claims, _ := from.page(0)
		to.merge(claims)
	}
	first := here.Ask(Claim{Name: "/r_1", Source: "r-1"}, nil)
	there.merge([]Claim{{Name: "/r_1", Source: "r.1", Since: first.Since + 1}})
	second := there.Find("/r_1")
	tell(there, here)
	tell(here, there)
	if first.Ousted() || !second.Ousted() {
		t.Fatalf("ousted: the first %t, the second %t", first.Ousted(), second.Ousted())
	}
	heir := there.Ask(Claim{Name: "/r_1", Source: "r_1"}, there.Find("/r_1"))
	tell(here, there)
	tell(there, here)
	if heir.Ousted() || here.Find("/r_1").Source != "r_1" {
		t.Errorf("after a handover the owner is %+v", here.Find("/r_1").Claim)
	}
}

func TestAFullTableForgetsUnusedNamesOnDiskToo(t *testing.T) {
	folder := t.TempDir()
	reopen := func(old *Store) *Store {
		if old != nil {
			old.Close()
		}
		store, err := Open(filepath.Join(folder, "names.db"))
		if err != nil {
			t.Fatal(err)
		}
		return store
	}
	claim := func(n int) Claim { return Claim{Name: fmt.Sprint("/n", n), Source: fmt.Sprint(n), Since: int64(n)} }
	store := reopen(nil)
	store.merge([]Claim{claim(0), claim(1)})
	store = reopen(store)
	store.Ask(claim(0), nil)
	for n := 2; n < MaxNames; n++ {
		store.merge([]Claim{claim(n)})
	}
	store.saved = store.serial // the filling need not be written
	store.Ask(claim(MaxNames), nil)
	if got := len(store.byName); got != MaxNames*9/10+1 {
		t.Errorf("got %d names, want nine tenths and the new one", got)
	}
	store = reopen(store)
	defer store.Close()
	for n, want := range map[int]bool{0: true, 1: false, MaxNames: true} {
		if got := store.Find(claim(n).Name) != nil; got != want {
			t.Errorf("name %d is kept: %t, want %t", n, got, want)
		}
	}
}
