package bridge

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"

	"github.com/coder/websocket"

	"github.com/sluice-bridge/sluice/bridge/wire"
	"github.com/sluice-bridge/sluice/internal/config"
)

// dial opens the byte stream to a broker, and returns the socket under it too.
// It reads the certificate files each time, so that they can be replaced.
func dial(ctx context.Context, settings config.Bridge) (stream net.Conn, socket *wire.Socket, err error) {
	server := settings.Server
	security, err := readCertificates(settings)
	if err != nil {
		return nil, nil, fileError{err}
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", server.Address)
	if err == nil {
		socket, err = wire.NewSocket(conn.(*net.TCPConn))
	}
	if err != nil {
		return nil, nil, err
	}
	switch server.Transport {
	case config.TCP:
		stream = socket
	case config.TLS:
		security.ServerName, _, _ = net.SplitHostPort(server.Address)
		secured := tls.Client(socket, security)
		stream, err = secured, secured.HandshakeContext(ctx)
	default:
		stream, err = upgrade(ctx, socket, server.String()+server.Path, security)
	}
	if err != nil {
		_ = socket.Close()
	}
	return stream, socket, err
}

// upgrade opens a WebSocket on a connection.
func upgrade(ctx context.Context, conn net.Conn, url string, security *tls.Config) (net.Conn, error) {
	client := &http.Client{
		Transport: &http.Transport{
			DialContext:     func(context.Context, string, string) (net.Conn, error) { return conn, nil },
			TLSClientConfig: security, ReadBufferSize: 64 << 10, DisableKeepAlives: true,
		},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	//nolint:bodyclose // the library owns the body
	socket, answer, err := websocket.Dial(ctx, url, &websocket.DialOptions{HTTPClient: client, Subprotocols: []string{"mqtt"}})
	if err != nil {
		failure := webSocketError{cause: err}
		if answer != nil {
			failure.status = answer.StatusCode
		}
		return nil, failure
	}
	return webSocket{websocket.NetConn(context.WithoutCancel(ctx), socket, websocket.MessageBinary), socket}, nil
}

// webSocket closes without the closing handshake, for which a silent peer would be awaited.
type webSocket struct {
	net.Conn
	socket *websocket.Conn
}

func (w webSocket) Close() error { return w.socket.CloseNow() }
