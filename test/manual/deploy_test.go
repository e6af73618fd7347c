//go:build !race

package manual

import (
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/kubernetes/scheme"
)

func TestTheManifestsAreValidAndFitTheTutorialsProgram(t *testing.T) {
	strict, tutorial := serializer.NewCodecFactory(scheme.Scheme, serializer.EnableStrict).UniversalDeserializer(), read(checkout+"/docs/tutorial.md")
	var deployment *appsv1.Deployment
	for _, file := range []string{"deployment.yaml", "renewal.yaml", "kcp.yaml"} {
		for document := range strings.SplitSeq(read(checkout+"/examples/deploy/"+file), "\n---\n") {
			obj, _, err := strict.Decode([]byte(document), nil, nil)
			if err != nil {
				t.Errorf("%s: %v", file, err)
			}
			if found, ok := obj.(*appsv1.Deployment); ok {
				deployment = found
			}
		}
	}
	if deployment == nil {
		t.Fatal("there is no Deployment")
	}
	container := deployment.Spec.Template.Spec.Containers[0]
	flag, _, _ := strings.Cut(strings.TrimLeft(container.Args[0], "-"), "=")
	for _, name := range []string{flag, container.ReadinessProbe.HTTPGet.Path, container.LivenessProbe.HTTPGet.Path} {
		if !strings.Contains(tutorial, `("`+name+`"`) {
			t.Errorf("the tutorial's program has no %s", name)
		}
	}
}
