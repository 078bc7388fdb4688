// Package fifo is a queue that stops allocating once it has reached its usual length.
package fifo

// Queue is first in, first out. The zero value is empty.
type Queue[T any] struct {
	items []T
	head  int
}

// Len is the number of items.
func (q *Queue[T]) Len() int { return len(q.items) - q.head }

// Items returns the items, oldest first. The slice is valid until the next Push or Pop.
func (q *Queue[T]) Items() []T { return q.items[q.head:] }

// Push adds an item.
func (q *Queue[T]) Push(item T) {
	if len(q.items) == cap(q.items) && q.head >= q.Len() {
		kept := copy(q.items, q.Items())
		clear(q.items[kept:])
		q.items, q.head = q.items[:kept], 0
	}
	q.items = append(q.items, item)
}

// Pop removes and returns the oldest item.
func (q *Queue[T]) Pop() T {
	var item T
	item, q.items[q.head] = q.items[q.head], item
	q.head++
	return item
}
