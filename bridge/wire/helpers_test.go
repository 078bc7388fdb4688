package wire

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/eclipse/paho.golang/packets"
	packets3 "github.com/eclipse/paho.mqtt.golang/packets"

	"github.com/sluice-bridge/sluice/internal/message"
)

// socket plays a stream in pieces, and keeps what is written to it.
type socket struct {
	net.Conn
	stream []byte
	piece  func() int    // the size of the next read; nil is as much as fits
	stay   chan struct{} // if set, the stream ends only when this is closed

	mutex   sync.Mutex
	written []byte
}

func (s *socket) Read(into []byte) (int, error) {
	if len(s.stream) == 0 {
		if s.stay != nil {
			<-s.stay
		}
		return 0, io.EOF
	}
	if s.piece != nil {
		into = into[:min(len(into), s.piece())]
	}
	n := copy(into, s.stream)
	s.stream = s.stream[n:]
	return n, nil
}

func (s *socket) Write(data []byte) (int, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.written = append(s.written, data...)
	return len(data), nil
}

func (s *socket) sent() []byte {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return slices.Clone(s.written)
}

func (*socket) Close() error                    { return nil }
func (*socket) SetReadDeadline(time.Time) error { return nil }

// seen is what a message means, whichever decoder read it.
type seen struct {
	Topic, Payload               string
	QoS                          byte
	Retain, TooLarge             bool
	PacketID                     uint16
	Size, SubscriptionID, Expiry uint32
	ContentType, Response, Data  string
	User                         [][2]string
}

// digest stands in for a long payload, which would be slow to compare and to show.
func digest(payload []byte) string {
	if len(payload) <= 200 {
		return string(payload)
	}
	return fmt.Sprintf("%d bytes with the checksum %x", len(payload), crc32.ChecksumIEEE(payload))
}

func ours(m message.Message) seen {
	s := seen{
		Topic: string(m.Topic), Payload: digest(m.Payload), QoS: m.QoS, Retain: m.Retain, TooLarge: m.Fate == message.TooLarge,
		PacketID: m.PacketID, Size: m.Size, SubscriptionID: m.SubscriptionID, Expiry: m.Expiry,
	}
	for property := range m.Properties.All {
		switch value := string(property.Value); property.Kind {
		case message.ContentType:
			s.ContentType = value
		case message.ResponseTopic:
			s.Response = value
		case message.CorrelationData:
			s.Data = value
		case message.UserProperty:
			s.User = append(s.User, [2]string{string(property.Name), value})
		}
	}
	return s
}

// pahos decodes one PUBLISH with the library for its version.
func pahos(stream io.Reader, mqtt5 bool) (seen, error) {
	if !mqtt5 {
		packet, err := packets3.ReadPacket(stream)
		if err != nil {
			return seen{}, err
		}
		p := packet.(*packets3.PublishPacket)
		return seen{Topic: p.TopicName, Payload: digest(p.Payload), QoS: p.Qos, Retain: p.Retain, PacketID: p.MessageID, Size: uint32(len(p.Payload))}, nil
	}
	packet, err := packets.ReadPacket(stream)
	if err != nil {
		return seen{}, err
	}
	p := packet.Content.(*packets.Publish)
	properties := p.Properties
	s := seen{
		Topic: p.Topic, Payload: digest(p.Payload), QoS: p.QoS, Retain: p.Retain, PacketID: p.PacketID, Size: uint32(len(p.Payload)),
		ContentType: properties.ContentType, Response: properties.ResponseTopic, Data: string(properties.CorrelationData),
	}
	if properties.SubscriptionIdentifier != nil {
		s.SubscriptionID = uint32(*properties.SubscriptionIdentifier)
	}
	if properties.MessageExpiry != nil {
		s.Expiry = max(*properties.MessageExpiry, 1)
	}
	for _, pair := range properties.User {
		s.User = append(s.User, [2]string{pair.Key, pair.Value})
	}
	return s, nil
}

func encode(p packets.Publish) []byte {
	var out bytes.Buffer
	_, _ = p.WriteTo(&out)
	return out.Bytes()
}

func encode3(p packets.Publish) []byte {
	var out bytes.Buffer
	header := packets3.FixedHeader{MessageType: packets3.Publish, Qos: p.QoS, Retain: p.Retain, Dup: p.Duplicate}
	_ = (&packets3.PublishPacket{FixedHeader: header, TopicName: p.Topic, MessageID: p.PacketID, Payload: p.Payload}).Write(&out)
	return out.Bytes()
}

// welcomed puts a CONNACK before some packets.
func welcomed(packets ...[]byte) []byte {
	return append([]byte{connack, 3, 0, 0, 0}, slices.Concat(packets...)...)
}

// play reads a socket to its end. It returns the messages, what the library got, and why the connection ended.
func play(s *socket, options Options) (messages []seen, passed []byte, err error) {
	options.Receive = func(batch *message.Batch) {
		for _, m := range batch.Messages {
			messages = append(messages, ours(m))
		}
	}
	conn := Open(s, options)
	passed, _ = io.ReadAll(conn)
	conn.Wait()
	return messages, passed, conn.Err()
}
