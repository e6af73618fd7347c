package fake

import (
	"cmp"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// This file has service accounts and their tokens.

const (
	defaultTokenSeconds  = 3600
	shortestTokenSeconds = 600
)

// accountToken is good for as long as the objects that it was made for exist.
type accountToken struct {
	home    *Workspace
	objects map[ref]types.UID
	expires time.Time // zero for never
}

// hasEnded takes a nil token.
func (t *accountToken) hasEnded() bool {
	if t == nil {
		return false
	}
	for r, uid := range t.objects {
		if r.get() == nil || r.get().uid() != uid {
			return true
		}
	}
	return !t.expires.IsZero() && time.Now().After(t.expires)
}

// userOf returns nil for a token that is unknown, or has ended.
func (k *KCP) userOf(token string) *user {
	if u := k.users[token]; u != nil && !u.token.hasEnded() {
		return u
	}
	return nil
}

// newToken takes the account, and any other object that the token ends with.
func newToken(expires time.Time, account ref, others ...ref) string {
	token, u := rand.Text(), newUser(serviceAccountPrefix+account.namespace+":"+account.name, nil)
	u.token = &accountToken{home: account.ws, objects: map[ref]types.UID{}, expires: expires}
	for _, r := range append(others, account) {
		u.token.objects[r] = r.get().uid()
	}
	account.ws.k.users[token] = u
	return token
}

// isAccountOf takes a nil workspace. An account with no token belongs to each workspace that has one of its name.
func (u *user) isAccountOf(ws *Workspace) bool {
	namespace, name, ok := u.serviceAccount()
	if !ok || ws == nil || ws.shard == nil {
		return false
	}
	return (u.token == nil || u.token.home == ws) && ws.get(serviceAccountsAPI, namespace, name) != nil
}

// isNamedFromOutside reports whether a subject has one of the names that a service account has in every workspace.
func (u *user) isNamedFromOutside(k *KCP, subject rbacv1.Subject) bool {
	if cluster, ok := strings.CutPrefix(subject.Name, "system:cluster:"); ok && subject.Kind == rbacv1.GroupKind {
		return u.isAccountOf(k.clusters[cluster])
	}
	global, ok := strings.CutPrefix(subject.Name, "system:kcp:serviceaccount:")
	cluster, account, _ := strings.Cut(global, ":")
	return ok && subject.Kind == rbacv1.UserKind && u.name == serviceAccountPrefix+account && u.isAccountOf(k.clusters[cluster])
}

func (r *request) isTokenRequest() bool {
	return r.Verb == "create" && r.Export == "" && r.Resource == serviceAccountsAPI.GVR && r.Subresource == "token"
}

func (s *Shard) serveToken(w http.ResponseWriter, r *http.Request, req *request) error {
	c := &call{request: req}
	if err := c.read(w, r); err != nil {
		return err
	}
	var asked authenticationv1.TokenRequest
	if err := json.Unmarshal(c.body, &asked); err != nil {
		return apierrors.NewBadRequest("decoding the TokenRequest: " + err.Error())
	}
	asked.SetGroupVersionKind(authenticationv1.SchemeGroupVersion.WithKind("TokenRequest"))
	asked.Namespace, asked.Name = req.Namespace, req.Name
	asked.Spec.ExpirationSeconds = cmp.Or(asked.Spec.ExpirationSeconds, new(int64(defaultTokenSeconds)))
	seconds := *asked.Spec.ExpirationSeconds
	err := c.do(s, format{}, func() error {
		account := c.workspace.ref(serviceAccountsAPI, req.Namespace, req.Name)
		if account.get() == nil {
			return apierrors.NewNotFound(serviceAccountsAPI.groupResource(), req.Name)
		}
		if seconds < shortestTokenSeconds || seconds > 1<<32 {
			return apierrors.NewInvalid(asked.GroupVersionKind().GroupKind(), "", field.ErrorList{
				field.Invalid(field.NewPath("spec", "expirationSeconds"), seconds, "must be from 10 minutes to 2^32 seconds"),
			})
		}
		expires := time.Now().Add(time.Duration(seconds) * time.Second)
		asked.Status = authenticationv1.TokenRequestStatus{Token: newToken(expires, account), ExpirationTimestamp: metav1.NewTime(expires)}
		return nil
	})
	if err == nil {
		writeJSON(w, http.StatusCreated, asked)
	}
	return err
}

// accountOf returns the account for which a Secret asks for a token. It takes nil too.
func (r ref) accountOf(secret *object) (_ ref, isToken bool) {
	if secret == nil || secret.doc["type"] != string(corev1.SecretTypeServiceAccountToken) {
		return ref{}, false
	}
	return r.ws.ref(serviceAccountsAPI, r.namespace, secret.doc.meta().GetAnnotations()[corev1.ServiceAccountNameKey]), true
}

func (r ref) noteToken(secret *object) {
	if account, isToken := r.accountOf(secret); isToken {
		if r.ws.tokenSecrets[account] == nil {
			r.ws.tokenSecrets[account] = sets.New[string]()
		}
		r.ws.tokenSecrets[account].Insert(r.name)
		r.enqueue()
	}
}

// reconcileToken fills a Secret that asks for a token once its account exists, and deletes it with that account.
func (r ref) reconcileToken(o *object) error {
	account, isToken := r.accountOf(o)
	secret := decoded[corev1.Secret](o)
	switch {
	case !isToken || secret == nil:
		return nil
	case account.get() == nil && secret.Annotations[corev1.ServiceAccountUIDKey] != "":
		r.ws.delete(secretsAPI, o)
		return nil
	case account.get() == nil || len(secret.Data[corev1.ServiceAccountTokenKey]) > 0:
		return nil
	}
	return r.edit(func(doc document) {
		doc.annotate(corev1.ServiceAccountUIDKey, string(account.get().uid()))
		for name, value := range map[string]string{
			corev1.ServiceAccountTokenKey:     newToken(time.Time{}, account, r),
			corev1.ServiceAccountNamespaceKey: r.namespace,
			corev1.ServiceAccountRootCAKey:    string(r.ws.k.caPEM),
		} {
			set(doc, base64.StdEncoding.EncodeToString([]byte(value)), "data", name)
		}
	})
}
