package verify

import (
	"context"
	"fmt"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// rights are what a run needs in its namespace. A list that is refused stops it before it has made anything.
var rights = []struct{ group, resource, verbs string }{
	{"batch", "jobs", "create patch delete"},
	{"", "pods", "create list watch deletecollection"},
	{"", "pods/attach", "create"},
	{"resource.k8s.io", "resourceclaims", "create list deletecollection"},
}

// checkRights keeps a run from starting that could not finish, or not clean up.
func (r *run) checkRights(ctx context.Context) error {
	var lacking []string
	for _, right := range rights {
		resource, subresource, _ := strings.Cut(right.resource, "/")
		for verb := range strings.FieldsSeq(right.verbs) {
			review, err := r.Client.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{
				Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
					Namespace: r.Namespace, Verb: verb, Group: right.group, Resource: resource, Subresource: subresource,
				}},
			}, metav1.CreateOptions{})
			if err != nil {
				return fmt.Errorf("ask for the user's rights: %w", err)
			}
			if !review.Status.Allowed {
				lacking = append(lacking, verb+" "+right.resource)
			}
		}
	}
	if len(lacking) > 0 {
		return fmt.Errorf("in namespace %s, this user may not %s; deploy/verify-role.yaml has the rights that verify needs", r.Namespace, strings.Join(lacking, ", "))
	}
	return nil
}
