package conformance

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
)

// Each side replaces these with what its stored object has.
const (
	presentUID     = "PRESENT-UID"
	presentVersion = "PRESENT-VERSION"
)

// request has paths within a workspace.
type request struct {
	virtual                         bool
	method, path, contentType, body string
	// object is the one that the history is about.
	object string
}

// choices has the JSON values of one field. The first ones are valid.
type choices struct {
	name           string
	valid, invalid []string
}

// subject is a resource, with the fields of its objects.
type subject struct {
	collection, apiVersion, kind string
	subresources                 []string
	claimed                      bool
	// parts has the fields of each top-level field.
	parts []part
}

type part struct {
	name   string
	fields []choices
}

var subjects = []subject{
	{ownShapes, "shapes.example/v1", "Shape", []string{"/status", "/scale"}, true, []part{
		{"spec", []choices{
			{"size", []string{`0`, `1`, `4`}, []string{`-1`, `"big"`, `1.5`, `null`}},
			{"limit", []string{`9`, `4`, `null`}, []string{`0`}},
			{"colour", []string{`"red"`, `"green"`, `null`}, []string{`"blue"`, `3`}},
			{"maker", []string{`"me"`}, []string{`"you"`, `"far too long"`}},
			{"note", []string{`"text"`, `null`, `""`}, []string{`{}`}},
			{"tags", []string{`["a"]`, `["b","c"]`, `[]`}, []string{`["a","a"]`, `[1]`}},
			{"ports", []string{`[{"name":"a"}]`, `[{"name":"b"}]`}, []string{`[{}]`, `[{"name":"a"},{"name":"a"}]`, `[{"name":"a","x":1}]`}},
			{"free", []string{`{"a":{"b":1}}`, `{"c":[1]}`, `{}`}, []string{`1`}},
			{"unknown", nil, []string{`1`}},
		}},
		{"status", []choices{{"size", []string{`1`, `2`}, []string{`"x"`}}, {"phase", []string{`"Ready"`, `"Failed"`}, []string{`"Odd"`}}}},
	}},
	{ownSettings, "v1", "ConfigMap", nil, true, []part{
		{"data", []choices{{"a", []string{`"1"`, `"2"`}, []string{`1`}}, {"b", []string{`"x"`, `""`}, []string{`null`}}}},
	}},
	{ownSecrets, "v1", "Secret", nil, true, []part{
		{"data", []choices{{"a", []string{`"YQ=="`, `"Yg=="`}, []string{`"not base64"`}}}},
		{"stringData", []choices{{"b", []string{`"x"`}, nil}}},
	}},
	{"/apis/coordination.k8s.io/v1/namespaces/default/leases", "coordination.k8s.io/v1", "Lease", nil, false, []part{
		{"spec", []choices{{"holderIdentity", []string{`"a"`, `"b"`}, []string{`1`}}, {"unknown", nil, []string{`1`}}}},
	}},
}

var metadataChoices = []choices{
	{"labels", []string{`{"a":"1"}`, `{"b":"2"}`}, []string{`{"a":"x:y"}`, `{"a b":"1"}`, `{"a":1}`}},
	{"annotations", []string{`{"a":"1"}`, `{"b":"any: text"}`}, []string{`{"a b":"1"}`}},
	{"finalizers", []string{`["shapes.example/a"]`, `["shapes.example/b"]`, `[]`}, []string{`["a b"]`, `["plain"]`}},
	{"uid", []string{`"` + presentUID + `"`}, []string{`"other"`}},
	{"resourceVersion", []string{`"` + presentVersion + `"`}, []string{`"1"`}},
	{"namespace", []string{`"default"`}, []string{`"other"`}},
	{"generation", nil, []string{`7`}},
	{"unknown", nil, []string{`1`}},
}

// generator makes requests about one object. Most are valid, so that a history gets somewhere.
type generator struct {
	*rand.Rand
	subject
	name string
	sent int
	// virtual is for the request that is being made.
	virtual bool
}

func newGenerator(random *rand.Rand, name string) *generator {
	// Half of the histories are about the resource that has a schema.
	return &generator{Rand: random, name: name, subject: subjects[max(random.IntN(2*len(subjects)-2)-len(subjects)+2, 0)]}
}

func (g *generator) oneIn(n int) bool { return g.IntN(n) == 0 }

func (g *generator) oneOf(values ...string) string { return values[g.IntN(len(values))] }

