package msg

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// The built-in services are those of std_srvs in github.com/ros2/common_interfaces (Apache License 2.0).
var services = family{"srv", []definition{
	{"std_srvs/srv/Empty", "---"},
	{"std_srvs/srv/SetBool", "bool data; ---; bool success; string message"},
	{"std_srvs/srv/Trigger", "---; bool success; string message"},
}}

// Service is a service type.
type Service struct {
	// Type gives the name and the hash. No message of it is ever sent.
	*Type
	Request, Response *Type
}

// IsService reports whether a name is that of a service: pkg/srv/Name, or a pkg/Name that only a service has.
func (l Library) IsService(name string) bool {
	service, _ := services.fullName(name)
	message, short := messages.fullName(name)
	return strings.Contains(name, "/srv/") || short && slices.Contains(l.names(services), service) && !slices.Contains(l.Names(), message)
}

// ResolveService is Resolve for a service.
func (l Library) ResolveService(name string) (*Service, error) {
	name, ok := services.fullName(name)
	if !ok {
		return nil, l.unknown(services, name)
	}
	source, origin, err := l.find(services, name)
	if err != nil {
		return nil, err
	}
	service, err := l.newResolver().service(name, linesOf(source))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", origin, err)
	}
	return service, nil
}

func (r *resolver) service(name string, lines []string) (*Service, error) {
	divider := slices.Index(lines, "---")
	if divider < 0 {
		return nil, errors.New("a service needs the line --- between its request and its response")
	}
	var failure error
	part := func(name string, lines []string, firstNumber int) *Type {
		parsed, err := parseLines(name, lines, firstNumber)
		if err == nil {
			parsed, err = r.fill(parsed, nil)
		}
		failure = cmp.Or(failure, err)
		return parsed
	}
	s := &Service{Request: part(name+"_Request", lines[:divider], 1), Response: part(name+"_Response", lines[divider+1:], divider+2)}
	info := part("service_msgs/msg/ServiceEventInfo", []string{"uint8 event_type", "builtin_interfaces/Time stamp", "char[16] client_gid", "int64 sequence_number"}, 1)
	if failure != nil {
		return nil, failure
	}
	// ROS hashes a service as a message of its two halves and of the event that its introspection publishes.
	single := func(name string, t *Type) Field { return Field{Name: name, TypeName: t.Name, Type: t} }
	optional := func(name string, t *Type) Field {
		return Field{Name: name, TypeName: t.Name, Type: t, Shape: Bounded, Length: 1}
	}
	event := &Type{name + "_Event", []Field{single("info", info), optional("request", s.Request), optional("response", s.Response)}}
	s.Type = &Type{name, []Field{single("request_message", s.Request), single("response_message", s.Response), single("event_message", event)}}
	return s, nil
}
