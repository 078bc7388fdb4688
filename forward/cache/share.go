package cache

import (
	"time"

	"github.com/sluice-bridge/sluice/internal/message"
	"github.com/sluice-bridge/sluice/policy/route"
)

// Every node keeps the values of every cache row, so that it can take the row over, and one of them serves each row.

// shareBytes is about the size of one part of what Share sends.
const shareBytes = 1 << 20

// Share passes the values that this node serves on a bridge to send, in parts. Anyone in the
// mesh may ask for them, so it leaves out rows with a subscribers list.
func (c *Cache) Share(bridge string, send func(part []byte) error) error {
	routes := c.routes.Load()
	if routes == nil {
		return nil
	}
	var values []value
	c.mutex.RLock()
	c.loans.Add(1)
	for _, v := range c.values {
		name := v.name
		if name.origin == (message.Origin{Bridge: bridge, Pool: route.RowsPool}) {
			values = append(values, *v)
		}
	}
	c.mutex.RUnlock()
	var part []byte
	var m message.Message
	for _, v := range values {
		v.record.Read(&m)
		if d := routes.Scope(v.name.origin).Decide(&m); serves(d) && d.Route.Audience.Open() {
			part = append(little.AppendUint64(little.AppendUint64(part, uint64(v.stamp)), v.stored), v.record...)
		}
		if len(part) >= shareBytes {
			if err := send(part); err != nil {
				return err
			}
			part = part[:0]
		}
	}
	return send(part)
}

// Merge takes a part of what another node has shared. Of two values, the later one stays.
func (c *Cache) Merge(bridge string, part []byte) {
	const head = 16
	origin, routes := message.Origin{Bridge: bridge, Pool: route.RowsPool}, c.routes.Load()
	c.mutex.Lock()
	defer c.mutex.Unlock()
	var m message.Message
	for len(part) > head && message.Record(part[head:]).Whole() {
		stamp, stored, record := int64(little.Uint64(part)), little.Uint64(part[8:]), message.Record(part[head:])
		part = part[head+record.Size():]
		record.Read(&m)
		v, caching := c.values[idOf(origin, m.Topic)], routes.Scope(origin).Caching(m.Topic)
		if caching == nil || v != nil && v.stamp > stamp && v.digest != digestOf(m.Payload) {
			continue
		}
		if kept := c.store(v, caching, &m, record.Arrived(), stamp); kept != nil {
			kept.stored = stored
			c.reindex(kept, routes)
		}
	}
}

// Resend publishes the values that this node has only heard of since a time, on the rows that it now serves.
// It is for when their holder has died, and may not have sent them.
func (c *Cache) Resend(since time.Time) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	routes := c.routes.Load()
	var m message.Message
	for _, v := range c.values {
		name := v.name
		if !v.heard || v.record.Arrived() < since.UnixNano() {
			continue
		}
		v.record.Read(&m)
		if r := routes.Scope(name.origin).Decide(&m).Route; r.Ordered && !r.Standby && c.candidates[name.id()] == nil {
			v.unsure = true
			c.propose(name.origin, &m, time.Now(), true)
		}
	}
}
