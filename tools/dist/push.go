package main

import (
	"context"
	"fmt"
	"log"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

// push sends the image to a registry, with the login that Docker or Podman would use, and prints its reference.
func (r release) push(ctx context.Context, repository string) error {
	// Strict, so that a name without a registry does not mean Docker Hub.
	repo, err := name.NewRepository(repository, name.StrictValidation)
	if err != nil {
		return fmt.Errorf("REPOSITORY is %q, and must be HOST/NAME in lower case, with no tag (VERSION is the tag): %w", repository, err)
	}
	tag := repo.Tag(r.version)
	if err := remote.CheckPushPermission(tag, authn.DefaultKeychain, remote.DefaultTransport); err != nil {
		return fmt.Errorf("push to %s: %w\nIf it takes a login, see docs/install.md#push-the-image", repo, err)
	}
	index, err := r.index()
	if err != nil {
		return err
	}
	digest, err := index.Digest()
	if err != nil {
		return err
	}
	options := []remote.Option{remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain)}
	old, headErr := remote.Head(tag, options...)
	if err := remote.WriteIndex(tag, index, options...); err != nil {
		return fmt.Errorf("push %s: %w", tag, err)
	}
	if headErr == nil && old.Digest != digest {
		log.Printf("%s was another image, which nodes that have pulled it will keep: install with --set image.digest=%s", tag, digest)
	}
	fmt.Printf("%s@%s\n", tag, digest)
	return nil
}
