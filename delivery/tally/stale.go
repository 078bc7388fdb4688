package tally

// Staleness is what a row's stale_after_ms has found.
type Staleness struct {
	Watched, Stale int
	Warning        string
}

// SetStaleness replaces the staleness of every row, by id. It shows in the accounts and the warnings. The book keeps the map.
func (b *Book) SetStaleness(rows map[string]Staleness) { b.staleness.Store(&rows) }

func (b *Book) stalenessByRow() map[string]Staleness {
	if rows := b.staleness.Load(); rows != nil {
		return *rows
	}
	return nil
}
