package kcpurl

import (
	"net/url"
	"strings"
	"testing"
)

var cleanForms = map[string][]string{
	"https://kcp.example:6443": {
		"https://kcp.example:6443/", " https://kcp.example:6443//\n", "HTTPS://KCP.Example:6443", "kcp.example:6443",
		"https://kcp.example:06443", "kcp.example:6443/clusters/root", "https://kcp.example:6443/clusters/*",
		"https://kcp.example:6443/clusters/%2A/", "https://kcp.example:6443/clusters/%2a",
		"https://kcp.example:6443/clusters/root:org", "https://kcp.example:6443/clusters/root/clusters/*",
	},
	"https://kcp.example":                           {"https://kcp.example:443", "kcp.example"},
	"http://kcp.example":                            {"http://kcp.example:80/"},
	"http://kcp.example:443":                        {"HTTP://kcp.example:443"},
	"https://[fe80::a]:6443":                        {"[FE80::A]:6443"},
	"https://[::1]":                                 {"https://[::1]:443"},
	"https://h/Edge/One":                            {"https://H/Edge/One/clusters/root/", "https://h//Edge//One"},
	"https://h/a%20b":                               {"https://h/%61%20b"},
	"https://h/services/cache/shards/*":             {"https://h/services/cache/shards/%2A/clusters/*"},
	"https://h/services/apiexport/abc/clusters":     {"https://h/services/apiexport/abc/clusters/clusters/*"},
	"https://h/services/initializingworkspaces/a:b": {"https://h/services/initializingworkspaces/a%3Ab"},
}

func TestSpellingsOfOneURLComeOutEqual(t *testing.T) {
	for want, spellings := range cleanForms {
		for _, raw := range append(spellings, want) {
			if got, err := Normalize(raw); got != want || err != nil {
				t.Errorf("Normalize(%q) = %q, %v; want %q", raw, got, err, want)
			}
		}
	}
}

var refused = map[string]string{
	" ":                        "empty",
	"ftp://h":                  "scheme",
	"://h":                     "scheme",
	"https://":                 "no host",
	"https://:6443":            "no host",
	"/clusters/root":           "no host",
	"https:/h":                 `neither "//" nor a port`,
	"https://h:0":              "port",
	"https://h:65536":          "port",
	"https://h:x":              "port",
	"https://*":                "neither a name nor an address",
	"https://a b":              "space",
	"https://h/%zz":            "escape",
	"https://h/a/../b":         `".."`,
	"https://h/a/%2e%2E":       `".."`,
	"https://h/./a":            `".."`,
	"https://h/a%2F..":         "escaped slash",
	"https://me:SECRET@h":      "password",
	"me:SECRET@h":              "password",
	"ftp://SECRET@h":           "password",
	"https://me:SECRET/x@h":    "password",
	"https://me:SECRET?x@h":    "password",
	"me:SECRET://x@h":          "password",
	"https://h?token=SECRET":   "query",
	"https://h?a=b@SECRET":     "password",
	"h?next=https://x/SECRET":  "query",
	"https://h/%zz?key=SECRET": "query",
	"https://h#SECRET":         "fragment",
}

func TestBadURLsAreRefusedWithTheCauseAndNoSecret(t *testing.T) {
	for raw, cause := range refused {
		_, err := Normalize(raw)
		if err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("Normalize(%q): %v; want an error with %q and no secret", raw, err, cause)
		}
	}
}

func TestSplitReturnsTheLastCluster(t *testing.T) {
	for raw, want := range map[string]string{
		"https://h":                          "",
		"https://h/p/clusters/root%3Aorg/":   "root:org",
		"https://h/clusters/root/clusters/*": "*",
	} {
		if _, got, err := Split(raw); got.String() != want || err != nil {
			t.Errorf("Split(%q) gave the cluster %q, %v; want %q", raw, got, err, want)
		}
	}
}

func FuzzNormalize(f *testing.F) {
	for _, spellings := range cleanForms {
		for _, raw := range spellings {
			f.Add(raw)
		}
	}
	for raw := range refused {
		f.Add(raw)
	}
	f.Fuzz(func(t *testing.T, raw string) {
		clean, err := Normalize(raw)
		if err != nil {
			return
		}
		for _, again := range []string{clean, clean + "/", clean + "/clusters/%2A"} {
			if got, err := Normalize(again); got != clean || err != nil {
				t.Fatalf("%q became %q, but %q became %q, %v", raw, clean, again, got, err)
			}
		}
		u, err := url.Parse(clean)
		if err != nil || u.Host == "" || u.User != nil || u.RawQuery != "" || u.Fragment != "" || HasDotSegment(u.Path) {
			t.Fatalf("%q became %q, which is no base URL (%v)", raw, clean, err)
		}
		if got, err := Normalize(u.String()); got != clean {
			t.Fatalf("%q reads back as %q, %v", clean, got, err)
		}
	})
}
