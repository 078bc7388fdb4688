package shipping

import (
	"encoding/json"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sluice-bridge/sluice/forward/zenoh"
	"github.com/sluice-bridge/sluice/policy"
	"github.com/sluice-bridge/sluice/test/rig"
)

// object is the part of a Kubernetes object that it takes to run its container as a process.
type object struct {
	Kind     string
	Metadata struct{ Name string }
	Data     map[string]string
	Spec     struct {
		Template struct {
			Spec struct{ Containers []container }
		}
	}
}

type container struct {
	Args    []string
	EnvFrom []struct{ ConfigMapRef struct{ Name string } }
	Env     []struct {
		Name, Value string
		ValueFrom   struct {
			FieldRef     struct{ FieldPath string }
			SecretKeyRef struct{ Key string }
		}
	}
	ReadinessProbe, LivenessProbe struct{ HTTPGet struct{ Path string } }
}

func decoder(manifests string) *exec.Cmd {
	cmd := command(source("test/shipping/manifests"), "go", "run", ".")
	cmd.Stdin = strings.NewReader(manifests)
	return cmd
}

// cluster holds the manifests' objects by kind and name. Its Job retires node 1.
type cluster map[string]object

func loadCluster(t *testing.T) cluster {
	files, err := os.ReadDir(source("deploy/kubernetes"))
	rig.Must(t, err)
	var manifests []string
	for _, file := range files {
		if file.Name() == "kustomization.yaml" {
			continue
		}
		if file.Name() != "retire.yaml" {
			contains(t, read(t, source("deploy/kubernetes/kustomization.yaml")), "- "+file.Name())
		}
		manifests = append(manifests, strings.ReplaceAll(read(t, source("deploy/kubernetes/"+file.Name())), "ORDINAL", "1"))
	}
	var objects []object
	rig.Must(t, json.Unmarshal([]byte(output(t, decoder(strings.Join(manifests, "---\n")))), &objects))
	c := cluster{}
	for _, each := range objects {
		c[each.Kind+"/"+each.Metadata.Name] = each
	}
	return c
}

// pod resolves a workload's arguments and variables as the kubelet does. Each secret is its key, in lower case.
func (c cluster) pod(workload string, ordinal int) (container, map[string]string) {
	spec, variables := c[workload].Spec.Template.Spec.Containers[0], map[string]string{}
	expand := func(text string) string {
		for name, value := range variables {
			text = strings.ReplaceAll(text, "$("+name+")", value)
		}
		return text
	}
	for _, from := range spec.EnvFrom {
		maps.Copy(variables, c["ConfigMap/"+from.ConfigMapRef.Name].Data)
	}
	for _, variable := range spec.Env {
		variables[variable.Name] = expand(variable.Value) + strings.ToLower(variable.ValueFrom.SecretKeyRef.Key)
		if variable.ValueFrom.FieldRef.FieldPath == "metadata.labels['apps.kubernetes.io/pod-index']" {
			variables[variable.Name] = strconv.Itoa(ordinal)
		}
	}
	spec.Args = slices.Clone(spec.Args)
	for i, arg := range spec.Args {
		spec.Args[i] = expand(arg)
	}
	return spec, variables
}

func TestAMisspeltManifestIsRefused(t *testing.T) {
	t.Parallel()
	refusal(t, decoder(strings.Replace(read(t, source("deploy/kubernetes/nodes.yaml")), "readinessProbe", "readynessProbe", 1)), "unknown field", "readynessProbe")
}

func TestTheManifestsScaleOutAndIn(t *testing.T) {
	t.Parallel()
	c := loadCluster(t)
	redisPod, _ := c.pod("Deployment/sluice-redis", 0)
	broker, router, redis := rig.StartMosquitto(t), rig.StartRouter(t), rig.StartRedis(t, redisPod.Args[1:]...)
	local := strings.NewReplacer("mosquitto:1883", broker.Address, "zenoh-router:7447", router.Address, "sluice-redis:6379", redis.Address)
	start := func(workload string, ordinal int) *rig.Sluice {
		spec, variables := c.pod(workload, ordinal)
		pod := containerized(t, variables, local)
		pod.Start(spec.Args...)
		for _, path := range []string{spec.ReadinessProbe.HTTPGet.Path, spec.LivenessProbe.HTTPGet.Path} {
			if status, answer := pod.Request(http.MethodGet, path, ""); status != http.StatusOK || strings.Contains(answer, "<") {
				t.Errorf("%s: the probe %q gets %d %s", workload, path, status, answer)
			}
		}
		return pod
	}
	staying, leaving, console := start("StatefulSet/sluice", 0), start("StatefulSet/sluice", 1), start("Deployment/sluice-console", 0)
	samples, device := rig.Join(t, router.Address).Collect("robots/**", zenoh.Live), rig.NewDevice(t, broker.Address)

	device.Count("robots/r1/n", 1, 0, 20)
	staying.AwaitStatus("robots/#", policy.Active, "")
	console.AwaitStatus("robots/#", policy.Active, "")
	console.Settled("robots/#", 20)

	leaving.Stop()
	device.Count("robots/r1/n", 1, 20, 40)
	samples.Await(40) // with no Job
	spec, variables := c.pod("Job/sluice-retire-1", 0)
	job := containerized(t, variables, local)
	job.Folder = leaving.Folder
	var retired rig.Result
	rig.Until(t, "the Job gets past the node's last heartbeat", func() bool {
		retired = job.Run(spec.Args...)
		return !strings.Contains(retired.Stderr, "stop it first")
	})
	contains(t, retired.Stdout+retired.Stderr, "Node 1 is retired. 0 messages")

	device.Count("robots/r1/n", 1, 40, 60)
	rig.Until(t, "all 60 messages have arrived", func() bool {
		return len(slices.Compact(slices.Sorted(slices.Values(samples.Lines(1))))) == 60
	})
}
