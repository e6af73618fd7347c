package fake

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
)

// Apply applies the manifests in a file, or in a folder and its subfolders, as "kubectl apply --server-side --force-conflicts
// --recursive" would. So, unlike [Workspace.Create], it validates them, and refuses unknown fields and namespaces that do not
// exist. The order of the manifests does not matter.
//
// A file is YAML or JSON, and can have several documents and Lists. In a folder, it reads the files that end in .yaml, .yml or
// .json, except for hidden ones and Kustomize's own. A failure names the file and the cause.
func (ws *Workspace) Apply(fileOrFolder string) {
	ws.k.t.Helper()
	// The error of a missing file has the name as it was given.
	_, err := os.Stat(fileOrFolder)
	if err == nil {
		absolute, _ := filepath.Abs(fileOrFolder)
		err = ws.applyAll(os.DirFS(filepath.Dir(absolute)), filepath.Base(absolute), func(name string) string {
			return filepath.Join(fileOrFolder, strings.TrimPrefix(name, filepath.Base(absolute)))
		})
	}
	if err != nil {
		ws.k.t.Fatalf("fake: Apply in %s: %v", ws.path, err)
	}
}

// ApplyFS is [Workspace.Apply] for all of a file system, such as an embed.FS.
func (ws *Workspace) ApplyFS(files fs.FS) {
	ws.k.t.Helper()
	err := errors.New("the file system is nil")
	if files != nil {
		err = ws.applyAll(files, ".", path.Clean)
	}
	if err != nil {
		ws.k.t.Fatalf("fake: ApplyFS in %s: %v", ws.path, err)
	}
}

// manifest is one object of a file.
type manifest struct {
	*unstructured.Unstructured
	file string
}

// applyAll tries again for as long as any manifest succeeds, as that may be what another has waited for.
func (ws *Workspace) applyAll(files fs.FS, root string, display func(string) string) error {
	pending, err := readManifests(files, root, display)
	if err != nil {
		return err
	}
	if len(pending) == 0 {
		return fmt.Errorf("%s has no manifest", display(root))
	}
	// An object must meet the schema that comes with it, and not the one from before.
	rank := func(m manifest) int {
		return slices.Index([]string{exportsAPI.Kind, schemasAPI.Kind}, m.GetKind())
	}
	slices.SortStableFunc(pending, func(a, b manifest) int { return rank(b) - rank(a) })
	for {
		var errs []error
		before := len(pending)
		pending = slices.DeleteFunc(pending, func(m manifest) bool {
			err := ws.applyOne(m.Unstructured)
			if err != nil {
				errs = append(errs, fmt.Errorf("%s: the %s %q: %w", m.file, m.GetKind(), m.GetName(), err))
			}
			return err == nil
		})
		if len(pending) == 0 || len(pending) == before {
			return errors.Join(errs...)
		}
	}
}

func readManifests(files fs.FS, root string, display func(string) string) (all []manifest, _ error) {
	err := fs.WalkDir(files, root, func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		base := strings.ToLower(entry.Name())
		isHidden, ending := name != root && strings.HasPrefix(base, "."), path.Ext(base)
		isManifest := slices.Contains([]string{".yaml", ".yml", ".json"}, ending) && base != "kustomization"+ending
		switch {
		case entry.IsDir() && isHidden:
			return fs.SkipDir
		case entry.IsDir(), name != root && (isHidden || !isManifest):
			return nil
		}
		data, err := fs.ReadFile(files, name)
		if err == nil {
			err = eachObject(data, func(obj *unstructured.Unstructured) { all = append(all, manifest{obj, display(name)}) })
		}
		if err != nil {
			return fmt.Errorf("%s: %w", display(name), err)
		}
		return nil
	})
	return all, err
}

