package rig

import (
	"net"
	"sync"
	"time"
)

// Proxy is a TCP link that can be cut, silenced or slowed.
type Proxy struct {
	Address string
	target  string

	mutex   sync.Mutex
	resume  *sync.Cond
	silent  bool
	deaf    bool
	closed  bool
	delay   time.Duration
	rate    int // bytes a second in each direction of each connection, or zero
	carried int // bytes from clients
	conns   map[net.Conn]bool
}

// StartProxy forwards connections to target.
func StartProxy(t T, target string) *Proxy {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	Must(t, err)
	p := &Proxy{Address: listener.Addr().String(), target: target, conns: map[net.Conn]bool{}}
	p.resume = sync.NewCond(&p.mutex)
	t.Cleanup(func() {
		_ = listener.Close()
		p.Cut()
		p.Restore()
	})
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := p.dial()
			if err != nil {
				_ = client.Close()
				continue
			}
			p.set(func() { p.conns[client], p.conns[server] = true, true })
			go p.relay(server, client, true)
			go p.relay(client, server, false)
		}
	}()
	return p
}

func (p *Proxy) dial() (net.Conn, error) {
	p.mutex.Lock()
	closed := p.closed
	p.mutex.Unlock()
	if closed {
		return nil, net.ErrClosed
	}
	return net.Dial("tcp", p.target)
}

func (p *Proxy) relay(to, from net.Conn, toServer bool) {
	defer p.set(func() { delete(p.conns, to) })
	defer to.Close()
	buffer := make([]byte, 64<<10)
	for {
		piece := len(buffer)
		p.mutex.Lock()
		if p.rate > 0 {
			piece = min(piece, p.rate/20)
		}
		p.mutex.Unlock()
		n, err := from.Read(buffer[:piece])
		p.mutex.Lock()
		for p.silent || p.deaf && toServer {
			p.resume.Wait()
		}
		delay := p.delay
		if p.rate > 0 {
			delay += time.Duration(n) * time.Second / time.Duration(p.rate)
		}
		if toServer {
			p.carried += n
		}
		p.mutex.Unlock()
		time.Sleep(delay)
		if _, failed := to.Write(buffer[:n]); err != nil || failed != nil {
			return
		}
	}
}

func (p *Proxy) set(change func()) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	change()
	p.resume.Broadcast()
}

// Cut closes every connection, and loses what the link was holding back. New ones are taken.
func (p *Proxy) Cut() {
	p.set(func() {
		for conn := range p.conns {
			_ = conn.Close()
		}
	})
}

// Break is Cut, and takes no new connection.
func (p *Proxy) Break() {
	p.set(func() { p.closed = true })
	p.Cut()
}

// Silence holds back all traffic without closing anything.
func (p *Proxy) Silence() { p.set(func() { p.silent = true }) }

// Deafen holds back only what clients send.
func (p *Proxy) Deafen() { p.set(func() { p.deaf = true }) }

// Delay holds each piece of traffic back for a time.
func (p *Proxy) Delay(by time.Duration) { p.set(func() { p.delay = by }) }

// Throttle limits each connection to some bytes a second.
func (p *Proxy) Throttle(rate int) { p.set(func() { p.rate = rate }) }

// Carried is how many bytes clients have sent through the link.
func (p *Proxy) Carried() int {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return p.carried
}

// Restore undoes Break, Silence and Deafen.
func (p *Proxy) Restore() { p.set(func() { p.closed, p.silent, p.deaf = false, false, false }) }
