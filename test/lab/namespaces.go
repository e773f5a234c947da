package lab

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/fabricwire/fabricwire/internal/testkit"
)

// Namespace returns a new namespace that enforces the restricted Pod Security Standard. When t ends, its pods
// and claims are deleted and their devices are free again; if t has failed, they and the driver are described first.
func (l *Lab) Namespace(t T) string {
	t.Helper()
	return l.namespace(t, "restricted")
}

// PrivilegedNamespace is Namespace for pods that need more, such as the host's network.
func (l *Lab) PrivilegedNamespace(t T) string {
	t.Helper()
	return l.namespace(t, "privileged")
}

func (l *Lab) namespace(t T, level string) string {
	t.Helper()
	name := "test-" + strings.ToLower(rand.Text()[:6])
	l.ensureNamespace(t, name, level)
	t.Cleanup(func() {
		if t.Failed() {
			l.Describe(t, name)
			l.Describe(t, DriverNamespace)
		}
		l.empty(t, name)
	})
	return name
}

func (l *Lab) ensureNamespace(t T, name, level string) {
	t.Helper()
	labels := map[string]string{"pod-security.kubernetes.io/enforce": level}
	for _, object := range []runtime.Object{
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}},
		// Pods are refused until this exists, and the controller that makes it takes a moment.
		&corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: name, Name: "default"}},
	} {
		if err := l.TryCreate(t, object); !apierrors.IsAlreadyExists(err) {
			testkit.Must(t, err)
		}
	}
}

func (l *Lab) empty(t T, namespace string) {
	t.Helper()
	ctx, all := context.WithoutCancel(t.Context()), metav1.ListOptions{}
	pods, claims := l.Client.CoreV1().Pods(namespace), l.Client.ResourceV1().ResourceClaims(namespace)
	// Deleting the namespace keeps controllers from replacing pods, but starts only after 5 s.
	testkit.Must(t, l.Client.CoreV1().Namespaces().Delete(ctx, namespace, metav1.DeleteOptions{}))
	deletion := metav1.DeleteOptions{}
	if l.Options.ControlPlaneOnly {
		deletion.GracePeriodSeconds = new(int64(0))
	}
	testkit.Must(t, pods.DeleteCollection(ctx, deletion, all))
	testkit.Must(t, claims.DeleteCollection(ctx, metav1.DeleteOptions{}, all))
	l.WaitFor(t, "namespace "+namespace+" to empty", func() error {
		if left, err := pods.List(ctx, all); err != nil || len(left.Items) > 0 {
			return cmp.Or(err, fmt.Errorf("%d pods are left", len(left.Items)))
		}
		if left, err := claims.List(ctx, all); err != nil || len(left.Items) > 0 {
			return cmp.Or(err, fmt.Errorf("%d claims are left", len(left.Items)))
		}
		return nil
	})
}

// Create creates built-in API objects, and updates each to what the API server stored.
func (l *Lab) Create(t T, objects ...runtime.Object) {
	t.Helper()
	for _, object := range objects {
		testkit.Must(t, l.TryCreate(t, object))
	}
}

// TryCreate is Create for an object that may be refused.
func (l *Lab) TryCreate(t T, object runtime.Object) error {
	kinds, _, err := scheme.Scheme.ObjectKinds(object)
	if err != nil {
		return err
	}
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	if err != nil {
		return err
	}
	wanted := &unstructured.Unstructured{Object: content}
	wanted.SetGroupVersionKind(kinds[0])
	resource, _ := meta.UnsafeGuessKindToResource(kinds[0])
	stored, err := l.dynamic.Resource(resource).Namespace(wanted.GetNamespace()).Create(t.Context(), wanted, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	return runtime.DefaultUnstructuredConverter.FromUnstructured(stored.Object, object)
}

// Describe logs a namespace's pods, claims and Events, and the end of its containers' logs.
func (l *Lab) Describe(t T, namespace string) {
	t.Helper()
	state, _ := l.Try(t, "", "kubectl", "get", "pods,resourceclaims,events", "--namespace", namespace)
	t.Logf("namespace %s:\n%s", namespace, tail(state, 60))
	// The files outlast the kubelet, and cover earlier runs of a container.
	for _, n := range l.Nodes() {
		logs, _ := filepath.Glob(n.Path("/var/log/pods/" + namespace + "_*/*/*.log"))
		for _, path := range logs[:min(len(logs), 6)] {
			content, _ := os.ReadFile(path)
			t.Logf("end of %s:\n%s", path, tail(string(content), 30))
		}
	}
}

// Events returns a namespace's Events about objects of the given name, or about all if it is empty,
// as lines of "Reason: message".
func (l *Lab) Events(t T, namespace, object string) string {
	t.Helper()
	events, err := l.Client.CoreV1().Events(namespace).List(context.WithoutCancel(t.Context()), metav1.ListOptions{})
	testkit.Must(t, err)
	var lines strings.Builder
	for _, event := range events.Items {
		if object == "" || event.InvolvedObject.Name == object {
			fmt.Fprintf(&lines, "%s: %s\n", event.Reason, event.Message)
		}
	}
	return lines.String()
}

// WaitForEvent returns the first line of Events that holds all the given texts.
func (l *Lab) WaitForEvent(t T, namespace, object string, texts ...string) string {
	t.Helper()
	return l.WaitForLine(t, func() string { return l.Events(t, namespace, object) }, texts...)
}

// WaitForLine returns the first line of read's result that holds all the given texts.
func (l *Lab) WaitForLine(t T, read func() string, texts ...string) (found string) {
	t.Helper()
	l.WaitFor(t, fmt.Sprintf("a line with %q", texts), func() error {
		content := read()
		for found = range strings.Lines(content) {
			if !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(found, text) }) {
				return nil
			}
		}
		return fmt.Errorf("none in:\n%s", tail(content, 40))
	})
	return found
}