// checkKeys finds a key that is given twice, as when the line between two documents is missing.
func checkKeys(text string) error {
	documents := utilyaml.NewYAMLReader(bufio.NewReader(strings.NewReader(text)))
	for n := 1; ; n++ {
		doc, err := documents.Read()
		if err != nil {
			return nil //nolint:nilerr // The decoder meets the same.
		}
		// A key may replace one that << has merged in, and the parser cannot tell that case apart.
		if twice := duplicatesInYAML(doc); len(twice) > 0 && !bytes.Contains(doc, []byte("<<:")) {
			return fmt.Errorf("document %d: %w", n, twice[0])
		}
	}
}

func eachObject(data []byte, each func(*unstructured.Unstructured)) error {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data))
	if err := cmp.Or(err, checkKeys(text)); err != nil {
		return err
	}
	decoder := utilyaml.NewYAMLOrJSONDecoder(strings.NewReader(text), 4096)
	for n := 1; ; n++ {
		var raw json.RawMessage
		err := decoder.Decode(&raw)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil && len(raw) > 0 && string(raw) != "null" {
			err = eachInDocument(raw, each)
		}
		if err != nil {
			return fmt.Errorf("document %d: %w", n, err)
		}
	}
}

func eachInDocument(raw []byte, each func(*unstructured.Unstructured)) error {
	doc, err := parseDocument(raw)
	if err != nil {
		return errors.New("it is not an object")
	}
	obj := doc.meta()
	if obj.IsList() && strings.HasSuffix(obj.GetKind(), "List") {
		return obj.EachListItem(func(item runtime.Object) error {
			raw, err := json.Marshal(item)
			if err != nil {
				return err
			}
			return eachInDocument(raw, each)
		})
	}
	if obj.GetKind() == "" || obj.GetAPIVersion() == "" {
		return errors.New("it needs a kind and an apiVersion")
	}
	each(obj)
	return nil
}

// applyOne goes the way of an admin's request, but past the faults and the record of requests.
func (ws *Workspace) applyOne(obj *unstructured.Unstructured) error {
	var s *Shard
	var a *api
	err := ws.k.locked(func() error {
		apis := servedVersions(ws.apis(true))
		at := slices.IndexFunc(apis, func(a *api) bool { return a.gvk() == obj.GroupVersionKind() })
		switch {
		case ws.shard == nil:
			return errors.New("no shard holds the workspace")
		case at < 0:
			return fmt.Errorf("the workspace has no such kind in %s; %s", obj.GetAPIVersion(), ws.adviceForUnknownKind())
		}
		s, a = ws.shard, apis[at]
		return nil
	})
	if err != nil {
		return err
	}
	obj.SetNamespace(a.namespaceFor(obj.GetNamespace()))
	body, err := obj.MarshalJSON()
	if err != nil {
		return err
	}
	target := url.URL{Path: "/clusters/" + ws.cluster + "/" + groupVersionPath(a), RawQuery: "fieldManager=fake&fieldValidation=Strict"}
	if !a.ClusterScoped {
		target.Path += "/namespaces/" + obj.GetNamespace()
	}
	target.Path += "/" + a.GVR.Resource
	method, contentType := http.MethodPost, runtime.ContentTypeJSON
	if name := obj.GetName(); name != "" {
		if problems := slices.Concat(content.IsPathSegmentName(name), content.IsPathSegmentName(obj.GetNamespace())); len(problems) > 0 {
			return fmt.Errorf("its name or namespace %s", problems[0])
		}
		method, contentType = http.MethodPatch, string(types.ApplyYAMLPatchType)
		target.Path, target.RawQuery = target.Path+"/"+name, target.RawQuery+"&force=true"
	}
	req, response := httptest.NewRequestWithContext(context.Background(), method, target.String(), bytes.NewReader(body)), httptest.NewRecorder()
	req.Header.Set("Content-Type", contentType)
	s.serve(response, req, admin)
	if response.Code < http.StatusBadRequest {
		return nil
	}
	status := metav1.Status{Message: response.Body.String()}
	_ = json.Unmarshal(response.Body.Bytes(), &status) // Some refusals are plain text.
	return errors.New(status.Message)
}
