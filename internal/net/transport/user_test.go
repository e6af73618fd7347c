package transport_test

import (
	"encoding/base64"
	"testing"

	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/shardwatch/shardwatch/internal/net/transport"
)

func webToken(claims string) string {
	return "head." + base64.RawURLEncoding.EncodeToString([]byte(claims)) + ".signature"
}

func TestUsersDifferButARenewedTokenIsTheSameUser(t *testing.T) {
	seen := map[string]int{}
	for n, config := range []rest.Config{
		{BearerToken: webToken(`{"iss":"a","sub":"x","exp":1}`)},
		{BearerToken: webToken(`{"iss":"a","sub":"y"}`)},
		{BearerToken: webToken(`{"iss":"b","sub":"x"}`)},
		{BearerToken: webToken(`{"iss":"b","sub":"x","kubernetes.io":{"clusterName":"c"}}`)},
		{BearerToken: "static"},
		{BearerToken: "static", Impersonate: rest.ImpersonationConfig{UserName: "x", Extra: map[string][]string{"scope": {"c"}}}},
		{BearerToken: "static", Impersonate: rest.ImpersonationConfig{UserName: "x"}},
		{BearerToken: "static", Impersonate: rest.ImpersonationConfig{UserName: "x", Groups: []string{"g"}}},
		{BearerToken: "static", TLSClientConfig: rest.TLSClientConfig{CAData: []byte("ca")}},
		{TLSClientConfig: rest.TLSClientConfig{CertData: []byte("certificate")}},
		{ExecProvider: &clientcmdapi.ExecConfig{Command: "login", Args: []string{"x"}}},
		{ExecProvider: &clientcmdapi.ExecConfig{Command: "login", Args: []string{"y"}}},
		{},
	} {
		user := transport.UserOf(&config)
		if other, same := seen[user]; same {
			t.Errorf("configs %d and %d have the same user", other, n)
		}
		seen[user] = n
	}
	if n, known := seen[transport.UserOf(&rest.Config{BearerToken: webToken(`{"iss":"a","sub":"x","exp":2}`)})]; !known || n != 0 {
		t.Error("a renewed token is another user")
	}
}
