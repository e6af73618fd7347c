package main

import (
	"context"

	"github.com/kcp-dev/logicalcluster/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
)

// widgetClient writes Widgets in any workspace. It stands where a larger
// project has a generated cluster clientset, and takes the same config.
type widgetClient struct {
	rest *rest.RESTClient
}

// newWidgetClient takes a factory's config, which finds each workspace's shard.
func newWidgetClient(routed *rest.Config) (widgetClient, error) {
	version := widgetResource.GroupVersion()
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(version, &Widget{})
	metav1.AddToGroupVersion(scheme, version)

	config := rest.CopyConfig(routed)
	config.GroupVersion = &version
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	client, err := rest.RESTClientFor(config)
	return widgetClient{client}, err
}

// update replaces a Widget, or a subresource of it, in the workspace that it
// was read from.
func (c widgetClient) update(ctx context.Context, widget *Widget, subresource ...string) (*Widget, error) {
	written := new(Widget)
	err := c.rest.Put().
		AbsPath(logicalcluster.From(widget).Path().RequestPath(), "apis", widgetResource.Group, widgetResource.Version).
		Namespace(widget.Namespace).Resource(widgetResource.Resource).Name(widget.Name).SubResource(subresource...).
		Body(widget).Do(ctx).Into(written)
	return written, err
}
