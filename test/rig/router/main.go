// Command router is a Zenoh router in a process of its own, since no zenohd is packaged.
// With -connect it is a subscriber that can be frozen.
package main

import (
	"flag"
	"fmt"
	"log"

	"github.com/sluice-bridge/sluice/forward/zenoh"
)

func main() {
	listen := flag.String("listen", "", "be a router on this endpoint")
	connect := flag.String("connect", "", "be a client of this router")
	file := flag.String("config", "", "a Zenoh configuration")
	subscribe := flag.String("subscribe", "", "take, and ignore, the samples on this key expression")
	flag.Parse()

	open := (&zenoh.Client{Endpoints: []string{*connect}, File: *file}).Open
	if *connect == "" {
		open = func() (*zenoh.Session, error) { return zenoh.OpenRouter(*file, []string{*listen}) }
	}
	session, err := open()
	if err == nil && *subscribe != "" {
		err = session.Subscribe(*subscribe, zenoh.Live, func(zenoh.Received) {})
	}
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("ready")
	select {}
}
