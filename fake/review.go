package fake

import (
	"path"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// review responds to a create of one of the resources that are questions, and stores nothing.
func (c *call) review(doc document) (_ *object, err error) {
	var status any
	switch c.api.Kind {
	case "SelfSubjectReview":
		status = authenticationv1.SelfSubjectReviewStatus{UserInfo: c.user.info()}
	case "SelfSubjectRulesReview":
		status = authorizationv1.SubjectRulesReviewStatus{Incomplete: true, EvaluationError: "the fake does not list rules"}
	case "TokenReview":
		status, err = c.reviewToken(doc)
	default:
		status, err = c.reviewAccess(doc)
	}
	if err != nil {
		return nil, err
	}
	c.created = true
	doc["status"], err = copyJSON(status)
	return &object{doc: doc}, err
}

func (u *user) info() authenticationv1.UserInfo {
	return authenticationv1.UserInfo{Username: u.name, Groups: u.groups}
}

func (c *call) reviewToken(doc document) (status authenticationv1.TokenReviewStatus, _ error) {
	review, err := typed[authenticationv1.TokenReview](doc)
	if u := c.workspace.k.userOf(review.Spec.Token); u != nil {
		status.Authenticated, status.User = true, u.info()
	}
	return status, err
}

func (c *call) reviewAccess(doc document) (status authorizationv1.SubjectAccessReviewStatus, _ error) {
	review, err := typed[authorizationv1.SubjectAccessReview](doc)
	if err != nil {
		return status, err
	}
	u := c.user
	if c.api.Kind != "SelfSubjectAccessReview" {
		u = &user{name: review.Spec.User, groups: review.Spec.Groups}
	}
	switch r, url := review.Spec.ResourceAttributes, review.Spec.NonResourceAttributes; {
	case (r == nil) == (url == nil):
		return status, c.api.invalid("", field.Invalid(field.NewPath("spec", "resourceAttributes"), field.OmitValueType{}, "give either this or nonResourceAttributes"))
	case r != nil:
		status.Allowed = u.may(c.workspace, action{verb: r.Verb, group: r.Group, resource: path.Join(r.Resource, r.Subresource), namespace: r.Namespace, name: r.Name})
	default:
		status.Allowed = u.may(c.workspace, action{verb: url.Verb, url: url.Path})
	}
	return status, nil
}
