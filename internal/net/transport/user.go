package transport

import (
	"cmp"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"os"
	"strings"

	"github.com/go-json-experiment/json"
	"k8s.io/client-go/rest"
)

// UserOf returns a hash that stands for a config's user and the CA that it trusts. It stays
// the same when a certificate or a JSON Web Token is renewed. It is not a check of anything.
func UserOf(config *rest.Config) string {
	if wrapped, ok := config.Transport.(interface{ User() string }); ok {
		return wrapped.User()
	}
	hash := sha256.New()
	add := func(parts ...string) { _, _ = fmt.Fprintf(hash, "%q", parts) } // A hash takes any write.
	add(content(config.CAFile, config.CAData), config.Username, config.Impersonate.UserName, config.Impersonate.UID, fmt.Sprint(config.Impersonate.Extra))
	add(config.Impersonate.Groups...)
	add(subjectOfCertificate(content(config.CertFile, config.CertData)))
	add(subjectOfToken(cmp.Or(content(config.BearerTokenFile, nil), config.BearerToken)))
	if plugin := config.ExecProvider; plugin != nil {
		add(plugin.Command, fmt.Sprint(plugin.Args), fmt.Sprint(plugin.Env))
	}
	if provider := config.AuthProvider; provider != nil {
		add(provider.Name, subjectOfToken(provider.Config["id-token"]))
	}
	return fmt.Sprintf("%x", hash.Sum(nil)[:16])
}

func content(file string, data []byte) string {
	if len(data) == 0 && file != "" {
		data, _ = os.ReadFile(file) // Requests report a file that cannot be read.
	}
	return strings.TrimSpace(string(data))
}

func subjectOfCertificate(text string) string {
	if block, _ := pem.Decode([]byte(text)); block != nil {
		if certificate, err := x509.ParseCertificate(block.Bytes); err == nil {
			return certificate.Subject.String()
		}
	}
	return text
}

func subjectOfToken(token string) string {
	var claims struct {
		Issuer  string `json:"iss"`
		Subject string `json:"sub"`
		// Service accounts of one name in two workspaces differ only in one of these.
		Kubernetes struct {
			Cluster string `json:"clusterName"`
		} `json:"kubernetes.io"`
		LegacyCluster string `json:"kubernetes.io/serviceaccount/clusterName"`
	}
	if parts := strings.Split(token, "."); len(parts) == 3 {
		if payload, err := base64.RawURLEncoding.DecodeString(parts[1]); err == nil && json.Unmarshal(payload, &claims) == nil && claims.Subject != "" {
			return fmt.Sprint(claims)
		}
	}
	return token
}
