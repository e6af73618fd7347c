package kcpurl_test

import (
	"fmt"

	"github.com/shardwatch/shardwatch/internal/net/kcpurl"
)

func ExampleNormalize() {
	fmt.Println(kcpurl.Normalize(" HTTPS://Shard-1.example:443/edge/clusters/%2A/ "))
	_, err := kcpurl.Normalize("https://admin:hunter2@shard-1.example")
	fmt.Println(err)
	// Output:
	// https://shard-1.example/edge <nil>
	// invalid URL "https://...@shard-1.example": it has a user name or password
}

func ExampleParseRequest() {
	request, _ := kcpurl.ParseRequest("/clusters/*/apis/demo.example/v1/namespaces/default/widgets/one")
	request.Identity = "f58e"
	fmt.Println(request)
	// Output: /clusters/*/apis/demo.example/v1/namespaces/default/widgets:f58e/one
}