// members gives each field with a chance of one in three, and nearly always those that are wanted.
func (g *generator) members(fields []choices, wanted ...string) (members []string) {
	for _, f := range fields {
		switch {
		case len(f.invalid) > 0 && g.oneIn(40):
			members = append(members, fmt.Sprintf("%q:%s", f.name, g.oneOf(f.invalid...)))
		case len(f.valid) > 0 && (g.oneIn(3) || slices.Contains(wanted, f.name) && !g.oneIn(8)):
			members = append(members, fmt.Sprintf("%q:%s", f.name, g.oneOf(f.valid...)))
		}
	}
	return members
}

func braces(members ...string) string { return "{" + strings.Join(members, ",") + "}" }

func (g *generator) body(wantedMetadata ...string) string {
	metadata := append(g.members(metadataChoices, wantedMetadata...), fmt.Sprintf(`"name":%q`, g.name))
	members := []string{fmt.Sprintf(`"apiVersion":%q,"kind":%q,"metadata":%s`, g.apiVersion, g.kind, braces(metadata...))}
	for _, p := range g.parts {
		// go doc ./fake lists who owns a map itself, or stringData, as a difference. That would cause other conflicts.
		if given := g.members(p.fields, "size"); len(given) > 0 && (p.name != "stringData" || !g.virtual) {
			members = append(members, fmt.Sprintf("%q:%s", p.name, braces(given...)))
		}
	}
	return braces(members...)
}

func (g *generator) jsonPatch() string {
	p := g.parts[g.IntN(len(g.parts))]
	f := p.fields[g.IntN(len(p.fields))]
	return fmt.Sprintf(`[{"op":%q,"path":"/%s/%s","value":%s}]`, g.oneOf("add", "add", "replace", "remove", "test"), p.name, f.name, g.oneOf(slices.Concat(f.valid, f.valid, f.invalid)...))
}

func (g *generator) request() request {
	object := g.collection + "/" + g.name
	g.virtual = g.claimed && g.oneIn(3)
	r := request{virtual: g.virtual, method: http.MethodPatch, path: object, contentType: "application/json", object: object}
	query := []string{"fieldManager=" + g.oneOf("one", "two")}
	verb := g.oneOf("create", "get", "list", "update", "update", "merge", "merge", "json", "strategic", "apply", "apply", "apply", "delete")
	if g.sent++; g.sent <= 2 {
		verb = g.oneOf("create", "apply")
	}
	switch verb {
	case "create":
		r.method, r.path, r.body = http.MethodPost, g.collection, g.body()
	case "get":
		r.method = http.MethodGet
	case "list":
		r.method, r.path = http.MethodGet, g.collection
		query = []string{"fieldSelector=metadata.name%3D" + g.name, "labelSelector=" + g.oneOf("", "a", "a%3D1", "!b", "a%20in%20(")}
	case "update":
		r.method, r.body = http.MethodPut, g.body("resourceVersion")
	case "merge":
		r.contentType, r.body = mergePatch, g.body()
	case "strategic":
		r.contentType, r.body = "application/strategic-merge-patch+json", g.body()
	case "json":
		r.contentType, r.body = jsonPatch, g.jsonPatch()
	case "apply":
		r.contentType, r.body, query = applyPatch, g.body(), append(query, "force="+g.oneOf("true", "false"))
	case "delete":
		r.method = http.MethodDelete
		r.body = g.oneOf("", "", `{"preconditions":{"uid":"other"}}`, `{"preconditions":{"resourceVersion":"`+presentVersion+`"}}`, `{"propagationPolicy":"Odd"}`)
	}
	if len(g.subresources) > 0 && r.path == object && g.sent > 2 && g.oneIn(4) {
		subresource := g.oneOf(g.subresources...)
		if verb == "apply" {
			subresource = "/status" // kcp fails each apply of a Scale, in one of several ways.
		}
		if r.path += subresource; subresource == "/scale" && r.body != "" {
			r.body = fmt.Sprintf(`{"apiVersion":"autoscaling/v1","kind":"Scale","metadata":{"name":%q},"spec":{"replicas":%s}}`, g.name, g.oneOf("0", "2", "12", "-1"))
		}
	}
	if g.oneIn(10) {
		query = append(query, "dryRun=All")
	}
	if g.oneIn(4) {
		query = append(query, "fieldValidation="+g.oneOf("Strict", "Ignore", "Warn"))
	}
	r.path += "?" + strings.Join(query, "&")
	return r
}
