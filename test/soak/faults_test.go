package soak

import (
	"time"

	"github.com/sluice-bridge/sluice/test/rig"
)

// A fault strikes while the streams flow, and heals.
type fault struct {
	name    string
	effects effects
	strike  func(w *world)
}

func (f *fault) may(some effects) bool { return f.effects&some != 0 }

// effects is what a fault may do within the promise.
type effects int

const (
	repeatMoved     effects = 1 << iota // repeat the messages whose row changes
	repeatBelowQoS2                     // an ack is lost, so the broker sends again
	repeatAll                           // a confirmation is lost, so Sluice sends again
	miss                                // no node listens, so commands that are put are lost
	delay                               // a stalled broker or link holds commands that cannot be called back

	none effects = 0
)

var faults = []fault{
	{"kill Sluice", repeatAll | miss, func(w *world) { w.Kill(); w.linger(); w.Launch() }},
	{"stop Sluice", miss, func(w *world) { w.stopSluice(); w.linger(); w.Launch() }},
	{"freeze Sluice", repeatAll | miss, func(w *world) { w.Freeze(); w.linger(); w.Thaw() }},

	{"cut the mesh link", repeatAll | miss, func(w *world) {
		for range 1 + w.random.IntN(5) {
			w.MeshLink.Cut()
			time.Sleep(time.Duration(w.random.IntN(30)) * time.Millisecond)
		}
	}},
	// Each new link starts with a burst of repeats, and a cut must find no put that waits on a goroutine which is needed.
	{"cut each new mesh link", repeatAll | miss, func(w *world) {
		for range 10 {
			w.MeshLink.Cut()
			time.Sleep(time.Duration(30+w.random.IntN(100)) * time.Millisecond)
		}
	}},
	{"silence the mesh link", repeatAll | miss, func(w *world) { w.MeshLink.Silence(); w.linger(); w.MeshLink.Restore() }},
	{"silence and cut the mesh link", repeatAll | miss, func(w *world) { w.MeshLink.Silence(); w.linger(); w.healMesh() }},
	{"freeze the router", repeatAll | miss, func(w *world) { w.router.freeze(); w.linger(); w.router.thaw() }},
	{"kill the router", repeatAll | miss, func(w *world) { w.router.kill(); w.linger(); w.router.start() }},
	{"freeze a subscriber", repeatAll | miss, func(w *world) {
		subscriber := rig.StartSubscriber(w.t, w.router.address, "**")
		subscriber.Freeze()
		w.flood()
		w.linger()
		subscriber.Kill()
	}},

	{"leave a subscriber frozen", repeatAll | miss, func(w *world) {
		rig.StartSubscriber(w.t, w.router.address, "**").Freeze()
		w.flood()
	}},
	{"cut the broker link", repeatBelowQoS2, func(w *world) { w.BrokerLink.Cut() }},
	{"silence the broker link", repeatBelowQoS2 | delay, func(w *world) { w.BrokerLink.Silence(); w.linger(); w.BrokerLink.Restore() }},
	{"lose the acks", repeatBelowQoS2, func(w *world) { w.BrokerLink.Deafen(); w.linger(); w.BrokerLink.Cut(); w.BrokerLink.Restore() }},
	{"freeze the broker", repeatBelowQoS2 | delay, func(w *world) { w.Broker.Freeze(); w.linger(); w.Broker.Thaw() }},
	{"restart the broker", repeatBelowQoS2, func(w *world) { w.restartBroker(false) }},
	{"kill the broker", repeatBelowQoS2, func(w *world) { w.restartBroker(true) }},

	{"take the robot offline", repeatBelowQoS2, func(w *world) { w.commands.robot.Close(); time.Sleep(oldestMove + time.Second); w.connectRobot() }},
	{"fill the disk", repeatAll | miss, func(w *world) {
		w.FillDisk()
		w.MeshLink.Silence()
		w.linger()
		w.healMesh()
		w.FreeDisk()
	}},
	{"let another program fill the disk", repeatAll | miss, func(w *world) {
		w.disk.Fill()
		w.MeshLink.Silence()
		w.flood()
		w.linger()
		w.healMesh()
		w.linger()
		w.disk.Free()
	}},
	{"stop Sluice on a silent mesh link", repeatAll | miss, func(w *world) {
		w.MeshLink.Silence()
		w.linger()
		w.stopSluice()
		w.healMesh()
		w.Launch()
	}},
	{"kill Sluice on a silent mesh link", repeatAll | miss, killOnSilentLink},
	{"kill Sluice with a full disk", repeatAll | miss, func(w *world) { w.FillDisk(); killOnSilentLink(w) }},
	{"kill Sluice in a replay", repeatAll | miss, func(w *world) {
		w.MeshLink.Silence()
		w.linger()
		w.MeshLink.Restore()
		time.Sleep(time.Duration(w.random.IntN(5000)) * time.Microsecond)
		w.Kill()
		w.Launch()
	}},

	{"edit the policies", repeatMoved, func(w *world) { w.editPolicies() }},
	{"edit the policies while Sluice is down", repeatMoved | miss, func(w *world) { w.stopSluice(); w.editPolicies(); w.linger(); w.Launch() }},

	{"make a bad edit, and mend it", none, func(w *world) { w.slip(); w.linger(); w.SetPolicies(w.rows...) }},
	{"restart Sluice on a bad edit", miss, func(w *world) { w.slip(); w.restartSluice(); w.SetPolicies(w.rows...) }},
	{"lose the policy file", none, func(w *world) { w.losePolicies(); w.linger(); w.SetPolicies(w.rows...) }},
	{"restart Sluice without the policy file", miss, func(w *world) { w.losePolicies(); w.restartSluice(); w.SetPolicies(w.rows...) }},
	{"start a second process from an empty folder", none, func(w *world) { w.intrude() }},
}

// embeddedFaults strike a Sluice that is its own router. The pause outlasts the subscriber's lease.
var embeddedFaults = []fault{
	{"pause Sluice and its router", repeatAll | miss, func(w *world) { w.Freeze(); time.Sleep(6 * time.Second); w.linger(); w.Thaw() }},
}

func killOnSilentLink(w *world) {
	w.MeshLink.Silence()
	w.linger()
	w.Kill()
	w.healMesh()
	w.Launch()
}
